package driver

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// foldLocks serves leases that hold the key already, then the queue, then attempts. locks are the requests that are owed a verdict.
func (d *Driver) foldLocks(p *plan, locks []*Request) {
	if len(d.contenders) == 0 {
		return
	}
	d.foldHolding(p)
	d.dropStalled(p)
	next := d.grantToQueue(p)
	for _, r := range locks {
		if r.answered || r.contender.served == p || p.draft.Full() {
			continue
		}
		switch behind := rules.Behind(d.node.ID); {
		case r.contender == next && r.due <= d.now && p.draft.AdmitsSoon(next.Claim, d.placeOf(next)):
		case next != nil || !p.draft.AdmitsSoon(r.claim(), behind):
			p.verdicts = append(p.verdicts, verdict{kind: blocked, request: r})
		case p.draft.Admits(r.claim(), behind):
			d.grant(p, r)
		}
		// Otherwise the key is all but free, and the request waits out the clock margin.
	}
}

// foldHolding serves the contenders whose lease is among the holders.
func (d *Driver) foldHolding(p *plan) {
	for i := len(p.draft.Holders) - 1; i >= 0; i-- {
		h := &p.draft.Holders[i]
		switch c := d.contenders[h.Lease]; {
		case c == nil:
		case h.Stamp == c.stamp && h.Ended != "":
			p.write = p.draft.GiveBack(c.stamp)
		case h.Stamp == c.stamp:
			p.draft.Confirm(h, c.requests[0].terms())
			p.serve(c)
			p.succeed(granted, c.requests[0], h)
		case h.Ended == "":
			p.serve(c)
			p.repeat(c, h)
		}
	}
}

func (p *plan) repeat(c *contender, h *rules.Holder) {
	for _, r := range c.requests {
		if field := h.Differs(r.claim()); field != "" {
			p.verdicts = append(p.verdicts, verdict{kind: refused, request: r, reply: differs(r, field)})
		} else {
			p.draft.Repeat(h, r.terms())
			p.succeed(repeated, r, h)
		}
	}
}

// grantToQueue grants in order of arrival, and returns the first waiter that is left.
func (d *Driver) grantToQueue(p *plan) *contender {
	for place := d.queue.Front(); place != nil; place = place.Next() {
		c := place.Value.(*contender)
		if c.served == p {
			continue
		}
		if p.draft.Full() || !p.draft.Admits(c.Claim, d.placeOf(c)) {
			return c
		}
		d.grant(p, c.requests[slices.IndexFunc(c.requests, (*Request).queues)])
	}
	return nil
}

func (d *Driver) placeOf(c *contender) rules.Place {
	return rules.Place{Queue: d.node.ID, Since: c.Since}
}

// grant answers one request. Any others of its lease are repeats in the next fold.
func (d *Driver) grant(p *plan, r *Request) {
	p.draft.Grant(r.terms())
	p.serve(r.contender)
	p.succeed(granted, r, p.draft.Live(r.lease))
}

func (p *plan) serve(c *contender) {
	c.served = p
	if c.place != nil {
		p.served++
	}
}

// dropStalled drops the waiters of a sidecar that lets its turn go by, unless the store may be to blame.
func (d *Driver) dropStalled(p *plan) {
	stalled, other := p.draft.Stalled(d.node.ID)
	switch {
	case !other || !d.reached(d.now.Add(stallAfter-stalled)):
	case stalled < stallAnywayAfter && !d.reached(d.node.calmAt()):
	case stalled < stallAnywayAfter && !d.freshSince(d.now.Add(-promptWithin)):
		p.read = true
	default:
		p.draft.DropStalled()
		p.write = true
	}
}

// keptOut acts on a refusal that stands: the request is now queued, will try again, or has timed out.
func (d *Driver) keptOut(r *Request, at *plan, view func() *rules.Draft) {
	first, last := !r.started, r.due <= at.at
	r.start()
	if first {
		r.seen = d.base.revision
	}
	if first || !r.queues() {
		r.attempts++
	}
	if !r.queues() {
		r.due = d.now.Add(r.Delay())
		last = r.attempts >= r.MaxAttempts || r.due > r.arrived.Add(r.Patience()+lastAttemptBy)
	}
	if last {
		d.timeOut(r, view())
		return
	}
	r.wakeAt(r.due)
	if r.Events {
		r.tell(d.refusal(r, view(), protocol.Reply{Event: protocol.EventWaiting, State: protocol.StateWaiting}))
	}
}

func (d *Driver) timeOut(r *Request, view *rules.Draft) {
	r.answer(d.refusal(r, view, protocol.Reply{Result: protocol.ResultFailure, State: protocol.StateTimeout}))
}

func (d *Driver) refusal(r *Request, view *rules.Draft, reply protocol.Reply) protocol.Reply {
	reason, until := view.Refusal(r.claim())
	reply.Reason, reply.Attempts, reply.Waited = reason, r.attempts, r.waited()
	reply.Holders, reply.WaiterCount = view.ShowHolders(), view.WaiterCount()
	if reply.Result != "" && r.queues() {
		reply.WaiterCount-- // it is leaving
	}
	if until != 0 {
		reply.MinHoldUntil = until.Shown()
	}
	return reply
}
