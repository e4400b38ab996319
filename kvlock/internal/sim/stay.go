package sim

import (
	"slices"

	"github.com/natslock/natslock/protocol"
)

// stay is a time in which a lease may have kept others out. Outside every stay, the key was surely free.
type stay struct {
	span
	job *job
}

func (h *history) findStays() {
	for _, g := range h.grants {
		h.stays = append(h.stays, stay{span{g.told, max(min(h.leaseOverBy(g), g.goneBy), h.holdOverBy(g))}, g.job})
	}
	for _, c := range h.calls {
		if c.extends() && c.unsure() {
			h.stays = append(h.stays, stay{h.untold(c), c.job})
		}
	}
}

// leaseOverBy returns when a grant that nobody removed had surely run out or been disconnected.
func (h *history) leaseOverBy(g *grant) (over moment) {
	for _, c := range g.calls {
		over = max(over, c.ended+c.reply.Remaining.Duration()+h.blur(c))
	}
	var binders []*call
	for _, c := range g.job.calls {
		if c.mayBind(g) {
			binders = append(binders, c)
			over = max(over, min(c.conn.ended, h.now)+g.job.longestLease()+h.grown(2100*ms, 0))
		}
	}
	if len(binders) == 1 && binders[0].reply.Token == g.token {
		c := binders[0].conn
		if unlocked := h.calmFrom(c.ended) + h.prompt(); c.closed && c.sidecar.leaving > unlocked {
			over = min(over, unlocked)
		}
	}
	return over
}

func (h *history) holdOverBy(g *grant) moment {
	hold := g.job.terms.MinHold.Duration()
	if hold == 0 {
		return 0
	}
	over := g.told + hold + h.blur(g.calls[0])
	if !g.calls[0].first() {
		over += h.grown(2100*ms, 0)
	}
	for _, c := range h.calls {
		if c.Op == protocol.OpForceUnlock && c.succeeded() && c.mayRemove(g) {
			over = min(over, c.ended)
		}
	}
	return over
}

// untold returns when a grant or renewal that nobody was told of may have been in the store.
// A sidecar that lives gives a first grant back once the store answers.
func (h *history) untold(c *call) span {
	s := span{c.sent, c.ended + max(c.job.longestLease(), c.job.terms.MinHold.Duration()) + h.blur(c)}
	if h.calm(c.open()) {
		s.from = max(c.sent, c.ended-h.prompt())
	}
	if givenBack := h.calmFrom(c.ended) + h.prompt(); c.alone() && c.conn.sidecar.leaving > givenBack {
		s.to = min(s.to, givenBack)
	}
	return s
}

// alone reports whether no other request has locked or renewed the call's lease.
func (c *call) alone() bool {
	return !slices.ContainsFunc(c.job.calls, func(other *call) bool { return other != c && other.extends() })
}

// staying returns the leases that may have kept others out at some time in s.
func (h *history) staying(s span) (holders group) {
	for _, stay := range h.stays {
		if stay.overlaps(s) {
			holders = append(holders, &stay.job.terms)
		}
	}
	return holders
}

// deadQueues returns how many sidecars may have left waiters behind that still stand in line at a moment.
// They delay a key once: an exclusive grant to a later request shows that they have gone.
func (h *history) deadQueues(s span) int {
	var dead []*sidecar
	for _, c := range h.locks {
		sidecar := c.conn.sidecar
		if !c.queues() || sidecar.died > s.to || slices.Contains(dead, sidecar) || h.calmFrom(c.ended)+h.prompt() < sidecar.died {
			continue
		}
		passed := func(g *grant) bool {
			return !g.job.terms.Shared() && g.asked > sidecar.died+h.prompt() && g.told < s.from
		}
		if !h.calm(span{c.sent, sidecar.died}) || !slices.ContainsFunc(h.grants, passed) {
			dead = append(dead, sidecar)
		}
	}
	return len(dead)
}
