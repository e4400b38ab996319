package kvlock_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
)

const floodSize = 3000

// flood submits a lock on each of many keys, and returns the count of their answers.
func flood(session *kvlock.Session, request func(key, owner string) protocol.Request) *atomic.Int64 {
	var answered atomic.Int64
	for i := range floodSize {
		session.Submit(request(fmt.Sprint(i), "flood"), func(protocol.Reply) { answered.Add(1) })
	}
	return &answered
}

func TestAFloodHoldsUpNeitherAnotherSessionNorHoldersNorWaiters(t *testing.T) {
	far, near, link := behindLink(t)
	shared := client{far.NewSession(kvlock.SessionOptions{Connectionless: true}), t}
	far.must(lock("renewed", "me"))
	near.must(lock("awaited", "holder"))
	waiter := shared.send(queue("awaited", "waiter"))
	near.awaitWaiters("awaited", 1)

	link.Slow(20 * time.Millisecond)
	answered := flood(shared.Session, lock)
	before := answered.Load()
	other, renewal := far.connect().send(lock("other", "me")), shared.send(protocol.Request{Op: protocol.OpRenew, Key: "renewed", Owner: "me"})
	near.must(unlock("awaited", "holder"))
	for _, answer := range []messages{other, renewal, waiter} {
		succeeded(t, answer.next())
	}
	if ahead := answered.Load() - before; ahead > floodSize/2 {
		t.Errorf("%d of the flood's requests were answered first", ahead)
	}
}

func TestPaceHoldsBackAFloodButNotThroughAnOutage(t *testing.T) {
	far, _, link := behindLink(t)
	c := far.connect()
	far.must(lock("k", "me"))
	answered := flood(c.Session, lock)
	// On a busy machine the store can stall, which ends a wait as an outage does. A few waits may end so.
	for waits := 1; ; waits++ {
		c.Pace(t.Context())
		before := answered.Load()
		if before >= floodSize/2 {
			break
		}
		if waits == 3 {
			t.Fatalf("Pace has returned three times within %d answers", before)
		}
		natstest.WaitFor(t, "the store to answer again", func() bool { return answered.Load() > before })
	}

	link.Cut()
	flood(c.Session, queue)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c.Pace(ctx)
	equal(t, "the wait in an outage", ctx.Err(), nil)
}

// A list of holders for each refusal would take gigabytes when a long queue for a full semaphore times out.
func TestRefusalsOfOneMomentShareTheirListOfHolders(t *testing.T) {
	far, near, link := behindLink(t)
	near.must(lock("k", "holder"))
	link.Cut()
	c := far.connect()
	first, second := c.send(lock("k", "a")), c.send(lock("k", "b"))
	link.Heal()
	if a, b := first.next(), second.next(); &a.Holders[0] != &b.Holders[0] {
		t.Error("each refusal has a list of its own")
	}
}
