package system

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
	"github.com/natslock/natslock/test/internal/child"
)

var apiToken = rand.Text()

// Natslock is `natslock serve` on each node, with its embedded server, which always has fsync on.
type Natslock struct {
	*group
	sockets, urls, apis []string // the leader's first
}

// StartNatslock returns once every sidecar grants locks.
func (p *Programs) StartNatslock(ctx context.Context, nodes int) (*Natslock, error) {
	return p.startBuild(ctx, p.Natslock, nodes)
}

func (p *Programs) startBuild(ctx context.Context, program string, nodes int, settings ...string) (*Natslock, error) {
	return p.startCommand(ctx, []string{program}, nodes, settings...)
}

func (p *Programs) startCommand(ctx context.Context, command []string, nodes int, settings ...string) (*Natslock, error) {
	g, err := p.newGroup(nodes)
	if err != nil {
		return nil, err
	}
	n := &Natslock{group: g}
	for node := range nodes {
		if err := os.WriteFile(g.path(node, ".conf"), []byte(n.clusterConfig(node)), 0o600); err != nil {
			return nil, err
		}
	}
	return n, g.launch(ctx, func(node int) child.Command {
		return child.Command{Path: command[0], Args: slices.Concat(command[1:], []string{"serve"}), Env: append(n.settings(node), settings...)}
	}, n.ready)
}

// socket is in a directory for each node, as the sockets of further buckets have the same names on all.
func (n *Natslock) socket(node int) string { return n.path(node, ".run/n.sock") }

func (n *Natslock) clusterConfig(node int) string {
	routes := n.each(func(peer int) string { return `"nats://` + n.peerAddress(peer) + `"` })
	return fmt.Sprintf("cluster { name: bench, listen: %q, routes: [%s] }\n", n.peerAddress(node), strings.Join(routes, ", "))
}

func (n *Natslock) settings(node int) []string {
	settings := []string{
		"NATSLOCK_NAME=" + nodeName(node), "NATSLOCK_SOCKET=" + n.socket(node), "NATSLOCK_DATA_DIR=" + n.path(node, ""),
		"NATSLOCK_EMBEDDED=true", "NATSLOCK_EMBEDDED_LISTEN=" + n.clientAddress(node), fmt.Sprint("NATSLOCK_REPLICAS=", n.nodes()),
		"NATSLOCK_EMBEDDED_LOGIN=off", // as for the systems that it is compared with
		"NATSLOCK_API_LISTEN=" + n.apiAddress(node), "NATSLOCK_API_TOKEN=" + apiToken,
	}
	if n.nodes() > 1 {
		return append(settings, "NATSLOCK_EMBEDDED_CONFIG="+n.path(node, ".conf"))
	}
	return settings
}

func (n *Natslock) ready(ctx context.Context) error {
	n.sockets, n.urls, n.apis = n.each(n.socket), n.each(n.clientAddress), n.each(n.apiAddress)
	for node := range n.nodes() {
		if err := n.ping(ctx, node); err != nil {
			return err
		}
	}
	stream, err := n.stream(ctx)
	if err != nil || n.nodes() == 1 {
		return err
	}
	leader := slices.Index(n.each(nodeName), stream.Cluster.Leader)
	if leader < 0 || slices.ContainsFunc(stream.Cluster.Replicas, func(peer *jetstream.PeerInfo) bool { return !peer.Current }) {
		return errors.New("the bucket has no leader, or a replica is behind")
	}
	n.sockets, n.urls, n.apis = leaderFirst(n.sockets, leader), leaderFirst(n.urls, leader), leaderFirst(n.apis, leader)
	return nil
}

// ping checks that a sidecar can write. An unlock needs an acknowledged write even to answer not_held, and leaves no lock behind.
func (n *Natslock) ping(ctx context.Context, node int) error {
	c, err := n.Dial(ctx, node)
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err := c.Unlock(ctx, client.Ref{Key: "ping", Lease: "ping"}); !errors.Is(err, client.ErrNotHeld) {
		return err
	}
	return nil
}

func (n *Natslock) withStream(ctx context.Context, use func(jetstream.Stream) error) error {
	return n.withJetStream(ctx, func(_ jetstream.JetStream, stream jetstream.Stream) error { return use(stream) })
}

func (n *Natslock) withJetStream(ctx context.Context, use func(jetstream.JetStream, jetstream.Stream) error) error {
	nc, err := nats.Connect(n.urls[0])
	if err != nil {
		return err
	}
	defer nc.Close()
	js, _ := jetstream.New(nc) // fails only on an option
	stream, err := js.Stream(ctx, "KV_"+protocol.DefaultBucket)
	if err != nil {
		return err
	}
	return use(js, stream)
}

func (n *Natslock) stream(ctx context.Context) (info *jetstream.StreamInfo, err error) {
	err = n.withStream(ctx, func(stream jetstream.Stream) error {
		info = stream.CachedInfo()
		return nil
	})
	return info, err
}

// Writes is the bucket's last sequence.
func (n *Natslock) Writes(ctx context.Context) (uint64, error) {
	stream, err := n.stream(ctx)
	if err != nil {
		return 0, err
	}
	return stream.State.LastSeq, nil
}

// Records counts what the bucket holds, besides its census.
func (n *Natslock) Records(ctx context.Context) (count uint64, err error) {
	err = n.withStream(ctx, func(stream jetstream.Stream) error {
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter("$KV.*"+censusInfix+"*"))
		if err == nil {
			count = info.State.Msgs - uint64(len(info.State.Subjects))
		}
		return err
	})
	return count, err
}

// censusInfix is in the subjects of the few values that a bucket keeps for good.
const censusInfix = ".census."

// Expiries returns when each value of the bucket stops counting, by subject. One with no lifetime is an error.
func (n *Natslock) Expiries(ctx context.Context) (map[string]time.Time, error) {
	expiries := map[string]time.Time{}
	return expiries, n.withStream(ctx, func(stream jetstream.Stream) error {
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(">"))
		if err != nil {
			return err
		}
		for subject := range info.State.Subjects {
			if strings.Contains(subject, censusInfix) {
				continue
			}
			msg, err := stream.GetLastMsgForSubject(ctx, subject)
			if errors.Is(err, jetstream.ErrMsgNotFound) { // it has just expired
				continue
			}
			if err != nil {
				return err
			}
			seconds, err := strconv.Atoi(msg.Header.Get("Natslock-Lifetime"))
			if err != nil {
				return fmt.Errorf("%s never expires: %w", subject, err)
			}
			expiries[subject] = msg.Time.Add(time.Duration(seconds) * time.Second)
		}
		return nil
	})
}

// SetMaxBytes limits the bucket.
func (n *Natslock) SetMaxBytes(ctx context.Context, limit int64) error {
	return n.withJetStream(ctx, func(js jetstream.JetStream, stream jetstream.Stream) error {
		config := stream.CachedInfo().Config
		config.MaxBytes = limit
		_, err := js.UpdateStream(ctx, config)
		return err
	})
}

// Socket returns the path of a node's socket.
func (n *Natslock) Socket(node int) string { return n.sockets[node] }

// Dial connects the Go client to a node's socket.
func (n *Natslock) Dial(ctx context.Context, node int) (*client.Client, error) {
	return client.Dial(ctx, n.sockets[node])
}

// Connect uses the socket.
func (n *Natslock) Connect(ctx context.Context, node int) (Client, error) {
	c, err := n.Dial(ctx, node)
	return natslockClient{client: c}, err
}

type overNATS struct{ *Natslock }

func (n overNATS) Connect(_ context.Context, node int) (Client, error) {
	nc, err := nats.Connect(n.urls[node])
	if err != nil {
		return nil, err
	}
	c, err := client.OverNATS(nc, "", "")
	return natslockClient{client: c, nc: nc}, err
}

type overHTTP struct{ *Natslock }

func (n overHTTP) Connect(_ context.Context, node int) (Client, error) {
	c, err := client.OverHTTP("http://"+n.apis[node], client.HTTPOptions{Token: apiToken})
	return natslockClient{client: c}, err
}

type natslockClient struct {
	client *client.Client
	nc     *nats.Conn // nil on the socket
}

func (c natslockClient) Lock(ctx context.Context, key string) (Unlock, error) {
	grant, err := c.client.Acquire(ctx, key, client.Options{TTL: lease})
	return c.unlocker(grant), err
}

func (c natslockClient) unlocker(grant client.Grant) Unlock {
	return func(ctx context.Context) error {
		_, err := c.client.Unlock(ctx, grant.Ref())
		return err
	}
}

func (c natslockClient) WithTickets() Client { return ticketClient{c} }

// ticketClient is a new owner for each lock, as a workflow is.
type ticketClient struct{ natslockClient }

func (c ticketClient) Lock(ctx context.Context, key string) (Unlock, error) {
	owner := rand.Text()
	grant, err := c.client.TakeTicket(ctx, key, client.TicketOptions{Owner: owner, Wait: time.Hour, TTL: lease})
	for errors.Is(err, client.ErrPending) {
		grant, err = c.client.Await(ctx, key, owner, time.Minute)
	}
	return c.unlocker(grant), err
}

func (c natslockClient) Close() error {
	defer c.nc.Close()
	return c.client.Close()
}
