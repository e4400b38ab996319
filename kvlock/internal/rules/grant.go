package rules

import (
	"time"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/protocol"
)

// Terms are all that a request says about its grant.
type Terms struct {
	record.Requester
	Lease                     record.Lease
	Sidecar                   string
	TTL, MaxDuration, MinHold time.Duration
	Binding, CreatedBy        string
	Queued                    time.Duration // how long it has waited
}

// Full reports whether the draft has used up the tokens of its write.
func (d *Draft) Full() bool { return d.grants == record.MaxGrantsPerWrite }

// Grant adds a holder and returns it. The caller has asked Admits and Full.
func (d *Draft) Grant(terms Terms) *record.Holder {
	return d.grant(terms, d.memberFor(terms.Requester))
}

func (d *Draft) grant(terms Terms, member string) *record.Holder {
	h := d.newHolder(terms, member, d.previousFor(member))
	h.Index, h.Previous.Failed = d.grants, d.storedFailure(h.Previous.Failed)
	d.Holders = append(d.Holders, h)
	t := transitionOf(record.Granted, &h, h.GrantedAt)
	t.Token, t.Queued = uint64(h.Index), terms.Queued
	d.Transitions = append(d.Transitions, t)
	d.grants++
	return &d.Holders[len(d.Holders)-1]
}

// Restart starts a grant's times afresh, and keeps its token. It is for a grant that no client knows of yet.
func (d *Draft) Restart(h *record.Holder, terms Terms) {
	token := h.Token
	*h = d.newHolder(terms, h.Member, h.Previous)
	h.Token = token
}

func (d *Draft) newHolder(terms Terms, member string, previous record.Previous) record.Holder {
	now := d.Now.Late
	h := record.Holder{
		Requester: terms.Requester, Lease: terms.Lease, Sidecar: terms.Sidecar, TTL: record.MillisOf(terms.TTL),
		GrantedAt: now, EndsAt: now.Add(terms.TTL), Previous: previous, Binding: terms.Binding, CreatedBy: terms.CreatedBy,
	}
	h.Member, h.PoolDigest, h.Pool = member, h.PoolID(), ""
	if terms.MaxDuration > 0 {
		h.HardEnd = now.Add(terms.MaxDuration)
	}
	if terms.MinHold > 0 {
		h.HoldUntil = now.Add(terms.MinHold)
	}
	return h
}

// Repeat serves a lock request whose lease holds the key already. It changes the grant only to bind it.
func (d *Draft) Repeat(h *record.Holder, terms Terms) {
	if terms.Binding != "" { // it renews too, as the sidecar's first automatic renewal might come too late
		terms.TTL, terms.Note = 0, ""
		d.Renew(h, terms)
	}
}

// Renew extends a lease from now, by terms.TTL or else by its last TTL. It never shortens a lease, and never
// takes it past its hard end. A note replaces the holder's, unless the record is too full for a longer one.
func (d *Draft) Renew(h *record.Holder, terms Terms) {
	if h.RenewedAt = d.Now.Late; terms.Note != "" && (record.TextBytes(terms.Note) <= record.TextBytes(h.Note) || d.hasBytesForText()) {
		h.Note = terms.Note
	}
	if ttl := record.MillisOf(terms.TTL); ttl > 0 {
		if ttl < h.TTL {
			h.OldTTL = max(h.OldTTL, h.TTL)
		}
		h.TTL = ttl
	}
	if terms.Binding != "" {
		h.Binding, h.Sidecar, h.PID = terms.Binding, terms.Sidecar, terms.PID
	}
	if h.Binding != "" {
		h.TTL = max(h.TTL, record.MillisOf(protocol.MinBoundTTL))
	}
	h.EndsAt = max(h.EndsAt, d.Now.Late.Add(h.TTL.Duration()))
	if h.HardEnd != 0 {
		h.EndsAt = min(h.EndsAt, h.HardEnd)
	}
}

// Renewable reports whether a renewal can still move the holder's end.
func Renewable(h *record.Holder) bool { return h.HardEnd == 0 || h.EndsAt < h.HardEnd }

// Remaining returns how long the lease surely lasts. It is never more than was asked for, even if a
// sidecar with a vaguer idea of the time has stored a later end.
func (d *Draft) Remaining(h *record.Holder) time.Duration {
	return min(h.EndsAt.Sub(d.Now.Late), max(h.TTL, h.OldTTL).Duration())
}
