// Package kvlock keeps locks in a JetStream KV bucket. It is all that a Go program with a NATS connection
// needs: its locks are the same as those of the sidecars on that bucket.
//
// The package is the loop around the key drivers. It gives them the time, makes their reads and
// writes, and sends their replies. Every decision is theirs; see docs/architecture.md.
package kvlock

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/kvlock/internal/store"
	"github.com/natslock/natslock/protocol"
)

// MinServerVersion is the oldest nats-server that is accepted.
const MinServerVersion = store.MinServerVersion

var (
	// ErrUnusable is a server that is too old, or a bucket whose settings can lose a lock. Waiting does not mend it.
	ErrUnusable = store.ErrUnusable
	// ErrNoBucket is what [Inspect] returns for a bucket that does not exist.
	ErrNoBucket = store.ErrNoBucket
)

const (
	maxReplicas  = 5
	maxNameBytes = 64
	nodeIDLength = 12

	// closeWithin is how long Close lets unlocks and other writes finish.
	closeWithin = 2 * time.Second
	stopping    = "the sidecar is stopping"
)

// Options say where the locks are. The zero value works.
type Options struct {
	Bucket   string // created if missing; the default is "locks"
	Domain   string // the JetStream domain that holds the bucket, if not the server's own
	Replicas int    // for a bucket that is created; the default is 3 on a cluster, else 1

	Name   string       // what others are shown as a holder's sidecar; the default is the host's name
	Logger *slog.Logger // the default is slog.Default()

	// OnEnded is called for each ending of a grant that this Locker records. It must not block.
	OnEnded func(how protocol.Ending, held time.Duration)
}

func (o Options) newStore(nc *nats.Conn) (*store.Store, error) {
	bucket := cmp.Or(o.Bucket, protocol.DefaultBucket)
	if err := protocol.CheckName(bucket); err != nil {
		return nil, fmt.Errorf("the bucket: %w", err)
	}
	if err := protocol.CheckName(o.Domain); o.Domain != "" && err != nil {
		return nil, fmt.Errorf("the domain: %w", err)
	}
	if o.Replicas < 0 || o.Replicas > maxReplicas {
		return nil, fmt.Errorf("a bucket has 1 to %d replicas, not %d", maxReplicas, o.Replicas)
	}
	return store.New(nc, bucket, o.Domain)
}

func (o Options) shownName() string {
	host, _ := os.Hostname()
	name := cmp.Or(o.Name, host)
	return strings.ToValidUTF8(name[:min(len(name), maxNameBytes)], "")
}

// Locker serves lock requests from one bucket. It is safe for concurrent use.
type Locker struct {
	nc      *nats.Conn
	store   *store.Store
	options Options
	log     *slog.Logger
	direct  *Session // of Do

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	closing    sync.Once

	mu      sync.Mutex // guards all below, and is given up with release
	node    driver.Node
	keys    keys
	alarms  alarms
	slots   slots
	outbox  outbox
	errands errands
	hints   hints
	health  health
	scans   scans
	watches watches
	waits   map[*wait]struct{}
	stats   Stats
	refusal string // why no request is taken any more
}

// Start returns a Locker at once, and opens the bucket in the background, for as long as that takes.
// Until then requests are answered unavailable. The connection should reconnect for ever, and stays the caller's to close.
func Start(nc *nats.Conn, options Options) (*Locker, error) {
	bucket, err := options.newStore(nc)
	if err != nil {
		return nil, err
	}
	l := &Locker{
		nc: nc, store: bucket, options: options, log: cmp.Or(options.Logger, slog.Default()),
		health: health{lookNow: make(chan struct{}, 1)},
		node:   driver.Node{ID: rand.Text()[:nodeIDLength], Name: options.shownName()},
		keys:   keys{byName: map[string]*key{}}, alarms: newAlarms(), hints: newHints(), scans: newScans(),
		waits: map[*wait]struct{}{},
	}
	bucket.Log = l.log
	l.life, l.end = context.WithCancel(context.Background())
	l.direct = l.NewSession(SessionOptions{PID: os.Getpid(), Connectionless: true})
	l.background.Go(l.followStore)
	l.background.Go(l.runAlarms)
	l.background.Go(l.runHints)
	return l, nil
}

// Open is [Start] and [Locker.WaitReady].
func Open(ctx context.Context, nc *nats.Conn, options Options) (*Locker, error) {
	l, err := Start(nc, options)
	if err != nil {
		return nil, err
	}
	if err := l.WaitReady(ctx); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Close answers the open requests and stops the renewals. It releases no lock.
func (l *Locker) Close() {
	l.closing.Do(func() {
		l.stopDrivers((*driver.Driver).Stop)
		ctx, cancel := context.WithTimeout(l.life, closeWithin)
		defer cancel()
		l.await(ctx, func() bool { return l.keys.busy() == 0 })

		l.end()
		l.stopDrivers((*driver.Driver).Abort)
		l.background.Wait()
		l.dropAll()
		l.await(context.Background(), func() bool { return l.outbox.empty() && !l.errands.running })
	})
}

func (l *Locker) stopDrivers(stop func(d *driver.Driver, why string)) {
	l.mu.Lock()
	defer l.release()
	l.refuseAll(stop, stopping)
}

// refuseAll takes no more requests, and ends those that are open as stop does.
func (l *Locker) refuseAll(stop func(d *driver.Driver, why string), why string) {
	l.refusal = why
	for _, k := range l.keys.byName {
		k.Tick(now())
		stop(k.Driver, why)
		l.step(k)
	}
}

func (l *Locker) dropAll() {
	l.mu.Lock()
	defer l.release()
	for _, k := range l.keys.byName {
		l.drop(k)
	}
	l.endWatches(func(*scan) bool { return true })
}

// Stats are a Locker's figures. The counts run from its start.
type Stats struct {
	Writes, Reads uint64 // sent to the store for requests on one key
	Conflicts     uint64 // writes that the revision check refused
	StoreErrors   uint64 // reads and writes that failed otherwise

	Waiters  int // queued here now
	BusyKeys int // with a request, a bound lock or a write open here now
}

// Stats returns the figures as they are now.
func (l *Locker) Stats() Stats {
	l.mu.Lock()
	defer l.release()
	stats := l.stats
	stats.Waiters, stats.BusyKeys = l.node.Waiters, l.keys.busy()
	return stats
}
