package sim

import (
	"slices"
	"time"

	"github.com/natslock/natslock/protocol"
)

// deploy has a newer request ask a holder to finish, when the other clients have most likely gone.
func (w *world) deploy() {
	older, newer, c := w.plainJob(w.keys[0]), w.plainJob(w.keys[0]), w.anyConn(true)
	if c == nil {
		return
	}
	older.terms.Preempt, older.terms.TTL, newer.terms.Preempt = true, 3000, true
	request := older.terms
	request.Events = true
	w.send(c, older, request, func(*call) { w.later(w.upTo(time.Second), newer.lock) })
}

// That a preempted holder never overlaps the next is part of exclusion, as being asked shortens no grant.

// preemption is some client's being told that a waiter asks a grant to finish.
type preemption struct {
	at    moment
	token uint64
	by    string
}

// preemptions returns those of a call's events, its answer and the holders that it shows.
func (c *call) preemptions() []preemption {
	all := append(slices.Clone(c.preempted), preemption{c.ended, c.reply.Token, c.reply.PreemptedBy})
	for _, h := range c.reply.Holders {
		all = append(all, preemption{c.ended, h.Token, h.PreemptedBy})
	}
	return slices.DeleteFunc(all, func(p preemption) bool { return p.by == "" })
}

// checkOnlyAskedIfAllowed checks that both sides have preempt, and that the waiter is another's, no older and of no lower priority.
func (h *history) checkOnlyAskedIfAllowed() error {
	for _, c := range h.calls {
		for _, p := range c.preemptions() {
			i := slices.IndexFunc(h.grants, func(g *grant) bool { return g.token == p.token })
			if i < 0 { // no client was told of that grant
				continue
			}
			holder := h.grants[i].job
			mayAsk := func(w *call) bool {
				newer := w.ended+h.clockError(w)+h.clockError(holder.calls[0]) > holder.calls[0].sent
				if h.healthy(w.open()) && !w.pipelined() {
					newer = w.sent+h.clockError(w)+h.clockError(holder.calls[0]) > holder.calls[0].sent
				}
				return w.Preempt && w.Owner == p.by && w.job != holder && w.sent <= p.at && w.Priority >= holder.terms.Priority && newer
			}
			if !holder.terms.Preempt || !slices.ContainsFunc(h.calls, mayAsk) {
				return broken("preempt", "%v heard at %s that %s asks %v to finish", c, showTime(p.at), p.by, h.grants[i])
			}
			h.totals["preempted: "+string(c.Op)]++
		}
	}
	return nil
}

// checkAsked checks that an exclusive holder hears promptly of a waiter that may ask it, and that has the queue to itself.
func (h *history) checkAsked() error {
	for _, g := range h.grants {
		for _, w := range h.locks {
			if !g.job.terms.Preempt || g.job.terms.Shared() || !w.Preempt || w.job == g.job || w.Priority < g.job.terms.Priority || w.sent < g.told {
				continue
			}
			window := span{w.sent - h.prompt(), w.sent + h.prompt()}
			competes := func(c *call) bool {
				leftBehind := c.queues() && c.ended >= c.conn.sidecar.died // it keeps its place until its turn comes
				return c != w && c.Op == protocol.OpLock && c.job != g.job && c.sent <= window.to && (c.Ticket || leftBehind || c.ended >= window.from)
			}
			if w.ended <= window.to || !h.healthy(span{g.job.calls[0].sent, window.to}) || slices.ContainsFunc(h.calls, competes) {
				continue
			}
			for _, c := range g.calls {
				if c.ended > w.sent || min(h.watchedUntil(c, g), g.validUntil) <= window.to {
					continue
				}
				h.totals["preempted: had to be"]++
				if !slices.ContainsFunc(c.conn.calls, func(told *call) bool { return told.heardOf(g, window.to) }) {
					return broken("preempt", "%v was not told of %v", c, w)
				}
			}
		}
	}
	return nil
}

func (c *call) heardOf(g *grant, by moment) bool {
	return slices.ContainsFunc(c.preempted, func(p preemption) bool { return p.token == g.token && p.at <= by })
}
