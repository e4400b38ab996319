// Package kvlock keeps locks in a JetStream KV bucket. It is all that a Go program with a NATS connection
// needs: its locks are the same as those of the sidecars on that bucket.
//
// The package checks each request and hands it to one of the parts under internal/, which
// docs/architecture.md describes.
package kvlock

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/internal/concurrent"
	"github.com/natslock/natslock/kvlock/internal/explain"
	"github.com/natslock/natslock/kvlock/internal/health"
	"github.com/natslock/natslock/kvlock/internal/history"
	"github.com/natslock/natslock/kvlock/internal/loop"
	"github.com/natslock/natslock/kvlock/internal/notify"
	"github.com/natslock/natslock/kvlock/internal/outcomes"
	"github.com/natslock/natslock/kvlock/internal/peers"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/kvlock/internal/scan"
	"github.com/natslock/natslock/kvlock/internal/store"
	"github.com/natslock/natslock/kvlock/internal/unlockall"
	"github.com/natslock/natslock/kvlock/internal/waitlist"
	"github.com/natslock/natslock/kvlock/internal/watch"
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

	// NotifyAllow lists the URL prefixes under which a ticket's notify_url may be. With none, it is refused.
	NotifyAllow []string
	// NotifyAuthorization is sent as the Authorization header of each such notice.
	NotifyAuthorization string
	// OwnNoticesOnly refuses a notify_subject under [protocol.ReadyPrefix], which the buckets of an account share.
	OwnNoticesOnly bool

	// NoHistory keeps this Locker from recording what it does to the locks, and from answering history requests.
	NoHistory bool
	// HistoryMaxAge and HistoryMaxBytes bound the history. With zero, a new stream gets 7 days and 128 MiB, and an existing one stays as it is.
	HistoryMaxAge   time.Duration
	HistoryMaxBytes int64

	// AwaitConflictCheck has requests wait until the first [Locker.SetConflict].
	AwaitConflictCheck bool

	// KeepChecking opens a bucket that was unusable at the start, once it is mended. Until then [Locker.WaitReady] says why not.
	KeepChecking bool

	// OnEnded is called for each ending of a grant that this Locker records. It must not block.
	OnEnded func(how protocol.Ending, held time.Duration)

	maxOutcomes int64 // for tests; the default is protocol.MaxOutcomes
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

func (o Options) noticeSubjects() []string {
	own := protocol.NoticePrefix(cmp.Or(o.Bucket, protocol.DefaultBucket))
	if o.OwnNoticesOnly {
		return []string{own}
	}
	return []string{protocol.ReadyPrefix, own}
}

func (o Options) shownName() string {
	host, _ := os.Hostname()
	name := cmp.Or(o.Name, host)
	return strings.ToValidUTF8(name[:min(len(name), maxNameBytes)], "")
}

// Locker serves lock requests from one bucket. It is safe for concurrent use.
type Locker struct {
	options Options
	name    string // as others are shown it
	log     *slog.Logger
	store   *store.Store
	direct  *Session // of Do

	loop      *loop.Loop // serves the requests on one key
	scanner   *scan.Scanner
	waitlist  *waitlist.Lister
	watches   *watch.Hub
	explainer *explain.Explainer
	unlocker  *unlockall.Unlocker
	history   *historyParts // nil with NoHistory
	health    *health.Monitor
	peers     *peers.Tracker
	notices   *notify.Sender
	outcomes  *outcomes.Keeper
	replies   concurrent.Queue // makes every call to the caller's code
	scans     chan struct{}    // has an element for each list, watch or search for waiters that is not answered yet
	searches  chan struct{}    // the same for history requests, some of which wait for long

	life       context.Context
	end        context.CancelCauseFunc
	background sync.WaitGroup
	closing    sync.Once
}

// Start returns a Locker at once, and opens the bucket in the background, for as long as that takes.
// Until then requests are answered unavailable. The connection should reconnect for ever, and stays the caller's to close.
func Start(nc *nats.Conn, options Options) (*Locker, error) {
	bucket, err := options.newStore(nc)
	if err != nil {
		return nil, err
	}
	l := &Locker{options: options, store: bucket, log: cmp.Or(options.Logger, slog.Default()), scans: make(chan struct{}, maxOpenScans)}
	bucket.Log, l.name, l.searches = l.log, options.shownName(), make(chan struct{}, history.MaxRequests)
	if l.history, err = l.newHistory(nc); err != nil {
		return nil, err
	}
	l.notices, err = notify.New(notify.Config{Conn: nc, Log: l.log, Subjects: options.noticeSubjects(), Allow: options.NotifyAllow, Authorization: options.NotifyAuthorization})
	if err != nil {
		return nil, err
	}
	id := rand.Text()[:nodeIDLength]
	l.life, l.end = context.WithCancelCause(context.Background())
	l.loop = loop.Start(loop.Config{
		ID: id, Name: l.name, Store: bucket, Log: l.log, Replies: &l.replies, OnTransition: l.report,
		Notify: l.notices.Send, BeforeTickets: func() { l.peers.Serve() }, OnLooks: l.finishLooks, AwaitConflictCheck: options.AwaitConflictCheck,
	})
	l.peers = peers.New(peers.Config{
		ID: id, Store: bucket, Log: l.log, Healthy: func() bool { return l.health.Err() == nil }, SetAlive: l.loop.SetPeers, Adopt: l.loop.Adopt,
	})
	l.outcomes = outcomes.New(bucket, l.loop, l.log, cmp.Or(options.maxOutcomes, protocol.MaxOutcomes))
	l.scanner = scan.New(scan.Config{ID: id, Store: bucket, Clock: l.loop.ServerClock, Queue: l.loop.Queue})
	l.waitlist = &waitlist.Lister{ID: id, Store: bucket, Queue: l.loop.Queue}
	l.explainer = &explain.Explainer{ID: id, Store: bucket, Loop: l.loop}
	l.unlocker = &unlockall.Unlocker{ID: id, Store: bucket, Loop: l.loop, Scanner: l.scanner}
	l.watches = watch.New(l.scanner, &l.replies)
	l.health = health.New(l.life, health.Config{
		Conn: nc, Store: bucket, Replicas: options.Replicas, Loop: l.loop, Log: l.log, CatchUp: l.catchUp, KeepChecking: options.KeepChecking,
	})
	l.direct = l.NewSession(SessionOptions{PID: os.Getpid(), Connectionless: true})
	l.background.Go(l.health.Run)
	for _, task := range []func(context.Context){
		bucket.FollowCensus, bucket.Sweep, bucket.DropCopies, l.watches.Run, l.peers.Run, l.scanner.Run, l.outcomes.Trim, l.outcomes.Index, l.recordHistory,
		// These answer the other sidecars.
		bucket.ServeCopies, l.scanner.Serve, l.waitlist.Serve, l.explainer.ServeCalls, l.explainer.Serve,
		func(life context.Context) { l.unlocker.Serve(life, id) }, func(life context.Context) { l.unlocker.Serve(life, store.Everybody) },
	} {
		l.background.Go(func() { task(l.life) })
	}
	return l, nil
}

func (l *Locker) catchUp(bucket store.Info) {
	l.loop.CatchUp()
	l.peers.CatchUp()
	l.watches.CatchUp(bucket.ID)
}

// report passes on one of this Locker's transitions. A grant that no client knew of does not count for OnEnded.
func (l *Locker) report(key string, t *rules.Transition) {
	if l.history != nil {
		l.history.recorder.Add(key, t)
	}
	if t.Event == rules.GaveUp && t.Ticket {
		l.outcomes.Note()
	}
	if t.Event == rules.Ended && !t.Revoked && l.options.OnEnded != nil {
		l.options.OnEnded(protocol.Ending(t.How), t.Held())
	}
	if t.How == record.Released && t.Origin != "" {
		l.log.Warn("forced unlock: an unlock ended a grant that was another caller's, or bound to another connection",
			"key", key, "owners", []string{t.Owner}, "tokens", []uint64{t.Token}, "caller", t.Caller, "by", t.Origin)
	}
	if t.Event == rules.GaveUp && t.Origin != "" {
		l.log.Warn("ended another caller's wait or ticket", "key", key, "owner", t.Owner, "caller", t.Caller, "by", t.Origin)
	}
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

// WaitReady returns nil once the bucket is open, and an error that wraps [ErrUnusable] if it never will be.
// If ctx ends first, it returns what the store last said.
func (l *Locker) WaitReady(ctx context.Context) error { return l.health.WaitReady(ctx) }

// Ping returns nil if the store takes writes and serves reads now. It asks the store, since a cut leaf link leaves the connection up.
func (l *Locker) Ping(ctx context.Context) error { return l.health.Ping(ctx) }

// Domain returns the JetStream domain that holds the bucket, or "" for none. It is known once the bucket is open.
func (l *Locker) Domain() string { return cmp.Or(l.health.Info().Domain, l.options.Domain) }

// Close answers the open requests and stops the renewals. It releases no lock and ends no ticket.
func (l *Locker) Close() {
	l.closing.Do(func() {
		l.loop.Close(stopping, closeWithin)
		l.replies.Wait() // so that the history's last flush has every transition
		l.end(errors.New(stopping))
		l.background.Wait()
		l.peers.Leave()
		l.notices.Close()
		l.awaitScans()
		l.replies.Wait()
	})
}

// Stats are a Locker's figures. The counts run from its start.
type Stats struct {
	Writes, Reads uint64 // sent to the store for requests on one key
	Conflicts     uint64 // writes that the revision check refused
	StoreErrors   uint64 // reads and writes that failed otherwise

	Waiters  int // queued here now
	BusyKeys int // with a request, a bound lock or a write open here now

	// What this Locker's writes have done to tickets.
	TicketsMade, TicketsGranted, TicketsTimedOut, TicketsCancelled, MissedTurns uint64

	NoticesSent, NoticesFailed uint64 // each repeat counts

	HistoryRecorded, HistoryDropped uint64 // entries that the stream has taken, and that the full buffer could not
}

// Stats returns the figures as they are now.
func (l *Locker) Stats() Stats {
	s, notices := l.loop.Stats(), l.notices.Stats()
	var entries history.Stats
	if l.history != nil {
		entries = l.history.recorder.Stats()
	}
	return Stats{
		HistoryRecorded: entries.Recorded, HistoryDropped: entries.Dropped,
		Writes: s.Writes, Reads: s.Reads, Conflicts: s.Conflicts, StoreErrors: s.StoreErrors, Waiters: s.Waiters, BusyKeys: s.BusyKeys,
		TicketsMade: s.Tickets.Made, TicketsGranted: s.Tickets.Granted, TicketsTimedOut: s.Tickets.TimedOut,
		TicketsCancelled: s.Tickets.Cancelled, MissedTurns: s.Tickets.MissedTurns, NoticesSent: notices.Sent, NoticesFailed: notices.Failed,
	}
}

// NoticeProblem returns why the last notice that failed did so, or nil if none has in the last 15 minutes. The NATS
// server reports a denied subject to the connection's error handler instead.
func (l *Locker) NoticeProblem() error { return l.notices.Problem() }
