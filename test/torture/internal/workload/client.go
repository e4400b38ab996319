// Package workload is a client process of the torture run: workers and sleeping workflows that lock, use and
// release keys with a random mix of options, and record each request.
package workload

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/rpc"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/torture/internal/history"
)

const (
	// extraPatience is how long a worker waits beyond the promised time, so that a late answer is seen as one.
	extraPatience = 1500 * time.Millisecond

	reconnectWait = 100 * time.Millisecond
	pingInterval  = time.Second
)

// Config is what a client process is told.
type Config struct {
	Name     string
	Index    int
	Seed     uint64
	Clock    history.Clock
	Sockets  []Socket
	NATSURLs string
	Services string // the socket of the [Services]
}

// Socket is where a sidecar listens.
type Socket struct {
	Sidecar, Path string
	API           string // the host and port of its HTTP API
}

type client struct {
	Config
	// began sets this process's names apart from those of the ones that it replaces. A process id would not, as ids are used again.
	began history.Time

	log      *history.Log
	nats     *natsTransport
	services *rpc.Client
	notices  *notices
	latency  *latency

	mu      sync.Mutex
	sockets map[int]*socketTransport // shared by the workers
}

// Run works until the process is killed, and writes its history to log.
func Run(config Config, log io.Writer) error {
	nc, err := nats.Connect(config.NATSURLs, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1),
		nats.ReconnectWait(reconnectWait), nats.ReconnectBufSize(-1), nats.PingInterval(pingInterval))
	if err != nil {
		return err
	}
	services, err := rpc.Dial("unix", config.Services)
	if err != nil {
		return err
	}
	notices, err := subscribeToNotices(nc, config.Name)
	if err != nil {
		return err
	}
	c := &client{
		Config: config, began: config.Clock.Now(), log: history.NewLog(log, config.Clock),
		nats: &natsTransport{nc}, services: services, notices: notices, latency: &latency{}, sockets: map[int]*socketTransport{},
	}
	all := slices.Concat(jobs, ticketJobs, schedulingJobs, setJobs, stepJobs, []func(*worker){cycle, lister, watcher, endLongLeases, team})
	all = append(outsideQuiet(all), quietJobs...)
	if c.Index == 0 {
		all = append(all, ballast)
	}
	c.newWorker(len(all)).resume()
	for i, job := range all {
		go c.newWorker(i).work(job)
	}
	for i := range probers {
		go c.newWorker(len(all) + 1 + i).probeDormantKeys()
	}
	select {}
}

// newWorker gives each job a different home endpoint on each client, so that every key is requested through all endpoints.
func (c *client) newWorker(i int) *worker {
	return &worker{
		client: c, home: (c.Index + i) % c.endpointCount(), longestHold: briefHold,
		name: fmt.Sprintf("c%d.%d.w%d", c.Index+1, c.began.Milliseconds(), i),
		rand: rand.New(rand.NewPCG(c.Seed, uint64(c.Index<<16+i))),
	}
}

// endpointCount counts the endpoints: each sidecar's socket, and NATS.
func (c *client) endpointCount() int { return len(c.Sockets) + 1 }

func (c *client) transportTo(endpoint int) transport {
	if endpoint == len(c.Sockets) {
		return c.nats
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sockets[endpoint] == nil || !c.sockets[endpoint].connected() {
		c.sockets[endpoint] = dialSocket(c.Sockets[endpoint])
	}
	return c.sockets[endpoint]
}

// send makes one request and records it. Without a connection, nothing is sent and nothing recorded.
func (c *client) send(w transport, req protocol.Request) protocol.Reply {
	return c.sendAs(history.Label{}, w, req)
}

func (c *client) sendAs(label history.Label, w transport, req protocol.Request) (reply protocol.Reply) {
	if !w.connected() {
		time.Sleep(reconnectWait)
		return reply
	}
	op := &history.Op{Client: c.Name, Via: w.via(), Label: label, Request: history.RequestOf(req)}
	c.log.Around(op, func() {
		deadline := time.Now().Add(req.Patience() + protocol.AnswerWithin + extraPatience)
		reply = w.exchange(req, deadline, func() {
			if op.Queued == 0 {
				op.Queued = c.Clock.Now()
			}
		})
		op.Answer = history.AnswerOf(req.Op, reply)
	})
	if op.TimesTheStore() && definite(reply) {
		c.latency.add(op.Return - op.Call)
	}
	return reply
}

// hangUp closes a connection to which a lease may be bound, and records that, unless the sidecar closed it first.
func (c *client) hangUp(w *socketTransport, req protocol.Request) {
	if w.connected() {
		closing := history.RequestOf(about(req, history.OpClose))
		c.log.Around(&history.Op{Client: c.Name, Via: w.via(), Request: closing}, w.close)
	}
}

// about returns a request that names the key, or the keys, of a lock request. It names its lease too, or else its ticket's owner.
func about(lock protocol.Request, op protocol.Op) protocol.Request {
	req := protocol.Request{Op: op, Key: lock.Key, Keys: protocol.EntriesOf(lock.KeyNames()...), Lease: lock.Lease}
	if lock.Ticket {
		req.Owner = lock.Owner
	}
	return req
}

func succeeded(r protocol.Reply) bool { return r.Result == protocol.ResultSuccess }

func definite(r protocol.Reply) bool { return r.Result != "" && r.Result != protocol.ResultError }
