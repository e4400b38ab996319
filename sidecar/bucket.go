package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/natslock/natslock/internal/concurrent"
	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/sidecar/internal/conflict"
	"github.com/natslock/natslock/sidecar/internal/dispatch"
	"github.com/natslock/natslock/sidecar/internal/metrics"
	"github.com/natslock/natslock/sidecar/internal/service"
	"github.com/natslock/natslock/sidecar/internal/socket"
)

const mendedPoll = 250 * time.Millisecond

// bucket is all that a sidecar has for one bucket. It shares only the connection to NATS, and the HTTP ports, with the others.
type bucket struct {
	bucketSettings
	sidecar *Sidecar
	log     *slog.Logger
	metrics *metrics.Metrics
	notices *deniedNotices

	locker     *kvlock.Locker
	conflicts  *conflict.Detector
	dispatcher *dispatch.Dispatcher
	service    *service.Service
	listener   *socket.Server // nil until it listens

	life     context.Context // ends with the cause of the bucket's failure, or with the sidecar's life
	end      context.CancelCauseFunc
	ready    chan struct{}
	unusable chan struct{} // closed if it was so at the start
}

func (s *Sidecar) startBucket(settings bucketSettings) (_ *bucket, err error) {
	c := &s.config
	b := &bucket{
		bucketSettings: settings, sidecar: s, log: c.Logger, metrics: s.metrics.Add(settings.Name), notices: s.connection.notices[settings.Name],
		ready: make(chan struct{}), unusable: make(chan struct{}),
	}
	if len(c.Further) > 0 {
		b.log = b.log.With("bucket", b.Name)
	}
	b.life, b.end = context.WithCancelCause(s.life)
	b.locker, err = kvlock.Start(s.nc, kvlock.Options{
		Bucket: b.Name, Domain: c.Domain, Replicas: c.Replicas, Name: c.Name, Logger: b.log, OnEnded: b.metrics.Ended, AwaitConflictCheck: true,
		NotifyAllow: splitList(b.NotifyAllow), NotifyAuthorization: string(b.NotifyAuthorization), OwnNoticesOnly: b.Name != c.Bucket,
		NoHistory: c.NoHistory, HistoryMaxAge: c.HistoryMaxAge, HistoryMaxBytes: c.HistoryMaxBytes, KeepChecking: len(c.Further) > 0,
	})
	if err != nil {
		return nil, err
	}
	b.metrics.Follow(b.stats)
	b.metrics.FollowTally(b.life, b.locker.Tally)
	detector := conflict.Options{Conn: s.nc, Bucket: b.Name, Sidecar: c.Name, Log: b.log, ListenFor: conflict.ListenFor, Decided: b.locker.SetConflict}
	if s.isStandalone() {
		detector.ListenFor = 0
	}
	b.conflicts = conflict.New(detector)
	b.dispatcher = dispatch.New(dispatch.Options{
		Locker: b.locker, Metrics: b.metrics, MaxRequests: c.MaxRequests, MaxConnections: c.MaxConnections, MaxBytes: c.clientBytes(),
		ConnectionProblem: b.problem, Describe: b.describe, AboutItself: b.aboutItself,
	})
	b.service = service.New(service.Options{Conn: s.nc, Bucket: b.Name, Dispatcher: b.dispatcher, Log: b.log, Describe: b.describe})
	return b, nil
}

// stats adds the denied notices, of which the server tells only the connection's owner.
func (b *bucket) stats() kvlock.Stats {
	stats := b.locker.Stats()
	stats.NoticesFailed += b.notices.count.Load()
	return stats
}

func (b *bucket) listen() error {
	group, err := b.groupID()
	if err != nil {
		return err
	}
	b.listener, err = socket.Listen(b.socket, socket.Access{Mode: b.sidecar.config.SocketMode, Group: group}, b.dispatcher, b.log)
	if err != nil || !b.sidecar.nc.IsConnected() {
		return err
	}
	return b.service.Serve(b.likelyDomain())
}

// likelyDomain is the bucket's domain as far as that is known without the store.
func (b *bucket) likelyDomain() string {
	return cmp.Or(b.sidecar.config.Domain, b.sidecar.nc.ConnectedDomain())
}

func (b *bucket) info() kvlock.BucketInfo {
	info := b.locker.Bucket()
	info.Domain = b.locker.Domain()
	return info
}

// serve runs until the sidecar stops or the bucket fails. The sidecar fails with the last of its buckets.
func (b *bucket) serve() {
	err := b.open()
	if errors.Is(err, kvlock.ErrUnusable) {
		err = b.awaitMending(err)
	}
	if err == nil {
		err = b.serveUnlessInConflict()
	}
	s := b.sidecar
	if int(s.failed.Add(1)) >= len(s.buckets) {
		s.end(err)
	} else if s.life.Err() == nil {
		b.log.Error("this bucket grants nothing until the sidecar is restarted; the others are still served", "error", err)
	}
	b.end(err)
}

// awaitMending returns nil once an unusable bucket is open, unless no other is left to serve. It counts as failed meanwhile.
func (b *bucket) awaitMending(why error) error {
	s := b.sidecar
	if int(s.failed.Add(1)) == len(s.buckets) {
		return why
	}
	b.log.Error("this bucket grants nothing until it is mended; the others are still served", "error", why)
	b.locker.SetConflict(why) // a lock is refused at once, until the check for conflicts has passed
	close(b.unusable)
	for b.locker.WaitReady(b.life) != nil {
		if !concurrent.Sleep(b.life, mendedPoll) {
			return b.life.Err()
		}
	}
	s.failed.Add(-1)
	return nil
}

// open takes requests over NATS even before the store answers, since `unavailable` says more than silence.
func (b *bucket) open() error {
	select {
	case <-b.sidecar.connection.connected:
	case <-b.life.Done():
		return b.life.Err()
	}
	if err := b.service.Serve(b.likelyDomain()); err != nil {
		return err
	}
	return b.locker.WaitReady(b.life)
}

// serveUnlessInConflict takes requests over NATS whenever no other bucket has the right to them.
func (b *bucket) serveUnlessInConflict() error {
	markReady := sync.OnceFunc(func() { close(b.ready) })
	for b.conflicts.Claim(b.life, b.info()); b.life.Err() == nil; b.conflicts.Watch(b.life, b.info) {
		if b.conflicts.Err() != nil {
			b.service.Withdraw()
		} else if err := b.service.Serve(b.conflicts.Domain()); err != nil {
			return err
		} else {
			b.logReady()
		}
		markReady()
	}
	return b.life.Err()
}

func (b *bucket) waitReady(ctx context.Context) error {
	select {
	case <-b.ready:
		return nil
	case <-b.unusable:
		if isClosed(b.ready) {
			return nil
		}
		return cmp.Or(b.locker.Problem(), errors.New("the bucket has been mended, and is being opened"))
	case <-b.life.Done():
		return context.Cause(b.life)
	case <-ctx.Done():
		return fmt.Errorf("the store is not ready: %w", cmp.Or(b.problem(), b.locker.WaitReady(ctx), ctx.Err()))
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// checkReady asks the store itself: behind a cut leaf link, or on a server without a quorum, the connection looks fine.
func (b *bucket) checkReady() error {
	ctx, cancel := context.WithTimeout(context.Background(), readyTimeout)
	defer cancel()
	if err := b.waitReady(ctx); err != nil {
		return err
	}
	defer context.AfterFunc(b.life, cancel)()
	if err := b.locker.Ping(ctx); err != nil {
		return cmp.Or(context.Cause(b.life), b.problem(), err)
	}
	return cmp.Or(context.Cause(b.life), b.conflicts.Err(), b.sidecar.connection.denied.err(b.Name, forRequests))
}

// problem returns the likeliest reason why the store does not answer, or nil. It does not block.
func (b *bucket) problem() error {
	var ofServer error
	if b.sidecar.server != nil {
		ofServer = b.sidecar.server.Problem()
	}
	return cmp.Or(ofServer, b.connectionProblem(), b.locker.Problem())
}

func (b *bucket) connectionProblem() error { return b.sidecar.connection.problem(b.Name) }
