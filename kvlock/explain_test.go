package kvlock_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
)

// explained returns the position, the chain and whether that is a deadlock.
func (l *locker) explained(key, owner string) string {
	l.t.Helper()
	reply := l.must(protocol.Request{Op: protocol.OpExplain, Key: key, Owner: owner})
	words := []string{fmt.Sprint(reply.Position)}
	for _, link := range reply.Chain {
		words = append(words, link.Owner+">"+link.Key+">"+link.HeldBy)
	}
	if reply.Deadlock {
		words = append(words, "deadlock")
	}
	if reply.Incomplete {
		words = append(words, "incomplete")
	}
	return strings.Join(words, " ")
}

// eventually is equal for a search of other sidecars' waiters, which misses a sidecar that a busy machine makes 200 ms late.
func eventually(t *testing.T, what string, search func() string, want string) {
	t.Helper()
	natstest.WaitFor(t, what+" to be "+want, func() bool {
		got := search()
		t.Logf("%s: %s", what, got)
		return got == want
	})
}

// lineUp returns once the requests are queued, in order, and are too old to pass.
func (l *locker) lineUp(requests ...protocol.Request) {
	l.t.Helper()
	c := l.connect()
	l.keepPlace(func() {
		var open []messages
		for _, request := range requests {
			request.Wait, request.Events = long, !request.Ticket
			open = append(open, c.send(request))
		}
		for _, m := range open {
			equal(l.t, "state", m.next().State, protocol.StateWaiting)
		}
	})
}

func crowd(key string, count int, tickets bool) (requests []protocol.Request) {
	for i := range count {
		requests = append(requests, protocol.Request{Op: protocol.OpLock, Key: key, Owner: fmt.Sprint("crowd", i), Ticket: tickets})
	}
	return requests
}

func TestExplainFindsACycleThroughSidecarsAndTicketsFarBackInTheQueues(t *testing.T) {
	a, b, server := pair(t)
	c := open(t, server.Connect(), kvlock.Options{})
	for _, name := range []string{"1", "2", "3"} {
		a.must(lock("k"+name, name))
	}
	equal(t, "with no waiter", a.explained("k1", ""), "0")
	b.lineUp(append(crowd("k2", 30, false), lock("k2", "1"))...)
	c.lineUp(append(crowd("k3", 200, true), protocol.Request{Op: protocol.OpLock, Key: "k3", Owner: "2", Ticket: true})...)
	equal(t, "an open chain", a.explained("k2", "1"), "31 1>k2>2 2>k3>3")

	c.lineUp(lock("k1", "3"))
	eventually(t, "the cycle", func() string { return a.explained("k2", "1") }, "31 1>k2>2 2>k3>3 3>k1>1 deadlock")
	eventually(t, "from a ticket", func() string { return b.explained("k3", "2") }, "201 2>k3>3 3>k1>1 1>k2>2 deadlock")
	equal(t, "from outside it", c.explained("k2", ""), "1 crowd0>k2>2 2>k3>3 3>k1>1 1>k2>2 deadlock")
	equal(t, "the cycle alone", fmt.Sprint(c.must(protocol.Request{Op: protocol.OpExplain, Key: "k2"}).Cycle), "[{2 k3 3  false} {3 k1 1  false} {1 k2 2  false}]")
	equal(t, "an owner that does not wait", a.explained("k1", "2"), "0")
	eventually(t, "listed by waiter", func() string { return a.pages(protocol.Request{Waiter: "crowd20", Limit: 1}) }, "k2 | k3")
	equal(t, "with a prefix", a.pages(protocol.Request{Waiter: "crowd20", Prefix: "k3"}), "k3")

	a.must(protocol.Request{Op: protocol.OpCancel, Key: "k3", Owner: "2"})
	equal(t, "after a cancel", a.explained("k2", "1"), "31 1>k2>2")
}

func TestExplainCallsItADeadlockOnlyIfNobodyCanMakeRoom(t *testing.T) {
	type request = protocol.Request
	shared, slots, pool := request{Mode: protocol.ModeShared}, request{Slots: 2}, request{Pool: []string{"x", "y"}}
	for name, c := range map[string]struct {
		holds, waits map[string]request // on the key k, by owner; A also holds the key l, for which B waits
		want         string
	}{
		"a free-running slot":      {map[string]request{"B": slots, "C": slots}, map[string]request{"A": slots}, "1 A>k>B"},
		"a heavy waiter":           {map[string]request{"B": slots, "C": slots}, map[string]request{"A": {Slots: 2, Weight: 2}}, "1 A>k>B B>l>A deadlock"},
		"one reader of two":        {map[string]request{"B": shared, "C": shared}, map[string]request{"A": {}}, "1 A>k>B B>l>A deadlock"},
		"a free-running member":    {map[string]request{"B": pool, "C": pool}, map[string]request{"A": pool}, "1 A>k>B"},
		"the only member":          {map[string]request{"B": pool, "C": pool}, map[string]request{"A": {Pool: []string{"x"}}}, "1 A>k>B B>l>A deadlock"},
		"a reader behind a writer": {map[string]request{"B": shared}, map[string]request{"C": {}, "A": shared}, "2 A>k>B B>l>A deadlock"},
		"its own grant":            {map[string]request{"A": {}}, map[string]request{"A": {}}, "1 A>k>A deadlock"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b, _ := pair(t)
			a.must(lock("l", "A"))
			for _, owner := range []string{"B", "C", "A"} {
				if r, holds := c.holds[owner]; holds {
					r.Op, r.Key, r.Owner = protocol.OpLock, "k", owner
					a.must(r)
				}
			}
			for _, owner := range []string{"C", "A"} {
				if r, waits := c.waits[owner]; waits {
					r.Op, r.Key, r.Owner = protocol.OpLock, "k", owner
					a.lineUp(r)
				}
			}
			a.lineUp(lock("l", "B"))
			equal(t, "explained", b.explained("k", "A"), c.want)
		})
	}
}

func TestExplainSaysWhenASidecarDoesNotAnswer(t *testing.T) {
	a, b, _ := pair(t)
	a.must(lock("k", "1"))
	b.lineUp(lock("k", "2"))
	b.nc.Close()
	equal(t, "explained", a.explained("k", ""), "1 2>k>1 incomplete")
}

func TestExplainNamesTheRealObstacle(t *testing.T) {
	a, b, _ := pair(t)
	reader := func(key, owner string) protocol.Request {
		return protocol.Request{Op: protocol.OpLock, Key: key, Owner: owner, Mode: protocol.ModeShared, TTL: long}
	}
	explain := func(key, owner string) protocol.Reply {
		return b.must(protocol.Request{Op: protocol.OpExplain, Key: key, Owner: owner})
	}
	holder := a.must(reader("k", "holder"))
	a.lineUp(lock("k", "writer"), reader("k", "reader"))
	equal(t, "of the writer", *explain("k", "writer").Obstacle, protocol.Obstacle{Kind: protocol.ObstacleHolder, Token: holder.Token})
	obstacle := explain("k", "reader").Obstacle
	equal(t, "of the reader", fmt.Sprint(obstacle.Kind, " ", obstacle.Waiter.Owner), "waiter writer")

	a.lockMany(protocol.MaxHolders, func(i int) protocol.Request { return reader("full", fmt.Sprint(i)) })
	a.lineUp(reader("full", "reader"))
	equal(t, "at the cap", explain("full", "reader").Obstacle.Kind, protocol.ObstacleMaxHolders)

	a.must(protocol.Request{Op: protocol.OpLock, Key: "pool", Owner: "other", Pool: []string{"x"}, TTL: long})
	holder = a.must(protocol.Request{Op: protocol.OpLock, Key: "pool", Owner: "holder", Pool: []string{"y"}, TTL: long})
	a.lineUp(protocol.Request{Op: protocol.OpLock, Key: "pool", Owner: "waiter", Pool: []string{"y"}})
	equal(t, "in a pool", explain("pool", "").Obstacle.Token, holder.Token)

	a.must(lock("t", "holder"))
	a.lineUp(protocol.Request{Op: protocol.OpLock, Key: "t", Owner: "sleeper", Ticket: true, Claim: 1000})
	a.must(unlock("t", "holder"))
	natstest.WaitFor(t, "the missed turn", func() bool { return a.status("t").Waiters[0].Absent })
	absent := explain("t", "sleeper")
	equal(t, "of an absent ticket", fmt.Sprint(absent.Position, " ", absent.Obstacle.Kind), "0 absent")
}

func TestACancelSaysThatItEndedAWaitOnAnotherSidecar(t *testing.T) {
	a, b, _ := pair(t)
	a.must(lock("k", "o"))
	b.lineUp(lock("k", "o"))
	a.awaitWaiters("k", 1)
	equal(t, "of another owner", a.must(protocol.Request{Op: protocol.OpCancel, Key: "k", Owner: "p"}).Cancelled, false)
	equal(t, "of the waiter", a.must(protocol.Request{Op: protocol.OpCancel, Key: "k", Owner: "o"}).Cancelled, true)
}

func TestExplainAndSearchFollowSets(t *testing.T) {
	for name, ticket := range map[string]bool{"a waiter": false, "a ticket": true} {
		t.Run(name, func(t *testing.T) {
			a, b, _ := pair(t)
			a.must(lock("own", "S"))
			a.must(lock("k1", "runs"))
			b.lineUp(protocol.Request{Op: protocol.OpLock, Keys: protocol.EntriesOf("k1", "k2", "k3"), Owner: "S", Note: "the set", Ticket: ticket})
			a.must(lock("k2", "X"))
			equal(t, "where it queues", a.explained("k1", ""), "1 S>k1>runs")
			equal(t, "where it does not", *a.must(protocol.Request{Op: protocol.OpExplain, Key: "k3", Owner: "S"}).Obstacle,
				protocol.Obstacle{Kind: protocol.ObstacleSet, Key: "k1"})
			eventually(t, "listed by waiter", func() string { return a.pages(protocol.Request{Waiter: "S"}) }, "k1")
			equal(t, "searched", a.pages(protocol.Request{Search: "the set"}), "k1")
			a.lineUp(lock("own", "X"))
			equal(t, "a deadlock through another of its keys", a.explained("k1", ""), "1 S>k2>X X>own>S deadlock")
		})
	}
}

func TestExplainFindsADeadlockThroughAKeyThatASetKeeps(t *testing.T) {
	a, b, _ := pair(t)
	keys := []string{"k1", "k2"}
	a.must(lock("k1", "X"))
	b.lineUp(protocol.Request{Op: protocol.OpLock, Keys: protocol.EntriesOf(keys...), Owner: "S"})
	for n := range 3 { // each is a false start
		a.awaitWaiters(keys[(n+1)%2], 0) // the set leaves one queue and joins the other in two writes
		a.must(lock(keys[(n+1)%2], "X"))
		a.must(unlock(keys[n%2], "X"))
		a.awaitWaiters(keys[(n+1)%2], 1)
	}
	a.awaitWaiters("k1", 1)
	equal(t, "of the set", *a.must(protocol.Request{Op: protocol.OpExplain, Key: "k1"}).Obstacle, protocol.Obstacle{Kind: protocol.ObstacleSet, Key: "k2"})
	a.lineUp(lock("k1", "X"))
	equal(t, "explained", a.explained("k1", "X"), "2 X>k1>S S>k2>X deadlock")
}
