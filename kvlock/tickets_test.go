package kvlock_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/kvlock/internal/tickets"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
	kit "github.com/natslock/natslock/test/testkit"
)

func ticket(key, owner string) protocol.Request {
	request := queue(key, owner)
	request.Ticket = true
	return request
}

func await(key, owner string, wait protocol.Millis) protocol.Request {
	return protocol.Request{Op: protocol.OpAwait, Key: key, Owner: owner, Wait: wait}
}

func pending(t *testing.T, reply protocol.Reply) protocol.Reply {
	t.Helper()
	if reply.Result != protocol.ResultPending || reply.State != protocol.StateWaiting {
		t.Fatalf("got %s, want pending", must(reply.MarshalJSON()))
	}
	return reply
}

func workflow(n int) string { return fmt.Sprint("wf-", n) }

// takeTickets sends them on one connection without waiting, and checks the first positions.
func (l *locker) takeTickets(key string, count int) {
	l.t.Helper()
	c := l.connect()
	defer c.Close()
	answers := make([]messages, count)
	for n := range answers {
		c.Pace(l.t.Context())
		answers[n] = c.send(ticket(key, workflow(n)))
	}
	for n, answer := range answers {
		if reply := pending(l.t, answer.next()); n < 100 {
			equal(l.t, "the position of "+workflow(n), reply.Position, n+1)
		}
	}
}

// There are more tickets than the record lists, and the Locker that made them is gone.
func TestTicketsAreServedInOrderThroughAnyLocker(t *testing.T) {
	a, b, server := pair(t)
	done := kit.Heavy(t)
	const count = 300
	a.must(lock("k", "first"))
	a.takeTickets("k", count)
	a.Close()
	c := open(t, server.Connect(), kvlock.Options{})

	status := b.status("k")
	equal(t, "tickets", status.TicketCount, count)
	equal(t, "waiters", status.WaiterCount, count)
	equal(t, "the first waiter", status.Waiters[0].Owner, workflow(0))
	equal(t, "it is a ticket", status.Waiters[0].Ticket, true)
	equal(t, "keys in a list", len(b.must(protocol.Request{Op: protocol.OpList}).Locks), 1)

	holder, lastToken := "first", uint64(0)
	for n := range count {
		through := []*locker{b, c}[n%2]
		pending(t, through.do(await("k", workflow(count-1), 0)))
		next := through.connect().send(await("k", workflow(n), 60_000))
		[]*locker{b, b, c}[n%3].must(unlock("k", holder))
		grant := succeeded(t, next.next())
		if grant.Token <= lastToken || grant.Repeated || grant.Queued == 0 {
			t.Fatalf("got %+v after the token %d", grant, lastToken)
		}
		holder, lastToken = workflow(n), grant.Token
	}
	repeat := c.must(ticket("k", holder))
	equal(t, "the repeat's token", repeat.Token, lastToken)
	b.must(protocol.Request{Op: protocol.OpUnlock, Key: "k", Lease: repeat.Lease})
	equal(t, "an await after the grant", b.do(await("k", holder, 0)).Reason, protocol.ReasonNotHeld)

	done()
	natstest.WaitFor(t, "the entries, the pages and the marker to expire", func() bool {
		info := must(must(b.js().Stream(t.Context(), stream)).Info(t.Context(), jetstream.WithSubjectFilter("$KV.locks.*.>")))
		for subject := range info.State.Subjects {
			if !strings.Contains(subject, "probe") && !strings.Contains(subject, "census") {
				return false
			}
		}
		return true
	})
}

func TestManyTicketsEndOnAServerThatTakesSmallBatches(t *testing.T) {
	t.Parallel()
	small := func(o *server.Options) { o.JetStreamLimits.MaxBatchSize = tickets.MaxWriteMessages }
	l := open(t, natstest.Start(t, small).Connect(), kvlock.Options{})
	l.must(lock("k", "first"))
	l.takeTickets("k", 200)
	l.must(protocol.Request{Op: protocol.OpCancel, Key: "k", All: true})
	natstest.WaitFor(t, "every ticket to be removed", func() bool { return l.Stats().TicketsCancelled == 200 })
	equal(t, "the last one's outcome", l.do(await("k", workflow(199), 0)).State, protocol.StateCancelled)
	equal(t, "failed reads and writes", l.Stats().StoreErrors, 0)
}
