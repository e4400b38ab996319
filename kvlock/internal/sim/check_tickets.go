package sim

import (
	"slices"
	"time"

	"github.com/natslock/natslock/protocol"
)

func (c *call) collects() bool { return c.Ticket || c.Op == protocol.OpAwait }
func (c *call) pending() bool  { return c.reply.Result == protocol.ResultPending }
func (c *call) failed() bool   { return c.reply.Result == protocol.ResultFailure }

func (c *call) endsTickets() bool {
	return (c.Op == protocol.OpUnlock || c.Op == protocol.OpCancel) && c.Lease == "" && c.Token == 0
}

// sure reports whether an answer about a ticket cannot have come from a stale read.
func (h *history) sure(c *call) bool { return c.Ticket || !c.pending() || h.healthy(c.open()) }

// enders returns the requests that would end a workflow's ticket.
func (h *history) enders(j *job) (enders []*call) {
	for _, c := range h.calls {
		if c.endsTickets() && (c.All || c.Owner == j.terms.Owner) {
			enders = append(enders, c)
		}
	}
	return enders
}

// queuedError is how far off a queued_ms may be.
func (h *history) queuedError(j *job, until moment) time.Duration {
	if h.healthy(span{j.calls[0].sent, until}) {
		return h.grown(20*ms+until/1000, 8)
	}
	return h.grown(6*time.Second, 0)
}

// mayHaveEnded says in which ways the ticket of a pending answer can have ended by a moment, leaving out one request.
func (h *history) mayHaveEnded(seen *call, by moment, but *call) (cancelled, timedOut, granted bool) {
	j, s := seen.job, span{seen.sent, by}
	cancelled = slices.ContainsFunc(h.enders(j), func(e *call) bool { return e.open().overlaps(s) }) || h.supersededBy(j, s)
	timedOut = by > seen.sent-seen.reply.Queued.Duration()+j.terms.Wait.Duration()-h.queuedError(j, by)
	// A request that was told "pending" has made no grant, unless the store's answer was lost and the lease ran out.
	granted = slices.ContainsFunc(j.calls, func(c *call) bool {
		return c.collects() && c.open().overlaps(s) && (c != but && (c.succeeded() || c.unsure()) || !h.healthy(c.open()) && c != seen)
	})
	return cancelled, timedOut, granted
}

// sameTicket reports whether a later request must have found the ticket of a pending answer.
func (h *history) sameTicket(seen, later *call) bool {
	cancelled, timedOut, granted := h.mayHaveEnded(seen, later.ended, later)
	return later.sent > seen.ended && !cancelled && !timedOut && !granted
}

// checkTicketsKept checks that an acknowledged ticket stays, with its place, until something ends it.
func (h *history) checkTicketsKept() error {
	for _, c := range h.calls {
		if c.Ticket && c.failed() && c.reply.Reason != protocol.ReasonSuperseded && !h.endedWhileOpen(c) {
			return broken("ticket lost", "%v should have made a new ticket", c)
		}
		seen := h.lastPending(c)
		if seen == nil || c.unsure() && !c.failed() {
			continue
		}
		cancelled, timedOut, granted := h.mayHaveEnded(seen, c.ended, c)
		explained := granted || h.supersededBy(c.job, span{seen.sent, c.ended}) // an unlock erases that outcome
		switch {
		case c.reply.State == protocol.StateCancelled:
			explained = cancelled || c.Ticket && granted
		case c.reply.State == protocol.StateTimeout:
			explained = timedOut
		case !c.failed():
			explained = !h.sameTicket(seen, c) || !h.sure(c) || c.reply.Queued.Duration() > seen.reply.Queued.Duration()+c.sent-seen.ended-2*h.queuedError(c.job, c.ended)
		}
		if !explained {
			return broken("ticket lost", "%v came after %v", c, seen)
		}
	}
	return nil
}

// endedWhileOpen reports whether a lock's own ticket or grant can have ended before the lock was answered.
func (h *history) endedWhileOpen(c *call) bool {
	s := span{c.sent - h.clockError(c), c.ended}
	if c.reply.State == protocol.StateTimeout {
		return s.to-s.from > c.Wait.Duration()
	}
	return slices.ContainsFunc(h.calls, func(e *call) bool {
		return (e.removes() || e.endsTickets()) && (e.job == c.job || e.job == nil) && e.open().overlaps(s)
	})
}

// lastPending returns the last answer that surely showed the ticket before a request for it was sent.
func (h *history) lastPending(c *call) (seen *call) {
	if !c.collects() {
		return nil
	}
	for _, earlier := range c.job.calls {
		if earlier.pending() && earlier.ended < c.sent && h.sure(earlier) && (seen == nil || earlier.sent > seen.sent) {
			seen = earlier
		}
	}
	return seen
}

// checkTicketsEnd checks that a ticket which was cancelled, or granted, is never pending or granted again.
func (h *history) checkTicketsEnd() error {
	for _, c := range h.calls {
		if h.lateCreate || !c.collects() || !h.sure(c) || !c.pending() && !c.succeeded() {
			continue
		}
		made := c.sent
		if c.succeeded() {
			made = h.grantOf(c).asked
		}
		lockedSince := func(at moment, notGranted uint64) bool {
			return slices.ContainsFunc(c.job.calls, func(l *call) bool {
				return l.Ticket && l.open().overlaps(span{at, c.ended}) && (notGranted == 0 || l.reply.Token != notGranted)
			})
		}
		for _, e := range h.enders(c.job) {
			if !e.unsure() && e.ended < made && !lockedSince(e.sent, 0) {
				return broken("cancelled ticket", "%v came after %v", c, e)
			}
		}
		for _, g := range h.grants {
			if g.job == c.job && g.told < c.sent && g.token != c.reply.Token && !lockedSince(g.asked, g.token) {
				return broken("ticket doubled", "%v came after %v", c, g)
			}
			if g.job == c.job && c.succeeded() && g.token != c.reply.Token && g.lease == c.reply.Lease {
				return broken("ticket lease", "%v has the lease of %v", c, g)
			}
		}
	}
	return nil
}

func (h *history) grantOf(c *call) *grant {
	return h.grants[slices.IndexFunc(h.grants, func(g *grant) bool { return g.token == c.reply.Token })]
}

// askedAfter returns the earliest moment at which a ticket's grant can have been made.
func (h *history) askedAfter(g *grant) moment {
	asked := never
	for _, c := range g.calls {
		asked = min(asked, c.sent)
		if !c.reply.Repeated {
			return c.sent
		}
	}
	var fenced moment // an acknowledged write that showed no grant keeps all earlier writes from landing
	for _, c := range g.job.calls {
		if (c.Ticket && c.pending() || c.collects() && c.failed()) && c.ended < asked && !h.lateCreate {
			fenced = max(fenced, c.sent)
		}
	}
	for _, c := range g.job.calls {
		if c.collects() && c.ended >= fenced && (c.unsure() || !h.healthy(c.open())) {
			asked = min(asked, c.sent)
		}
	}
	return asked
}

// arrived returns the earliest moment at which the request or the ticket behind a grant can have been queued.
func (g *grant) arrived() moment {
	first := slices.IndexFunc(g.job.calls, func(c *call) bool { return g.job.workflow == nil || c.pass == g.calls[0].pass })
	return g.job.calls[first].sent
}

// checkTicketOrder is promise 4 where a ticket is involved. Between two tickets it holds whatever the faults.
func (h *history) checkTicketOrder() error {
	for _, g := range h.grants {
		arrived, isTicket := g.arrived(), g.job.workflow != nil
		for _, c := range h.calls {
			if h.lateCreate || c.job == nil || c.job == g.job || c.ofSet != nil || c.Priority < g.job.terms.Priority && g.job.terms.Wait > 0 || (group{&c.job.terms, &g.job.terms}).fits() {
				continue
			}
			clocksAgree := h.healthy(span{c.job.calls[0].sent, g.told})
			var passed bool
			switch {
			case c.Ticket && c.pending() && (isTicket && c.ended < arrived || clocksAgree && c.ended+h.grown(orderWindow, 4) < arrived):
				passed = h.stoodThrough(c, span{arrived, g.told})
			case c.locks() && c.queues() && isTicket && clocksAgree && c.alone():
				passed = !h.supersededBy(c.job, span{c.sent, g.told}) && c.sent+h.grown(orderWindow, 8) < arrived && c.ended > g.told && c.conn.sidecar.leaving > g.told && (!c.succeeded() || c.reply.Token > g.token)
			}
			if passed {
				return broken("ticket order", "%v passed %v", g, c)
			}
		}
	}
	return nil
}

// stoodThrough reports whether the ticket of a pending answer was surely there all through s, and missed no turn.
func (h *history) stoodThrough(seen *call, s span) bool {
	last := seen
	for _, c := range seen.job.calls {
		if !c.collects() || c.sent <= last.ended || !h.sure(c) || !c.pending() && !c.succeeded() {
			continue
		}
		if !h.sameTicket(seen, c) || c.ended > s.from && c.ended-last.sent > seen.ClaimTime()-h.grown(50*ms, 4) {
			return false
		}
		last = c
		if c.sent > s.to {
			return true
		}
	}
	return false
}

// checkTicketAnswers checks the times of the answers, and that a workflow which relies on notices gets them.
func (h *history) checkTicketAnswers() error {
	for _, c := range h.calls {
		if c.Op == protocol.OpAwait && c.pending() && c.ended-c.sent < c.Patience()-c.Patience()/1000 {
			return broken("answer", "%v gave up early", c)
		}
		owners := map[string]bool{}
		for _, w := range c.reply.Waiters {
			if w.Ticket && owners[w.Owner] {
				return broken("ticket doubled", "%v lists %s twice", c, w.Owner)
			}
			owners[w.Owner] = w.Ticket
		}
		if err := h.checkAwaitWakes(c); err != nil {
			return err
		}
	}
	for _, f := range h.sleepers {
		if f.overslept != 0 && (f.terms.Key == h.key || f.terms.Keys != nil) && h.healthy(span{0, f.overslept}) && h.idleBefore(f.overslept) {
			return broken("notice", "%s had its turn, and slept until %s", f.terms.Owner, showTime(f.overslept))
		}
	}
	return nil
}

// idleBefore reports whether the key had no grant for so long that a turn which is found at a moment is not new.
func (h *history) idleBefore(at moment) bool {
	return !slices.ContainsFunc(h.world.calls, func(c *call) bool {
		return c.extends() && c.succeeded() && (c.Key == h.key || h.sets > 0) && c.ended < at && c.ended > at-lastResort/2
	})
}

// checkAwaitWakes checks that an open await is told promptly that its ticket was cancelled.
func (h *history) checkAwaitWakes(c *call) error {
	if c.Op != protocol.OpAwait || !h.healthy(c.open()) {
		return nil
	}
	for _, e := range h.enders(c.job) {
		relocked := slices.ContainsFunc(c.job.calls, func(l *call) bool { return l.Ticket && l.open().overlaps(span{e.sent, c.ended}) })
		if !e.unsure() && !relocked && !h.lateCreate && c.ended > max(e.ended, c.sent)+h.starvedAfter() {
			return broken("await", "%v stayed open after %v", c, e)
		}
	}
	return nil
}

// checkNoTicketsLeft checks that only outcomes are left in the end, and that they remove themselves.
func (h *history) checkNoTicketsLeft() error {
	for name, stored := range h.bucket.entries {
		if stored.expires > h.now+aDay.Duration()+protocol.OutcomeKept+time.Minute {
			return broken("empty", "%s stays until %s", name, showTime(stored.expires))
		}
	}
	if marked := h.bucket.marked(h.now+time.Minute, h.key); len(marked) > 0 {
		return broken("empty", "the key is still marked as having tickets")
	}
	return nil
}
