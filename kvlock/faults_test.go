package kvlock_test

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
)

// behindLink returns a locker whose link can be broken, and one that is connected directly.
func behindLink(t *testing.T) (far, near *locker, link *natstest.Link) {
	t.Helper()
	t.Parallel()
	server := natstest.Start(t)
	link = natstest.StartLink(t, server.Addr())
	return open(t, natstest.Connect(t, link.URL()), kvlock.Options{}), open(t, server.Connect(), kvlock.Options{}), link
}

func (l *locker) awaitHolders(key string, count int) {
	l.t.Helper()
	natstest.WaitFor(l.t, "the holders to change", func() bool { return len(l.status(key).Holders) == count })
}

func TestAGrantThatNobodyWasToldOfIsGivenBack(t *testing.T) {
	far, near, link := behindLink(t)
	link.CutFromTarget()
	reply := far.do(lock("k", "unlucky"))
	failed(t, reply, protocol.CodeUnavailable, "unknown")
	equal(t, "the lease is named", reply.Lease != "", true)
	near.awaitHolders("k", 1)
	link.Heal()
	near.awaitHolders("k", 0)
}

func TestAGrantThatWasRepeatedElsewhereIsNotGivenBack(t *testing.T) {
	far, near, link := behindLink(t)
	link.CutFromTarget()
	again := lock("k", "persistent")
	unanswered := far.do(again)
	failed(t, unanswered, protocol.CodeUnavailable, "unknown")
	again.Lease = unanswered.Lease
	equal(t, "repeated", near.must(again).Repeated, true)
	link.Heal()
	natstest.WaitFor(t, "the doubt to be settled", func() bool { return far.Stats().BusyKeys == 0 })
	equal(t, "holders", len(near.status("k").Holders), 1)
}

func TestAForcedUnlockWithALostAckSparesTheNextHolder(t *testing.T) {
	far, near, link := behindLink(t)
	far.lockContested(near, "k", "stuck")
	link.CutFromTarget()
	forced := far.connect().send(protocol.Request{Op: protocol.OpForceUnlock, Key: "k", All: true})
	near.awaitHolders("k", 0) // a waiter's write could else come first, and have the force refused
	next := near.must(queue("k", "next"))
	natstest.WaitFor(t, "the write to time out", func() bool { return far.Stats().StoreErrors > 0 })
	equal(t, "answers before the retry", len(forced.ch), 0)
	link.Heal()
	removed := succeeded(t, forced.next()).Holders // so the retry ran, and found the first try's write
	equal(t, "holders removed", len(removed), 1)
	equal(t, "the holder removed", removed[0].Owner, "stuck")
	natstest.WaitFor(t, "the doubt to be settled", func() bool { return far.Stats().BusyKeys == 0 })
	equal(t, "token", near.status("k").Holders[0].Token, next.Token)
}

func TestABoundLockIsReportedLostBeforeARivalGetsIt(t *testing.T) {
	far, near, link := behindLink(t)
	held := far.connect().send(protocol.Request{Op: protocol.OpLock, Key: "k", Bind: true, Events: true, TTL: 3000})
	succeeded(t, held.next())
	link.Cut()
	near.must(queue("k", "rival"))
	equal(t, "events by now", len(held.ch), 1)
	equal(t, "reason", held.next().Reason, protocol.ReasonUnreachable)
}

func TestLocksAndWaitersOutlastARestartOfTheServer(t *testing.T) {
	a, b, server := pair(t)
	a.must(lock("k", "holder"))
	waiter := b.connect().send(queue("k", "waiter"))
	a.awaitWaiters("k", 1)
	server.Stop()
	natstest.WaitFor(t, "the locker to notice", func() bool { return !a.nc.IsConnected() }) // an earlier write has an unknown outcome
	failed(t, a.do(lock("free", "me")), protocol.CodeUnavailable, "no connection")
	failed(t, a.do(protocol.Request{Op: protocol.OpList}), protocol.CodeUnavailable, "no connection")
	server.Restart()
	natstest.WaitFor(t, "the store", func() bool { return a.Ping(t.Context()) == nil })
	a.must(unlock("k", "holder"))
	equal(t, "previous", succeeded(t, waiter.next()).Previous.Owner, "holder")
}

func TestARequestWaitsForABucketThatOpensLate(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t)
	nc := server.Connect()
	server.Stop()
	a := start(t, nc, kvlock.Options{})
	waiter := a.connect().send(queue("k", "early"))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	natstest.WaitFor(t, "WaitReady to say why", func() bool { return strings.Contains(a.WaitReady(ended).Error(), "no connection") })
	server.Restart()
	succeeded(t, waiter.next())
}

func TestExclusionHoldsOnAClusterThatLosesItsLeader(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	var lockers []*locker
	for range 3 {
		lockers = append(lockers, start(t, cluster.Connect(), kvlock.Options{}))
	}
	equal(t, "opening", lockers[0].ready(), nil)
	equal(t, "replicas", must(kvlock.Inspect(t.Context(), lockers[0].nc, kvlock.Options{})).Replicas, 3)

	var section section
	var workers sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer workers.Wait()
	defer stop()
	for i := range 9 {
		workers.Go(func() { section.visit(ctx, lockers[i%3]) })
	}
	natstest.WaitFor(t, "grants", func() bool { return section.visits.Load() > 100 })
	held := lockers[0].must(queue("throughout", "holder"))
	deposed := cluster.Leader(stream)
	deposed.Stop()
	equal(t, "the same leader", cluster.Leader(stream) == deposed, false)
	before := section.visits.Load()
	natstest.WaitFor(t, "grants under the new leader", func() bool { return section.visits.Load() > before+100 })

	var rival protocol.Reply
	natstest.WaitFor(t, "an answer to a rival", func() bool { rival = lockers[1].do(lock("throughout", "rival")); return rival.Error == nil })
	equal(t, "the rival was granted", rival.Result == protocol.ResultSuccess, false)
	equal(t, "the holder's token", rival.Holders[0].Token, held.Token)
}

// section is what the lock on one key guards.
type section struct {
	inside, visits atomic.Int64
	token          atomic.Uint64
}

func (s *section) visit(ctx context.Context, l *locker) {
	for ctx.Err() == nil {
		grant := l.Do(ctx, queue("k", "worker"))
		if grant.Result != protocol.ResultSuccess {
			continue
		}
		if s.inside.Add(1) != 1 {
			l.t.Errorf("the token %d is beside another holder", grant.Token)
		}
		if last := s.token.Swap(grant.Token); last >= grant.Token {
			l.t.Errorf("the token %d came after %d", grant.Token, last)
		}
		l.Do(ctx, protocol.Request{Op: protocol.OpStatus, Key: "k"}) // stays for a round trip, so that a second holder would be met
		s.visits.Add(1)
		s.inside.Add(-1)
		for ctx.Err() == nil && l.Do(ctx, protocol.Request{Op: protocol.OpUnlock, Key: "k", Lease: grant.Lease}).Error != nil {
			continue
		}
	}
}

// stuckDialer connects once. From then on it keeps the connection's own mutex, as a dial to a silent server does.
type stuckDialer struct {
	first      net.Conn
	stuck, end chan struct{}
}

func (d *stuckDialer) Dial(network, address string) (conn net.Conn, err error) {
	if d.first == nil {
		d.first, err = net.Dial(network, address)
		return d.first, err
	}
	select {
	case d.stuck <- struct{}{}:
	case <-d.end:
	}
	<-d.end
	return nil, net.ErrClosed
}

func TestAnswersComeWhileEveryCallToTheConnectionBlocks(t *testing.T) {
	t.Parallel()
	dialer := &stuckDialer{stuck: make(chan struct{}), end: make(chan struct{})}
	a := open(t, natstest.Start(t).Connect(nats.SetCustomDialer(dialer)), kvlock.Options{})
	defer close(dialer.end)
	a.must(lock("k", "holder"))
	equal(t, "closing", dialer.first.Close(), nil)
	<-dialer.stuck

	c := a.connect()
	for _, answer := range []messages{
		c.send(protocol.Request{Op: protocol.OpLock, Key: "k", Wait: 1, Events: true}),
		c.send(protocol.Request{Op: protocol.OpLock, Key: "free"}),
		c.send(protocol.Request{Op: protocol.OpList}),
		c.send(protocol.Request{Op: protocol.OpWatch}),
	} {
		if reply := answer.next(); reply.Result == "" || reply.Result == protocol.ResultSuccess {
			t.Errorf("got %s", must(reply.MarshalJSON()))
		}
	}
}

func TestASlowFirstAnswerDoesNotPutTheClockAhead(t *testing.T) {
	a, _, server := pair(t)
	link := natstest.StartLink(t, server.Addr())
	nc := natstest.Connect(t, link.URL(), nats.CustomInboxPrefix("far"))
	looks := must(a.nc.SubscribeSync("$JS.API.STREAM.INFO." + stream))
	if err := a.nc.Flush(); err != nil {
		t.Fatal(err)
	}
	link.Slow(time.Second)
	far := start(t, nc, kvlock.Options{})
	for !strings.HasPrefix(must(looks.NextMsg(patience)).Reply, "far.") {
		continue
	}
	healed := time.Now()
	link.Heal()
	if err := far.ready(); err != nil {
		t.Fatal(err)
	}
	roundTrip := time.Since(healed) + 10*time.Millisecond

	far.must(lock("k", "me"))
	if ahead := time.Until(a.status("k").Holders[0].GrantedAt); ahead > roundTrip {
		t.Errorf("the grant is dated %v ahead, with round trips under %v", ahead, roundTrip)
	}
}
