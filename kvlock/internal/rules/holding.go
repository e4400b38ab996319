package rules

import (
	"slices"
	"time"

	"github.com/natslock/natslock/protocol"
)

// Selector picks holders. Every field that is set must match.
type Selector struct {
	Lease  Lease
	Owner  string
	Token  uint64
	Tokens []uint64 // what a removal matched in a write whose outcome is unknown; it may touch no other
}

func (s Selector) matches(h *Holder) bool {
	return (s.Lease == "" || s.Lease == h.Lease) && (s.Owner == "" || s.Owner == h.Owner) &&
		(s.Token == 0 || s.Token == h.Token) && (s.Tokens == nil || slices.Contains(s.Tokens, h.Token))
}

// Match returns the holders that an unlock or renew selects. It acts only if there is exactly one.
func (d *Draft) Match(s Selector) []*Holder {
	return d.filter(func(h *Holder) bool { return h.Ended == "" && s.matches(h) })
}

// MatchForce is Match for a forced unlock, which also ends a minimum hold.
func (d *Draft) MatchForce(s Selector) []*Holder {
	return d.filter(func(h *Holder) bool { return !d.fading(h) && s.matches(h) })
}

func (d *Draft) filter(wanted func(*Holder) bool) (found []*Holder) {
	for i := range d.Holders {
		if wanted(&d.Holders[i]) {
			found = append(found, &d.Holders[i])
		}
	}
	return found
}

// HowEnded says how the lease or token that s names has ended, if it did so lately.
func (d *Draft) HowEnded(s Selector) protocol.Ending {
	if s.Lease == "" && s.Token == 0 || s.Token == 0 && d.Live(s.Lease) != nil {
		return ""
	}
	for _, e := range slices.Backward(d.Ended) {
		if (s.Lease == "" || s.Lease == e.Lease) && (s.Token == 0 || s.Token == e.Token) && d.Now.Early.Sub(e.At) <= endedShownFor {
			return e.How
		}
	}
	return ""
}

// Unlock ends a grant for the request with the stamp by.
func (d *Draft) Unlock(h *Holder, by string) {
	d.end(h, protocol.EndedReleased, d.Now.Early, by)
	d.sweep()
}

// Cancel notes an unlock that found no grant, for a sidecar where that lease may be waiting.
func (d *Draft) Cancel(lease Lease, by string) {
	d.Cancelled = d.Cancelled.with(Ended{Lease: lease, At: d.Now.Early, By: by})
}

// Force ends grants and their minimum holds for the request with the stamp by.
func (d *Draft) Force(holders []*Holder, by string) {
	for _, h := range holders {
		h.HoldUntil = 0
		d.end(h, protocol.EndedForced, d.Now.Early, by)
	}
	d.sweep()
}

// Disconnect ends the grants that are bound to a connection that has closed.
func (d *Draft) Disconnect(binding string) {
	for _, h := range d.filter(func(h *Holder) bool { return h.Binding == binding }) {
		d.end(h, protocol.EndedDisconnected, d.Now.Early, "")
	}
	d.sweep()
}

// Renew extends a lease from now, by terms.TTL or as last time. It never shortens one, and never passes the hard end.
func (d *Draft) Renew(h *Holder, terms Terms) {
	if ttl := protocol.MillisOf(terms.TTL); ttl > 0 {
		if ttl < h.TTL {
			h.OldTTL = max(h.OldTTL, h.TTL)
		}
		h.TTL = ttl
	}
	h.Stamp = ""
	h.bind(terms)
	h.EndsAt = max(h.EndsAt, d.Now.Late.Add(h.TTL.Duration()))
	if h.HardEnd != 0 {
		h.EndsAt = min(h.EndsAt, h.HardEnd)
	}
}

// Renewable reports whether a renewal can still move the holder's end.
func (h *Holder) Renewable() bool { return h.HardEnd == 0 || h.EndsAt < h.HardEnd }

// Left returns how long the lease surely lasts. It is never more than was asked for, although
// a sidecar that knew the time less well has set a later end.
func (d *Draft) Left(h *Holder) time.Duration {
	return min(h.EndsAt.Sub(d.Now.Late), max(h.TTL, h.OldTTL).Duration())
}

func (h *Holder) bind(terms Terms) {
	if terms.Binding != "" {
		h.Binding, h.Sidecar, h.PID = terms.Binding, terms.Sidecar, terms.PID
	}
	if h.Binding != "" {
		h.TTL = max(h.TTL, protocol.MillisOf(protocol.MinBoundTTL))
	}
}
