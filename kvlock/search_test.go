package kvlock_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
	kit "github.com/natslock/natslock/test/testkit"
)

func TestASearchAndTheTallyFindAWaiterThatIsStarvedFarBackInTheQueue(t *testing.T) {
	for name, tickets := range map[string]bool{"waiters": false, "tickets": true} {
		t.Run(name, func(t *testing.T) {
			a, b, _ := pair(t)
			a.must(lock("starved", "holder"))
			a.must(lock("other", "holder"))
			b.lineUp(protocol.Request{Op: protocol.OpLock, Key: "starved", Owner: "nightly", Note: "Backup", Ticket: tickets})
			natstest.WaitFor(t, "its wait to be long", func() bool { return b.status("starved").Waiters[0].Waited > 500 })
			b.lineUp(lock("other", "second"))
			urgent := crowd("starved", 200, tickets)
			for i := range urgent {
				urgent[i].Priority = 5
			}
			b.lineUp(urgent...)
			a.awaitWaiters("starved", 201)

			for _, l := range []*locker{a, b} {
				second := l.status("other").Waiters[0].Waited
				page := l.must(protocol.Request{Op: protocol.OpList, Sort: protocol.SortWait})
				equal(t, "the first row", page.Locks[0].Key, "starved")
				equal(t, "the summary has its wait", page.Summary.OldestWait >= second+450, true)
				equal(t, "the row has its wait", page.Locks[0].OldestWait >= second+450, true)
				equal(t, "the tally has its wait", must(l.Tally(t.Context())).OldestWait >= (second+450).Duration(), true)
				equal(t, "by owner", l.pages(protocol.Request{Search: "NIGHTLY"}), "starved")
				equal(t, "by note", l.pages(protocol.Request{Search: "backup"}), "starved")
			}
			b.must(protocol.Request{Op: protocol.OpCancel, Key: "starved", Owner: "nightly"})
			equal(t, "once it has gone", a.pages(protocol.Request{Search: "nightly"}), "")
		})
	}
}

func TestEveryOrderHasPagesAndTellsHoldingFromWaiting(t *testing.T) {
	a, b, _ := pair(t)
	for _, key := range []string{"d", "c", "b", "a"} {
		a.must(lock(key, map[bool]string{true: "wf-7", false: "wf-70"}[key > "b"]))
		natstest.WaitFor(t, "it to be older than the next", func() bool { return a.status(key).Holders[0].Held > 30 })
	}
	a.lineUp(lock("b", "wf-7"))
	natstest.WaitFor(t, "it to be older than the next", func() bool { return a.status("b").Waiters[0].Waited > 30 })
	a.lineUp(lock("c", "wf-70"))
	equal(t, "by wait", b.pages(protocol.Request{Sort: protocol.SortWait, Limit: 3}), "b,c,d | a")
	equal(t, "by hold", b.pages(protocol.Request{Sort: protocol.SortHold, Limit: 2}), "d,c | b,a")
	equal(t, "held", b.pages(protocol.Request{Sort: protocol.SortHold, Owner: "wf-7"}), "d,c")
	equal(t, "held, by a prefix", b.pages(protocol.Request{Sort: protocol.SortHold, OwnerPrefix: "wf-7"}), "d,c,b,a")
	eventually(t, "waited for", func() string { return b.pages(protocol.Request{Sort: protocol.SortHold, Waiter: "wf-7"}) }, "b")
	equal(t, "waited for by nobody", b.pages(protocol.Request{Sort: protocol.SortHold, Waiter: "wf"}), "")
	failed(t, b.do(protocol.Request{Op: protocol.OpList, Sort: protocol.SortHold, After: "b"}), protocol.CodeInvalidRequest, "next of an earlier list")
}

func TestAnOwnersKeysInALargeBucketComeInOnePage(t *testing.T) {
	a, b, _ := pair(t)
	kit.Heavy(t)
	a.lockMany(2100, func(i int) protocol.Request {
		request := lock(fmt.Sprint("k", i), "bulk")
		request.Note = strings.Repeat("n", 256)
		return request
	})
	for key, owner := range map[string]string{"a": `wf/"é"<1>`, "z": `wf/"é"<1>`, "m": `wf/"é"<2>`} {
		a.must(lock(key, owner))
	}
	equal(t, "by owner", strings.Trim(b.pages(protocol.Request{Owner: `wf/"é"<1>`}), " |"), "a,z")
	equal(t, "by prefix", b.pages(protocol.Request{OwnerPrefix: "wf/"}), "a,m,z")
}
