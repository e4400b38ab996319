package sim

import (
	"slices"

	"github.com/natslock/natslock/protocol"
)

// checkLost checks that a lost event has a true reason, and comes promptly after a removal.
// That it comes before a lease runs out is part of exclusion.
func (h *history) checkLost() error {
	for _, g := range h.grants {
		for _, c := range g.calls {
			if c.lost != "" && !h.explains(c, g) {
				return broken("lost", "%v was told %q at %s, which is not what became of %v", c, c.lost, showTime(c.lostAt), g)
			}
			due := h.healthyFrom(max(g.goneBy, c.ended)) + h.prompt()
			ownUnlock := slices.ContainsFunc(c.conn.calls, func(u *call) bool { return u.Op == protocol.OpUnlock && u.mayRemove(g) })
			if g.goneBy != never && !ownUnlock && h.watchedUntil(c, g) > due {
				return broken("lost", "%v was not told that %v had been removed by %s", c, g, showTime(g.goneBy))
			}
		}
	}
	return nil
}

func (h *history) explains(c *call, g *grant) bool {
	removedBy := func(op protocol.Op) bool {
		return slices.ContainsFunc(h.calls, func(r *call) bool { return r.Op == op && r.sent <= c.lostAt && r.mayRemove(g) })
	}
	troubled := !h.healthy(span{c.sent, c.lostAt})
	switch c.lost {
	case protocol.ReasonForced:
		return removedBy(protocol.OpForceUnlock)
	case protocol.ReasonReleased:
		return removedBy(protocol.OpUnlock) || g.closedAt() <= c.lostAt
	case protocol.ReasonRebound:
		return slices.ContainsFunc(g.job.calls, func(b *call) bool { return b.conn != c.conn && b.sent <= c.lostAt && b.mayBind(g) })
	case protocol.ReasonExpired:
		lead := min(max(g.job.longestLease()/10, 20*ms), 1000*ms)
		return troubled || (!c.Bind || g.job.terms.MaxDuration > 0) && c.lostAt > c.promised()-lead-h.clockError(c)
	}
	lease := c.LeaseLength()
	if c.Op == protocol.OpRenew && c.TTL == 0 { // it keeps the length that the lease has
		lease = (c.reply.Waited + c.reply.Remaining).Duration()
	}
	return troubled || lease*2/3 < h.grown(0, 16) // a renewal that meets other writes takes many trips
}

// checkPrevious checks that a grant is told of the holder that it queued behind, and of work that may be half done.
func (h *history) checkPrevious() error {
	for i, g := range h.grants {
		c := g.calls[0]
		if !c.first() || !h.healthy(c.open()) {
			continue
		}
		if c.queues() && !c.Shared() && c.sawHolder && c.reply.Previous == nil {
			return broken("previous", "%v queued behind a holder, and was not told of it", c)
		}
		if i == 0 || c.reply.Previous == nil || c.reply.Previous.Ended != protocol.EndedReleased {
			continue
		}
		last := h.grants[i-1]
		failed := slices.ContainsFunc(h.calls, func(u *call) bool { return u.Failed != "" && u.succeeded() && u.reply.Token == last.token })
		if failed && c.reply.Previous.Failed == "" && c.reply.Previous.Owner == last.job.terms.Owner && !last.job.terms.Shared() && !h.anyUnannounced(last, c) {
			return broken("previous", "%v was not told that the work of %v had failed", c, last)
		}
		unlocked := slices.ContainsFunc(h.calls, func(u *call) bool { return u.Op == protocol.OpUnlock && u.mayRemove(last) })
		if !unlocked && !h.anyUnannounced(last, c) && !last.job.terms.Shared() && h.healthy(span{last.asked, c.ended}) {
			return broken("previous", "%v was told of a clean ending, but nobody unlocked %v", c, last)
		}
	}
	return nil
}

// anyUnannounced reports whether a grant that no client was told of may have come between a grant and a call's.
func (h *history) anyUnannounced(last *grant, c *call) bool {
	return slices.ContainsFunc(h.calls, func(u *call) bool {
		return (u.locks() || u.collects()) && u.unsure() && u.open().overlaps(span{last.asked, c.ended})
	})
}
