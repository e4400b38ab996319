package kvlock_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/kvlock/internal/store"
	"github.com/natslock/natslock/kvlock/internal/waitlist"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
)

func look(limit int) protocol.Request {
	return protocol.Request{Op: protocol.OpStatus, Key: "k", Limit: limit}
}

func numbered(prefix string, count int) (owners []string) {
	for n := range count {
		owners = append(owners, fmt.Sprint(prefix, n))
	}
	return owners
}

// enqueue has the owners wait on the terms of a request, in order, and returns once the record counts them
// and they are too old to pass.
func (l *locker) enqueue(terms protocol.Request, owners ...string) []string {
	l.t.Helper()
	total := func(status protocol.Reply) int { return len(status.Holders) + status.WaiterCount }
	before, c := total(l.status("k")), l.connect()
	terms.Op, terms.Key, terms.Wait = protocol.OpLock, "k", long
	l.keepPlace(func() {
		for _, terms.Owner = range owners {
			c.send(terms)
		}
		equal(l.t, "holders and waiters", total(succeeded(l.t, c.send(look(0)).next())), before+len(owners))
	})
	return owners
}

func wantListed(t *testing.T, reply protocol.Reply, incomplete bool, owners ...[]string) {
	t.Helper()
	var got []string
	for _, w := range succeeded(t, reply).Waiters {
		got = append(got, w.Owner)
	}
	if want := slices.Concat(owners...); !slices.Equal(got, want) || reply.Incomplete != incomplete {
		t.Fatalf("got %v, incomplete %v\nwant %v, incomplete %v", got, reply.Incomplete, want, incomplete)
	}
}

func TestStatusWithALimitMergesSidecarsAndPages(t *testing.T) {
	a, b, server := pair(t)
	viewer := open(t, server.Connect(), kvlock.Options{})
	wantListed(t, viewer.do(look(5)), false)
	a.must(lock("k", "holder"))
	last := b.enqueue(protocol.Request{Priority: -1}, numbered("last", 20)...)
	line := slices.Concat(
		a.enqueue(protocol.Request{}, numbered("a", 300)...),
		b.enqueue(protocol.Request{Ticket: true}, numbered("ticket", 300)...),
		b.enqueue(protocol.Request{}, numbered("b", 300)...),
		a.enqueue(protocol.Request{Ticket: true}, numbered("late", 70)...), last)
	line = slices.Concat(a.enqueue(protocol.Request{Ticket: true, Priority: 2}, "urgent"), b.enqueue(protocol.Request{Priority: 1}, numbered("soon", 30)...), line)
	a.must(protocol.Request{Op: protocol.OpCancel, Key: "k", Owner: "ticket250"})
	line = slices.DeleteFunc(line, func(owner string) bool { return owner == "ticket250" })

	for _, l := range []*locker{viewer, a, b} {
		for _, limit := range []int{1, 3, 10, 400, protocol.MaxStatusLimit} {
			reply := l.do(look(limit))
			wantListed(t, reply, false, line[:limit])
			equal(t, "the count", reply.WaiterCount, len(line))
			equal(t, "the tickets", reply.TicketCount, 370)
			equal(t, "the holder", reply.Holders[0].Owner, "holder")
		}
	}
	equal(t, "the viewer's writes", viewer.Stats().Writes, 0)
}

func TestStatusWithALimitListsTurnsFirstAndAbsentTickets(t *testing.T) {
	a, b, _ := pair(t)
	a.must(lock("k", "holder"))
	absent := a.enqueue(protocol.Request{Ticket: true, Mode: protocol.ModeShared, Claim: 1000}, numbered("absent", 40)...)
	turn := a.enqueue(protocol.Request{Ticket: true, Claim: long}, "turn")
	a.must(unlock("k", "holder"))
	natstest.WaitFor(t, "the last turn", func() bool { return b.status("k").Waiters[0].Owner == "turn" })
	urgent := a.enqueue(protocol.Request{Priority: 9}, numbered("urgent", 10)...)

	reply := b.do(look(100))
	wantListed(t, reply, false, turn, urgent, absent)
	equal(t, "turn and absent", reply.Waiters[0].Turn && reply.Waiters[11].Absent, true)
	wantListed(t, b.do(look(12)), false, turn, urgent, absent[:1])
}

func TestStatusWithALimitSaysThatASidecarIsSilent(t *testing.T) {
	a, b, server := pair(t)
	link := natstest.StartLink(t, server.Addr())
	silent := open(t, natstest.Connect(t, "nats://"+link.Addr()), kvlock.Options{})
	a.must(lock("k", "holder"))
	lost := silent.enqueue(protocol.Request{}, numbered("lost", 20)...)
	found := b.enqueue(protocol.Request{}, numbered("b", 20)...)
	link.Cut()
	nc := server.Connect()
	must(nc.Subscribe("natslock.hint.locks.*.question.>", func(m *nats.Msg) { _ = m.Respond([]byte(`{}`)) })) // as a stream would
	must(nc.RTT())

	reply := a.do(look(100))
	wantListed(t, reply, true, lost[:8], found)
	equal(t, "the count", reply.WaiterCount, 40)
	wantListed(t, a.do(look(8)), false, lost[:8])
	wantListed(t, a.do(look(9)), true, lost[:8], found[:1])
}

// The sidecar whose acknowledgement is lost still has the new holder in its queue, until its write has timed out.
func TestStatusDoesNotListANewHolderAsAWaiter(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t)
	link := natstest.StartLink(t, server.Addr())
	far := open(t, natstest.Connect(t, link.URL(), nats.ReconnectWait(time.Millisecond), nats.ReconnectJitter(0, 0)), kvlock.Options{})
	near := open(t, server.Connect(), kvlock.Options{})
	far.lockContested(near, "k", "holder")
	line := far.enqueue(protocol.Request{}, numbered("w", 20)...)
	link.CutFromTarget()
	far.connect().send(unlock("k", "holder"))
	natstest.WaitFor(t, "the hand-off", func() bool { return near.status("k").WaiterCount == len(line)-1 })
	short, full := far.connect().send(look(0)), far.connect().send(look(100))
	link.Drop()
	link.Heal()
	natstest.WaitFor(t, "the reconnect", func() bool { return far.nc.Stats().Reconnects > 0 && far.nc.Flush() == nil })

	check := func(reply protocol.Reply, waiters []string) {
		t.Helper()
		wantListed(t, reply, false, waiters)
		equal(t, "the count", reply.WaiterCount, len(line)-1)
		equal(t, "the holder", reply.Holders[0].Owner, line[0])
	}
	check(near.do(look(100)), line[1:])
	check(full.next(), line[1:])
	check(short.next(), line[1:9])
}

func TestStatusWithALimitFitsInAMessage(t *testing.T) {
	t.Parallel()
	const maxPayload = 64 << 10
	small := natstest.Start(t, func(o *server.Options) { o.MaxPayload = maxPayload })
	a, b := open(t, small.Connect(), kvlock.Options{}), open(t, small.Connect(), kvlock.Options{})
	a.must(lock("k", "holder"))
	line := a.enqueue(protocol.Request{Note: strings.Repeat("<", protocol.MaxNoteBytes)}, numbered("w", 300)...)
	for _, l := range []*locker{a, b} {
		reply := l.do(look(300))
		wantListed(t, reply, true, line[:len(reply.Waiters)])
		if size := len(must(reply.MarshalJSON())); size > maxPayload || size < maxPayload*9/10 {
			t.Errorf("the reply has %d bytes", size)
		}
	}
}

func TestObserversWithALimitShareTheirReads(t *testing.T) {
	a, b, server := pair(t)
	a.must(lock("k", "holder"))
	line := slices.Concat(a.enqueue(protocol.Request{}, numbered("a", 20)...), a.enqueue(protocol.Request{Ticket: true}, numbered("t", 130)...))
	nc := server.Connect()
	questions := must(nc.SubscribeSync("natslock.hint.locks.*.question.>"))
	must(nc.RTT())

	c, request := b.connect(), look(0)
	request.ChangedFrom, request.Wait = b.status("k").Version, long
	var observers []messages
	for n := range 1000 { // more than may search at once
		request.Limit = n + 1
		observers = append(observers, c.send(request))
	}
	succeeded(t, c.send(look(0)).next())
	a.must(unlock("k", "holder"))
	for n, observer := range observers {
		reply := observer.next()
		wantListed(t, reply, false, line[1:min(n+2, len(line))])
		equal(t, "the holder", reply.Holders[0].Owner, "a0")
	}
	must(nc.RTT())
	asked, _, _ := questions.Pending()
	equal(t, "the questions", asked, 1)
}

func TestStatusWithALimitKeepsItsPlaceOnAConnection(t *testing.T) {
	a, _, _ := pair(t)
	c, owners := a.connect(), numbered("w", 20)
	c.send(lock("k", "holder"))
	for _, owner := range owners {
		c.send(queue("k", owner))
	}
	before := c.send(look(100))
	c.send(unlock("k", "holder"))
	after := c.send(look(100))

	reply := before.next()
	wantListed(t, reply, false, owners)
	equal(t, "the holder", reply.Holders[0].Owner, "holder")
	wantListed(t, after.next(), false, owners[1:])
}

// A reply subject is the asker's to choose, and the sidecar's login may write to the bucket.
func TestAQuestionIsAnsweredOnlyUnderTheHintPrefix(t *testing.T) {
	a, b, server := pair(t)
	a.must(lock("k", "holder"))
	a.enqueue(protocol.Request{}, numbered("w", 20)...)
	nc := server.Connect()
	questions := must(nc.SubscribeSync("natslock.hint.locks.*.question.>"))
	must(nc.RTT())
	b.must(look(20))
	asked := must(questions.NextMsg(patience))

	answers := make(chan *nats.Msg, 8)
	for _, replyTo := range []string{"$KV.locks.other", nc.NewInbox(), asked.Reply + "2"} {
		must(nc.ChanSubscribe(replyTo, answers))
		equal(t, "the error", nc.PublishRequest(asked.Subject, replyTo, asked.Data), nil)
	}
	equal(t, "the first answer's subject", (<-answers).Subject, asked.Reply+"2")
}

// The cancels move tickets from their pages to the record, after the status has seen the record and before it reads the pages.
func TestStatusWithALimitMissesNoTicketThatLeavesItsPage(t *testing.T) {
	a, _, server := pair(t)
	a.must(lock("k", "holder"))
	line := a.enqueue(protocol.Request{Ticket: true}, numbered("t", 200)...)
	bucket := must(store.New(server.Connect(), protocol.DefaultBucket, ""))
	info := must(bucket.Refresh(t.Context()))
	value, revision, err := bucket.Read(t.Context(), "k")
	equal(t, "the error", err, nil)
	now := clock.TimeOf(info.Now)
	view := rules.NewDraft(must(record.Decode(value, revision)), clock.Interval{Early: now, Late: now})

	for _, owner := range line[:20] {
		a.must(unlock("k", owner))
	}
	a.enqueue(protocol.Request{Ticket: true}, "newer")
	list := (&waitlist.Lister{Store: bucket}).List(t.Context(), "k", view, protocol.MaxStatusLimit)
	wantListed(t, list.AddTo(protocol.Reply{Result: protocol.ResultSuccess}, protocol.MaxStatusLimit), false, line)
}
