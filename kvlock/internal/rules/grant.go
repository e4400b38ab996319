package rules

import (
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

// Terms are all that a lock request says about its grant.
type Terms struct {
	Claim
	Lease                     Lease
	Sidecar                   string
	TTL, MaxDuration, MinHold time.Duration
	Binding, Stamp            string
}

// company is a set of claims, reduced to what decides whether they can all hold at once.
type company struct {
	size int
	room int // the smallest that any of them allows; 0 while there are none
}

func (c company) with(claim Claim) company {
	room := protocol.MaxHolders
	if !claim.Shared {
		room = 1
	} else if claim.Slots > 0 {
		room = claim.Slots
	}
	if c.size > 0 {
		room = min(room, c.room)
	}
	return company{size: c.size + 1, room: room}
}

func (c company) fits() bool { return c.size <= c.room }

func (d *Draft) withHolders(c company, counts func(*Holder) bool) company {
	for i := range d.Holders {
		if counts(&d.Holders[i]) {
			c = c.with(d.Holders[i].Claim)
		}
	}
	return c
}

func everyHolder(*Holder) bool { return true }

// Admits reports whether a claim fits beside the holders and every waiter that is ahead of it.
func (d *Draft) Admits(claim Claim, place Place) bool {
	return d.withHolders(d.ahead(place).with(claim), everyHolder).fits()
}

// AdmitsSoon reports whether nothing but the clock margin of an ended grant keeps a claim out.
func (d *Draft) AdmitsSoon(claim Claim, place Place) bool {
	return d.withHolders(d.ahead(place).with(claim), func(h *Holder) bool { return !d.fading(h) }).fits()
}

// Refusal says why a claim is kept out, and for a minimum hold until when.
func (d *Draft) Refusal(claim Claim) (protocol.Reason, clock.Time) {
	fitsAt := func(t clock.Time) bool {
		return d.withHolders(company{}.with(claim), func(h *Holder) bool { return h.Ended == "" || h.HoldUntil > t }).fits()
	}
	var until clock.Time
	for i := range d.Holders {
		if h := &d.Holders[i]; h.Ended != "" && (until == 0 || h.HoldUntil < until) && fitsAt(h.HoldUntil) {
			until = h.HoldUntil
		}
	}
	if until == 0 || fitsAt(d.Now.Early) {
		return protocol.ReasonHeld, 0
	}
	return protocol.ReasonMinHold, until
}

// Full reports whether the draft has used up the tokens of its write.
func (d *Draft) Full() bool { return d.grants == MaxGrantsPerWrite }

// Grant adds a holder. The caller has asked Admits and Full.
func (d *Draft) Grant(terms Terms) {
	d.Holders = append(d.Holders, d.holder(terms, d.Last.Previous))
	d.Holders[len(d.Holders)-1].Place = d.grants
	d.Last.Told = d.Last.Ended != ""
	d.grants++
}

// Confirm starts afresh a grant that still has its stamp, so that nobody has been told of it. It keeps the token.
func (d *Draft) Confirm(h *Holder, terms Terms) {
	token := h.Token
	*h = d.holder(terms, h.Previous)
	h.Token = token
}

func (d *Draft) holder(terms Terms, previous protocol.Previous) Holder {
	now := d.Now.Late
	h := Holder{
		Claim: terms.Claim, Lease: terms.Lease, Sidecar: terms.Sidecar, TTL: protocol.MillisOf(terms.TTL),
		GrantedAt: now, EndsAt: now.Add(terms.TTL), Previous: previous, Binding: terms.Binding, Stamp: terms.Stamp,
	}
	if terms.MaxDuration > 0 {
		h.HardEnd = now.Add(terms.MaxDuration)
	}
	if terms.MinHold > 0 {
		h.HoldUntil = now.Add(terms.MinHold)
	}
	return h
}

// Repeat answers a lease that holds the key already. From here on the grant is never given back.
func (d *Draft) Repeat(h *Holder, terms Terms) {
	h.Stamp = ""
	if terms.Binding != "" { // the first automatic renewal may be overdue
		terms.TTL = 0
		d.Renew(h, terms)
	}
}

// Differs names the field in which a repeated request departs from the first, if any.
func (c Claim) Differs(repeat Claim) string {
	switch {
	case c.Owner != repeat.Owner:
		return "owner"
	case c.Shared != repeat.Shared:
		return "mode"
	case c.Slots != repeat.Slots:
		return "slots"
	}
	return ""
}

// GiveBack undoes a grant that nobody was told of, minimum hold and all, and reports whether there was one.
func (d *Draft) GiveBack(stamp string) bool {
	i := slices.IndexFunc(d.Holders, func(h Holder) bool { return h.Stamp == stamp })
	if i < 0 {
		return false
	}
	if h := &d.Holders[i]; h.Previous.Ended != "" && h.Previous.Ended != protocol.EndedReleased {
		d.noteLast(h.Previous)
	} else {
		d.noteLast(protocol.Previous{Owner: h.Owner, Ended: protocol.EndedReleased})
	}
	d.Holders = slices.Delete(d.Holders, i, i+1)
	return true
}
