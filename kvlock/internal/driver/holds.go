package driver

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// hold is a grant that the sidecar looks after for a connection: it renews it, reports its loss, or both.
type hold struct {
	driver  *Driver
	session *Session
	token   uint64

	bound bool
	send  func(protocol.Reply) // of the request that asked for events, if one did
	id    json.RawMessage

	validUntil clock.Instant
	ttl        time.Duration
	renewable  bool
	unlocks    []string // the stamps of the connection's own unlocks that have been written; ending by one is no loss
	lost       bool     // it stays until its end only so that a close still unlocks it
}

func (h *hold) renews() bool { return h.bound && h.renewable && !h.lost }

func (d *Driver) holdOf(s *Session, token uint64) *hold {
	if i := slices.IndexFunc(d.holds, func(h *hold) bool { return h.session == s && h.token == token }); i >= 0 {
		return d.holds[i]
	}
	return nil
}

// keep starts to look after a grant, if the request that has just been answered asks for that.
func (d *Driver) keep(r *Request, token uint64, validUntil clock.Instant) {
	if !r.session.connected || !r.Bind && !r.Events || d.stopped != "" {
		return
	}
	h := d.holdOf(r.session, token)
	if h == nil {
		h = &hold{driver: d, session: r.session, token: token}
		d.holds = append(d.holds, h)
		r.session.holds[h] = struct{}{}
	}
	h.bound, h.validUntil, h.lost = h.bound || r.Bind, validUntil, false
	if r.Events {
		h.send, h.id = r.send, r.ID
	}
	d.check(h)
}

func (d *Driver) dropHold(h *hold) {
	d.holds = slices.DeleteFunc(d.holds, func(other *hold) bool { return other == h })
	delete(h.session.holds, h)
}

// checkHolds compares the holds with a new base.
func (d *Driver) checkHolds() {
	for _, h := range slices.Clone(d.holds) {
		d.check(h)
	}
}

func (d *Driver) check(h *hold) {
	switch holder := d.base.record.Holding(h.token); {
	case holder == nil:
		if reason, lost := d.whyGone(h); lost {
			d.lose(h, reason)
		}
		d.dropHold(h)
	case h.bound && holder.Binding != h.session.id:
		d.lose(h, protocol.ReasonRebound)
		d.dropHold(h)
	default:
		h.validUntil = max(h.validUntil, d.now.Add(holder.EndsAt.Sub(d.node.Clock.At(d.now).Late)))
		h.ttl, h.renewable = holder.TTL.Duration(), holder.Renewable()
	}
}

// whyGone says how a grant has ended, and whether that is a loss.
func (d *Driver) whyGone(h *hold) (reason protocol.Reason, lost bool) {
	ended, recorded := d.base.record.EndOf(h.token)
	switch {
	case ended.How == protocol.EndedExpired || !recorded && h.validUntil <= d.now:
		return protocol.ReasonExpired, true
	case ended.How == protocol.EndedForced || d.base.deleted:
		return protocol.ReasonForced, true
	case !recorded: // the store was not heard until the record had forgotten how
		return protocol.ReasonUnreachable, len(h.unlocks) == 0
	}
	return protocol.ReasonReleased, !slices.Contains(h.unlocks, ended.By)
}

func (d *Driver) lose(h *hold, reason protocol.Reason) {
	if h.send != nil {
		event := protocol.Reply{ID: h.id, Event: protocol.EventLost, Key: d.Key, Token: h.token, Reason: reason}
		d.out.Messages = append(d.out.Messages, Message{Send: h.send, Reply: event})
	}
	h.lost, h.send = true, nil
}

// tendHolds reports the leases that are about to run out. It does not wait for a write that is in flight.
func (d *Driver) tendHolds() {
	for i := len(d.holds) - 1; i >= 0; i-- {
		h := d.holds[i]
		if !d.reached(h.validUntil.Add(-min(max(h.ttl/10, minLostLead), maxLostLead))) {
			continue
		}
		if h.renews() {
			d.lose(h, protocol.ReasonUnreachable)
		} else {
			d.lose(h, protocol.ReasonExpired)
		}
		if d.reached(h.validUntil) {
			d.dropHold(h)
		}
	}
}

// foldRenewals renews the bound locks of which a third has gone by.
func (d *Driver) foldRenewals(p *plan) {
	for _, h := range d.holds {
		if !h.renews() || d.node.rolledBack || !d.reached(h.validUntil.Add(-h.ttl*2/3)) {
			continue
		}
		if holder := p.draft.Holding(h.token); holder != nil && holder.Binding == h.session.id {
			p.draft.Renew(holder, rules.Terms{})
			p.write = true
		}
	}
}
