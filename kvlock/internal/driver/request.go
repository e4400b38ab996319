package driver

import (
	"container/heap"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// Request is a request from its arrival to its answer.
type Request struct {
	protocol.Request
	driver  *Driver
	session *Session
	send    func(protocol.Reply)
	serial  uint64
	lease   rules.Lease

	arrived clock.Instant
	due     clock.Instant // of a lock's next attempt, or the end of its wait
	giveUp  clock.Instant // when it is answered whatever the store does

	started  bool // it has been refused or queued at least once, so later requests need not wait for it
	answered bool

	cancelled bool // it has ended a wait

	contender *contender
	attempts  int
	seen      uint64 // the revision at which it started; an unlock that is recorded later came after it

	removal *removal   // what it removed in a write whose outcome is unknown
	refused []*removal // what it removed in writes that were refused; its time to give up bounds them

	wake       clock.Instant
	timerIndex int
}

func (r *Request) queues() bool { return r.Wait > 0 }

func (r *Request) grants() bool { return r.Op == protocol.OpLock || r.Op == protocol.OpRenew }

func (r *Request) stamp() string { return r.driver.node.stamp(r.serial) }

func (r *Request) claim() rules.Claim {
	return rules.Claim{Owner: r.Owner, Note: r.Note, Shared: r.Shared(), Slots: r.Slots, PID: r.session.pid}
}

func (r *Request) terms() rules.Terms {
	terms := rules.Terms{Claim: r.claim(), Lease: r.lease, Sidecar: r.driver.node.Name, TTL: r.TTL.Duration()}
	if r.Bind {
		terms.Binding = r.session.id
	}
	if r.Op == protocol.OpLock {
		terms.TTL, terms.MaxDuration, terms.MinHold = r.LeaseLength(), r.MaxDuration.Duration(), r.MinHold.Duration()
		terms.Stamp = r.contender.stamp
	}
	return terms
}

func (r *Request) start() {
	if !r.started {
		r.started, r.driver.inboxStale = true, true
		r.session.unstarted--
	}
}

func (r *Request) wakeAt(at clock.Instant) {
	r.wake = at
	heap.Fix(&r.driver.open, r.timerIndex)
}

func (r *Request) tell(reply protocol.Reply) {
	reply.ID = r.ID
	if reply.Error == nil {
		reply.Key, reply.Cancelled = r.Key, r.cancelled
	}
	r.driver.out.Messages = append(r.driver.out.Messages, Message{Send: r.send, Reply: reply})
}

// answer ends the request. Only its first answer counts.
func (r *Request) answer(reply protocol.Reply) {
	if r.answered {
		return
	}
	r.answered = true
	r.start()
	heap.Remove(&r.driver.open, r.timerIndex)
	delete(r.session.open, r)
	r.driver.keepChoresFor(choresFor)
	if r.contender != nil {
		r.driver.leave(r)
	}
	r.tell(reply)
}

func (r *Request) fail(code protocol.Code, field, message string) {
	r.answer(r.ErrorReply(&protocol.Error{Code: code, Field: field, Message: message}))
}

// Cancel withdraws the request. A grant that is on its way to it is given back. The caller steps the driver.
func (r *Request) Cancel() {
	if r.Op != protocol.OpLock {
		r.fail(protocol.CodeUnavailable, "", "the request was given up before the store answered")
		return
	}
	r.answer(protocol.Reply{Result: protocol.ResultFailure, State: protocol.StateCancelled, Attempts: r.attempts, Waited: r.waited()})
}

func (r *Request) waited() protocol.Millis { return protocol.MillisOf(r.driver.now.Sub(r.arrived)) }

// timers is a heap of the open requests, by when each next needs looking at.
type timers []*Request

func (t timers) Len() int { return len(t) }

func (t timers) Less(i, j int) bool {
	return t[i].wake < t[j].wake || t[i].wake == t[j].wake && t[i].serial < t[j].serial
}

func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].timerIndex, t[j].timerIndex = i, j
}

func (t *timers) Push(x any) {
	r := x.(*Request)
	r.timerIndex = len(*t)
	*t = append(*t, r)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	r := (*t)[last]
	(*t)[last], *t = nil, (*t)[:last]
	return r
}
