package sim

import (
	"slices"
	"time"

	"github.com/natslock/natslock/protocol"
)

// occupancy is a time in which a lease may have kept others out. Outside all of them, the key was surely free.
type occupancy struct {
	span
	job *job
}

func (h *history) findOccupancies() {
	for _, g := range h.grants {
		h.occupancies = append(h.occupancies, occupancy{span{g.told, max(min(h.leaseOverBy(g), g.goneBy), h.holdOverBy(g))}, g.job})
	}
	for _, c := range h.calls {
		if c.extends() && c.unsure() {
			h.occupancies = append(h.occupancies, occupancy{h.unannounced(c), c.job})
		}
	}
}

// leaseOverBy returns when a grant that nobody removed had surely run out or been disconnected.
func (h *history) leaseOverBy(g *grant) (over moment) {
	for _, c := range g.calls {
		over = max(over, c.ended+c.reply.Remaining.Duration()+h.clockError(c))
	}
	var binders []*call
	for _, c := range g.job.calls {
		if c.mayBind(g) {
			binders = append(binders, c)
			over = max(over, h.noticedEnd(c.conn)+g.job.longestLease()+h.grown(2100*ms, 0))
		}
	}
	if len(binders) == 1 && binders[0].reply.Token == g.token && !h.mayHaveLetGo(binders[0], g) {
		c := binders[0].conn
		if unlocked := h.healthyFrom(c.ended) + h.prompt(); c.closed && c.sidecar.leaving > unlocked {
			over = min(over, unlocked)
		}
	}
	return over
}

// noticedEnd returns when a sidecar stopped renewing for a connection. One that was paused may renew once more first.
func (h *history) noticedEnd(c *conn) moment {
	at := min(c.ended, h.now)
	for _, paused := range h.pauses(c.sidecar) {
		if paused.overlaps(span{at, at}) {
			at = paused.to
		}
	}
	return at
}

// mayHaveLetGo reports whether a sidecar may have taken a bound grant as ended, because it was cut off, although
// the client renewed it. Closing the connection then unlocks nothing.
func (h *history) mayHaveLetGo(binder *call, g *grant) bool {
	return slices.ContainsFunc(g.calls, func(c *call) bool {
		return c != binder && c.Op == protocol.OpRenew && !h.healthy(span{binder.ended, binder.conn.ended})
	})
}

func (h *history) holdOverBy(g *grant) moment {
	hold := g.job.terms.MinHold.Duration()
	if hold == 0 {
		return 0
	}
	over := g.told + hold + h.clockError(g.calls[0])
	if !g.calls[0].first() {
		over += h.grown(2100*ms, 0)
	}
	for _, c := range h.calls {
		if (c.Op == protocol.OpForceUnlock || c.Unused) && c.succeeded() && c.mayRemove(g) {
			over = min(over, c.ended)
		}
	}
	return over
}

// unannounced returns when a grant or renewal that nobody was told of may have been in the store.
// A sidecar that lives gives a first grant back once the store answers.
func (h *history) unannounced(c *call) span {
	s := span{c.sent, c.ended + max(c.job.longestLease(), c.job.terms.MinHold.Duration()) + h.clockError(c)}
	if h.healthy(c.open()) {
		s.from = max(c.sent, c.ended-h.prompt())
	}
	if givenBack := h.healthyFrom(c.ended) + h.prompt(); c.alone() && c.conn.sidecar.leaving > givenBack {
		s.to = min(s.to, givenBack)
	}
	return s
}

// alone reports whether no other request has locked or renewed the call's lease.
func (c *call) alone() bool {
	return !slices.ContainsFunc(c.job.calls, func(other *call) bool { return other != c && other.extends() })
}

// occupants returns the leases that may have kept others out at some time in s.
func (h *history) occupants(s span) (holders group) {
	for _, o := range h.occupancies {
		if o.overlaps(s) {
			holders = append(holders, &o.job.terms)
		}
	}
	return holders
}

// deadQueues returns the sidecars that may have left waiters behind that still stand in line at a moment.
// They delay a key once: an exclusive grant to a later request shows that they have gone.
func (h *history) deadQueues(s span) (dead []*sidecar) {
	for _, c := range h.locks {
		sidecar := c.conn.sidecar
		if !c.queues() || sidecar.died > s.to || slices.Contains(dead, sidecar) || h.healthyFrom(c.ended)+h.prompt() < sidecar.died {
			continue
		}
		passed := func(g *grant) bool {
			return !g.job.terms.Shared() && g.asked > sidecar.died+h.prompt() && g.told < s.from
		}
		if !h.healthy(span{c.sent, sidecar.died}) || !slices.ContainsFunc(h.grants, passed) {
			dead = append(dead, sidecar)
		}
	}
	return dead
}

// stall returns how long dead sidecars may delay a key from a moment on. Those that are dead by then are
// found out together.
func (h *history) stall(dead []*sidecar, from moment) time.Duration {
	var earlier, later time.Duration
	for _, s := range dead {
		if s.died < from {
			earlier = min(earlier+deadStall, h.grown(manyDeadStall, 4)-h.prompt())
		} else {
			later += deadStall
		}
	}
	return earlier + later
}
