package rules

import (
	"cmp"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
)

// Cause is the request that ends a grant.
type Cause struct {
	ID     string
	Failed string // why the work failed

	Origin, ForceNote string // set if the grant is somebody else's
}

// Unlock ends a grant. Its minimum hold stays.
func (d *Draft) Unlock(h *record.Holder, by Cause) {
	d.end(h, record.Released, d.Now.Early, by)
	d.removeEnded()
}

// UnlockUnused ends a grant under which no work was done. Its minimum hold goes too, and if it was told
// of an unclean ending in previous, so is the next holder.
func (d *Draft) UnlockUnused(h *record.Holder, by Cause) {
	h.HoldUntil = 0
	members := d.Members
	if d.end(h, record.Released, d.Now.Early, by); by.Failed == "" {
		d.passOnWarning(h, members)
	}
	d.removeEnded()
}

// DropUnusedHold ends the minimum hold and the grace of an unused grant that expired or was disconnected before its unlock
// came. An owner alone could name an earlier grant that was used, so s needs a lease or a token.
func (d *Draft) DropUnusedHold(s Selector) {
	for _, h := range d.filter(s.matches) {
		if (s.Lease != "" || s.Token != 0) && (h.Ended == record.Expired || h.Ended == record.Disconnected) {
			h.HoldUntil, h.GraceUntil = 0, 0
		}
	}
	d.removeEnded()
}

// Force ends grants, and their minimum holds and graces.
func (d *Draft) Force(holders []*record.Holder, by Cause) {
	for _, h := range holders {
		h.HoldUntil, h.GraceUntil = 0, 0
		d.end(h, record.Forced, d.Now.Early, by)
	}
	d.removeEnded()
}

// Disconnect ends the grants that are bound to a connection that has closed.
func (d *Draft) Disconnect(binding string) {
	for _, h := range d.filter(func(h *record.Holder) bool { return h.Binding == binding }) {
		d.end(h, record.Disconnected, d.Now.Early, Cause{})
	}
	d.removeEnded()
}

// Revoke removes a grant that no client knows of, minimum hold and all.
func (d *Draft) Revoke(h *record.Holder) {
	if h.Ended == "" {
		t := transitionOf(record.Ended, h, d.Now.Early)
		t.How, t.Revoked = record.Released, true
		d.Transitions = append(d.Transitions, t)
	}
	members := d.Members
	d.setLast(h, record.Previous{Owner: h.Owner, Ended: record.Released})
	d.passOnWarning(h, members)
	token := h.Token
	d.Holders = slices.DeleteFunc(d.Holders, func(other record.Holder) bool { return other.Token == token })
}

// Cancel tells the other sidecars to end the waits of a lease, of all the leases of an owner, or of everybody.
func (d *Draft) Cancel(lease record.Lease, by string) {
	d.Cancelled = d.Cancelled.With(record.End{Lease: lease, At: d.Now.Early, By: by})
}

// end marks a holder as ended. It stays listed until removeEnded finds that it keeps nobody out.
func (d *Draft) end(h *record.Holder, how record.Ending, at clock.Time, by Cause) {
	if h.Ended == "" {
		t := transitionOf(record.Ended, h, at)
		t.How, t.By, t.Failed, t.Origin, t.ForceNote = how, by.ID, by.Failed, by.Origin, by.ForceNote
		d.Transitions, h.Failed = append(d.Transitions, t), d.storedFailure(by.Failed)
	}
	h.Ended, h.Binding, h.Ticket = how, "", record.Collected{}
	switch {
	case h.Grace == 0:
	case how == record.Expired:
		h.GraceUntil = h.EndsAt.Add(h.Grace.Duration())
	case how == record.Disconnected:
		h.GraceUntil = d.Now.Late.Add(h.Grace.Duration())
	default:
		h.Grace = 0
	}
	h.Priority, h.Supersede = 0, false // so that a minimum hold alone does not keep the key in format 2
	d.Ended = d.Ended.With(record.End{Lease: h.Lease, Token: h.Token, How: how, At: at, By: by.ID})
	d.setLast(h, record.Previous{Owner: h.Owner, Ended: how, Failed: cmp.Or(by.Failed, h.Failed)})
}

// isWarning reports whether an ending tells the next holder that work may be half done.
func isWarning(p record.Previous) bool {
	return p.Failed != "" || p.Ended != "" && p.Ended != record.Released
}

// setLast stores an ending for the next grant. A clean one does not replace a warning that nobody has had yet.
func (d *Draft) setLast(h *record.Holder, ending record.Previous) {
	d.setMemberEnd(h, ending)
	if isWarning(ending) || d.Last.Told || !isWarning(d.Last.Previous) {
		d.Last = record.Last{Previous: ending}
	}
}

// passOnWarning is for a grant that was not used. members is how the pool's members had ended before it.
func (d *Draft) passOnWarning(unused *record.Holder, members record.MemberEnds) {
	if isWarning(unused.Previous) {
		d.setLast(unused, unused.Previous)
	}
	if !unused.Shared {
		d.Members = members
	}
}
