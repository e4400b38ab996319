package kvlock_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
)

func TestAnyLockerRenewsAndUnlocks(t *testing.T) {
	a, b, _ := pair(t)
	first := a.must(lock("k", "one"))
	refusal := b.do(lock("k", "two"))
	equal(t, "reason", refusal.Reason, protocol.ReasonHeld)
	equal(t, "holder's sidecar", refusal.Holders[0].Sidecar, "a")

	equal(t, "renewed token", b.must(protocol.Request{Op: protocol.OpRenew, Key: "k", Lease: first.Lease}).Token, first.Token)
	b.must(unlock("k", "one"))
	second := a.must(lock("k", "two"))
	equal(t, "the token rose", second.Token > first.Token, true)
	equal(t, "previous", *second.Previous, protocol.Previous{Owner: "one", Ended: protocol.EndedReleased})
}

func TestKeysNeverCollide(t *testing.T) {
	a, _, _ := pair(t)
	keys := []string{"a", "A", "a.b", "a.*", "a.>", "*", ">", "a b", "a=20b", "a/b", ".", "natslock.probe", "注文/42", strings.Repeat("é", 256)}
	for _, key := range keys {
		a.must(lock(key, "me"))
	}
	for _, key := range keys {
		equal(t, "second lock on "+key, a.do(lock(key, "rival")).Reason, protocol.ReasonHeld)
	}
	equal(t, "listed", len(a.must(protocol.Request{Op: protocol.OpList}).Locks), len(keys))
}

func TestWaitersAreServedInOrderAcrossLockers(t *testing.T) {
	a, b, _ := pair(t)
	a.must(lock("k", "holder"))
	var waiters []messages
	for i, l := range []*locker{b, a, b, b, a} {
		l.keepPlace(func() {
			waiters = append(waiters, l.connect().send(queue("k", fmt.Sprint(i))))
			a.awaitWaiters("k", i+1)
		})
		equal(t, "listed waiters", len(a.status("k").Waiters), i+1)
	}
	a.must(unlock("k", "holder"))
	for i, waiter := range waiters {
		succeeded(t, waiter.next())
		a.must(unlock("k", fmt.Sprint(i)))
	}
}

// With no hints each hand-over would wait for a poll, which is a read.
func TestAReleaseWakesAnotherLockersWaiterWithoutARead(t *testing.T) {
	a, b, _ := pair(t)
	natstest.WaitFor(t, "a hand-over with no read", func() bool {
		a.must(lock("k", "holder"))
		waiter := b.connect().send(queue("k", "waiter"))
		a.awaitWaiters("k", 1)
		reads := b.Stats().Reads
		a.must(unlock("k", "holder"))
		succeeded(t, waiter.next())
		woken := b.Stats().Reads == reads
		a.must(unlock("k", "waiter"))
		return woken
	})
}

func TestExpiryIsAnUnlockAndNeverEarly(t *testing.T) {
	a, b, _ := pair(t)
	brief := lock("k", "slow")
	brief.TTL = 1300 // the store's own TTL would cut this to a second
	sent := time.Now()
	grant := a.must(brief)
	next := b.must(queue("k", "next"))
	if early := (grant.Waited + grant.Remaining).Duration() - time.Since(sent); early > 0 {
		t.Fatalf("the key was granted again %v early", early)
	}
	equal(t, "previous", next.Previous.Ended, protocol.EndedExpired)
}

func TestCloseUnlocksABoundLockAndAbandonDoesNot(t *testing.T) {
	a, b, _ := pair(t)
	closes, stays := a.connect(), a.connect()
	for key, c := range map[string]client{"closed": closes, "abandoned": stays} {
		succeeded(t, c.send(protocol.Request{Op: protocol.OpLock, Key: key, Bind: true, TTL: long}).next())
	}
	stays.Abandon()
	closes.Close()
	equal(t, "previous", b.must(queue("closed", "next")).Previous.Ended, protocol.EndedDisconnected)
	equal(t, "abandoned", b.do(lock("abandoned", "next")).Reason, protocol.ReasonHeld)
	failed(t, closes.send(lock("k", "late")).next(), protocol.CodeUnavailable, "session has ended")
}

func TestAForcedUnlockIsLoggedAndReportedAsLost(t *testing.T) {
	a, b, _ := pair(t)
	held := a.connect().send(protocol.Request{Op: protocol.OpLock, Key: "k", Owner: "stuck", Bind: true, Events: true, TTL: long})
	succeeded(t, held.next())
	b.must(protocol.Request{Op: protocol.OpForceUnlock, Key: "k", All: true, Note: "ticket 7"})
	equal(t, "lost", held.next().Reason, protocol.ReasonForced)
	equal(t, "logged", b.logged(`key=k note="ticket 7" result=success owners=[stuck]`), true)
}

func TestDoWithdrawsAWaiterWhenItsContextEnds(t *testing.T) {
	a, b, _ := pair(t)
	a.must(lock("k", "holder"))
	ctx, cancel := context.WithCancel(t.Context())
	answer := make(chan protocol.Reply)
	go func() { answer <- b.Do(ctx, queue("k", "impatient")) }()
	a.awaitWaiters("k", 1)
	cancel()
	equal(t, "state", (<-answer).State, protocol.StateCancelled)
	a.awaitWaiters("k", 0)
}

func TestDoRefusesWhatNeedsAConnectionOrIsWrong(t *testing.T) {
	a, _, _ := pair(t)
	for field, request := range map[string]protocol.Request{
		"bind": {Op: protocol.OpLock, Key: "k", Bind: true},
		"op":   {Op: protocol.OpWatch},
		"key":  {Op: protocol.OpLock},
	} {
		reply := a.do(request)
		failed(t, reply, protocol.CodeInvalidRequest, "")
		equal(t, "field", reply.Error.Field, field)
	}
	equal(t, "writes", a.Stats().Writes, 0)
}

func TestCloseAnswersWaitersAndReleasesNothing(t *testing.T) {
	a, b, _ := pair(t)
	succeeded(t, a.connect().send(protocol.Request{Op: protocol.OpLock, Key: "k", Bind: true, TTL: long}).next())
	waiter := a.connect().send(queue("k", "waiter"))
	b.awaitWaiters("k", 1)
	a.Close()
	failed(t, waiter.next(), protocol.CodeUnavailable, "stopping")
	failed(t, a.do(lock("other", "late")), protocol.CodeUnavailable, "stopping")
	status := b.status("k")
	equal(t, "holders", len(status.Holders), 1)
	equal(t, "waiters", status.WaiterCount, 0)
}

func TestMoreSlotsThanOneWriteCarriesAreAllFilled(t *testing.T) {
	a, b, _ := pair(t)
	const slots = 200
	a.must(lock("k", "writer"))
	var waiters []messages
	for i := range slots {
		request := queue("k", fmt.Sprint(i))
		request.Slots = slots
		waiters = append(waiters, []*locker{a, b}[i%2].connect().send(request))
	}
	a.awaitWaiters("k", slots)
	a.must(unlock("k", "writer"))
	tokens := map[uint64]bool{}
	for _, waiter := range waiters {
		tokens[succeeded(t, waiter.next()).Token] = true
	}
	equal(t, "different tokens", len(tokens), slots)
	equal(t, "one more", a.do(protocol.Request{Op: protocol.OpLock, Key: "k", Slots: slots}).Reason, protocol.ReasonHeld)
}

func TestANewKeyTakesTwoWritesAndNoRead(t *testing.T) {
	t.Parallel()
	var ended atomic.Value
	a := open(t, natstest.Start(t).Connect(), kvlock.Options{OnEnded: func(how protocol.Ending, _ time.Duration) { ended.Store(how) }})
	a.must(lock("k", "me"))
	a.must(unlock("k", "me"))
	natstest.WaitFor(t, "the history, which is written later", func() bool { return a.Stats().HistoryRecorded >= 2 })
	equal(t, "stats", a.Stats(), kvlock.Stats{Writes: 2, HistoryRecorded: 2})
	equal(t, "ending", ended.Load().(protocol.Ending), protocol.EndedReleased)
}

func TestTheBucketEmptiesAfterTheLastUnlock(t *testing.T) {
	a, _, _ := pair(t)
	a.must(lock("k", "me"))
	a.must(unlock("k", "me"))
	bucket := must(a.js().Stream(t.Context(), stream))
	natstest.WaitFor(t, "the bucket to have nothing but its census", func() bool {
		state := must(bucket.Info(t.Context(), jetstream.WithSubjectFilter("$KV.*.census.*"))).State
		return state.Msgs == uint64(len(state.Subjects))
	})
}
