package driver

import (
	"fmt"
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/plan"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// noteUnlocks is called when a plan's write is sent.
func (c *clients) noteUnlocks(p *plan.Plan) {
	for i := range p.Verdicts {
		if v := &p.Verdicts[i]; v.Kind == plan.Removed {
			c.attachments.noteUnlock(c.requests.open[v.Request], v.Tokens[0])
		}
	}
}

// answerFromWrite acts on the verdicts of a plan whose write the store has acknowledged.
func (c *clients) answerFromWrite(p *plan.Plan) {
	key := &view{clients: c}
	for i := range p.Verdicts {
		if r := c.requests.open[p.Verdicts[i].Request]; r != nil {
			c.act(r, &p.Verdicts[i], p.Now, key)
		}
	}
}

// answerFromRead acts on the verdicts of a plan that needs no write, which all say "not now".
func (c *clients) answerFromRead(p *plan.Plan) (acted, tooOld bool) {
	key := &view{clients: c}
	for i := range p.Verdicts {
		v := &p.Verdicts[i]
		switch r := c.requests.open[v.Request]; {
		case p.QueueChange == rules.CanWait && v.Request.Queues() && v.Request.Due > c.timer.Now:
			c.timer.WakeBy(v.Request.Due) // it is told that it waits once the record says so, unless its wait is over first
		case !c.freshFor(v):
			tooOld = true
		case r != nil:
			c.act(r, v, p.Now, key)
			acted = true
		}
	}
	return acted, tooOld
}

// act takes a verdict that was reached at planned.
func (c *clients) act(r *Request, v *plan.Verdict, planned clock.Instant, key *view) {
	r.EndedWait = r.EndedWait || v.EndedWait
	if !r.Started {
		c.node.progress++
	}
	switch v.Kind {
	case plan.Replied:
		c.answer(r, v.Reply)
	case plan.Removed:
		c.answer(r, v.Reply)
		c.cancelEarlier(v.Lease, r)
	case plan.Pending:
		if r.Op == protocol.OpLock || r.Due <= planned {
			c.answer(r, key.waiting(r, v.Reply))
		} else {
			c.keepAwaiting(r, v)
		}
	case plan.KeptOut:
		r.NoteKeptOut()
		c.keepOut(r, planned, key)
	default:
		c.succeed(r, v, c.timer.Now.Sub(planned), key)
	}
}

// succeed answers with a lease. One that ran out during the write's trip is no success, and the next fold tries again.
func (c *clients) succeed(r *Request, v *plan.Verdict, trip time.Duration, key *view) {
	reply, now := v.Reply, c.timer.Now
	reply.Remaining, reply.Waited = protocol.MillisOf(v.ValidUntil.Sub(now)), r.Waited(now)
	// An older grant also has nothing left just before its end, and then its TTL is not to blame.
	tooShort := protocol.MillisOf(v.TTL-trip) <= 0
	if reply.Remaining <= 0 && (v.Kind == plan.Granted || tooShort && (v.Kind == plan.Renewed || v.Kind == plan.Collected && r.Ticket)) {
		r.lateGrants++
		if r.lateGrants == maxLateGrants {
			c.answer(r, leaseTooShort(r, v.TTL, trip))
		}
	}
	if reply.Remaining <= 0 || c.node.rolledBack || v.Kind == plan.Granted && r.TooLate(now) {
		return
	}
	if v.Kind == plan.Granted || v.Kind == plan.Repeated {
		r.NoteAnnounced()
		reply.Attempts = r.Attempts + 1
		if r.Queues() {
			reply.Attempts = 1
		}
	}
	if reply.Token == 0 {
		reply.Token = c.snapshot.record.ByLease(record.LeaseOf(reply.Lease)).Token
	}
	reply.Fence, reply.PreemptedBy = v.Fence(reply.Token, c.snapshot.record.Base), key.preemptedBy(reply.Token)
	owner := r.session.open[r]
	c.answer(r, reply)
	if !r.session.Connected || !r.Bind && !r.Events || c.stopped {
		return
	}
	c.attachments.attach(owner, r, reply.Token, now.Add(clock.Within(v.ValidUntil.Sub(now))))
	if r.set == nil {
		c.reviewGrant(r.session, reply.Token, key)
	} else if r.set.answered { // by its last key; no event may go ahead of that answer
		for _, d := range r.set.attached(reply.Token) {
			d.clients.reviewGrant(r.session, reply.Token, &view{clients: &d.clients})
		}
	}
}

// reviewGrant is review for a grant that has just been attached, which the same write may have ended or asked to finish.
func (c *clients) reviewGrant(s *Session, token uint64, key *view) {
	a := c.attachments.find(s, token)
	c.tellHolders(a.preempt(key, c.attachments.updateOne(a, c.snapshot.record, c.timer.Now, &c.node.Clock, nil)))
}

func leaseTooShort(r *Request, ttl, trip time.Duration) protocol.Reply {
	field := "ttl_ms"
	if ttl == r.MaxDuration.Duration() {
		field = "max_duration_ms"
	}
	return r.Failure(protocol.CodeUnavailable, field, fmt.Sprintf(
		"a write to the store takes %v from this sidecar, so a lease of %v is over before it can be granted; ask for a longer %s",
		trip.Round(time.Millisecond), ttl, field))
}

var timedOut = protocol.Reply{Result: protocol.ResultFailure, State: protocol.StateTimeout}

// keepOut acts on a refusal: the request is now queued, will try again, or has timed out.
func (c *clients) keepOut(r *Request, planned clock.Instant, key *view) {
	first, last := !r.Started, r.Due <= planned
	c.requests.start(r)
	if r.startedAt == 0 {
		r.startedAt = c.snapshot.record.Revision
	}
	if first || !r.Queues() {
		r.Attempts++
	}
	if !r.Queues() {
		r.Due = c.timer.Now.Add(r.Delay())
		last = r.Attempts >= r.MaxAttempts || r.Due > r.Arrived.Add(r.Patience()+lastAttemptBy)
	}
	if last {
		c.answer(r, key.refusal(r, timedOut))
		return
	}
	c.requests.wakeAt(r, r.Due)
	if r.set != nil && !r.Queues() {
		r.set.nextAttempt(r)
	}
	if r.Events {
		c.tell(r, key.refusal(r, protocol.Reply{Event: protocol.EventWaiting, State: protocol.StateWaiting}))
	}
}

// keepAwaiting leaves an await open, whose ticket still waits.
func (c *clients) keepAwaiting(r *Request, v *plan.Verdict) {
	c.requests.start(r)
	c.awaits.add(r, v.Waiting.Number)
	c.requests.wakeAt(r, min(r.Due, c.when(v.Waiting.Until)))
	if v.MayHaveChanged {
		c.lookAgain(r)
	}
}

// answerOverdue answers a request whose deadline has come without an answer from the store.
func (c *clients) answerOverdue(r *Request, why string) {
	if lease := r.Cancels(); lease != "" { // this sidecar's own waits can be ended without the store
		c.cancelAmong(slices.Concat(c.requests.among(c.contenders.Of(lease)), c.requests.inbox), lease, r)
	}
	if r.Started && r.Op == protocol.OpLock && !r.MayHaveGrant() {
		key := &view{clients: c}
		if key.get().ByLease(r.StoredLease()) == nil && !key.get().AdmitsSoon(rules.Place{Terms: r.StoredTerms(), Rank: rules.FirstRank}) {
			c.answer(r, key.refusal(r, timedOut))
		}
	}
	c.answer(r, r.Failure(protocol.CodeUnavailable, "", why))
}
