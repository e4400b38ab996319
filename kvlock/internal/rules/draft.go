package rules

import (
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

// strayWriteLifetime is the longest that a write is taken to be on its way.
const strayWriteLifetime = 10 * time.Minute

// Draft is the next record in the making, at one moment. Nothing in it counts until its write is acknowledged.
type Draft struct {
	Record
	Now     clock.Interval
	Endings []Ending // the grants that ended in this draft
	grants  int
}

// Ending is how a grant ended, and after how long.
type Ending struct {
	How  protocol.Ending
	Held time.Duration
}

// At returns a copy of the record as it stands at now, with the leases that have run out ended.
func (r *Record) At(now clock.Interval) *Draft {
	d := &Draft{Record: *r, Now: now}
	d.Holders, d.Queues = slices.Clone(r.Holders), slices.Clone(r.Queues)
	d.Ended, d.Cancelled = slices.Clip(r.Ended), slices.Clip(r.Cancelled) // entries are only added
	for i := range d.Holders {
		if h := &d.Holders[i]; h.ranOut(now) {
			d.end(h, protocol.EndedExpired, h.EndsAt, "")
		}
	}
	if freed := d.sweep(); freed != 0 {
		d.noteTurn(freed)
	}
	return d
}

// Finish returns the record to write.
func (d *Draft) Finish() *Record {
	d.noteTurn(d.Now.Late)
	record := d.Record
	return &record
}

// NextChange returns when time alone next changes the holders.
func (d *Draft) NextChange() (at clock.Time, found bool) {
	for i := range d.Holders {
		next := d.Holders[i].freeAt()
		if d.Holders[i].Ended == "" {
			next = d.Holders[i].EndsAt
		}
		if !found || next < at {
			at, found = next, true
		}
	}
	return at, found
}

// KeepOutStrayWrite keeps the record until a write that expected none can no longer land.
func (d *Draft) KeepOutStrayWrite() {
	d.KeepUntil = max(d.KeepUntil, d.Now.Late.Add(strayWriteLifetime))
}

// end marks a holder as ended. It stays listed until sweep finds that it keeps nobody out,
// and keeps its stamp, so that a minimum hold that nobody was told of can still be given back.
func (d *Draft) end(h *Holder, how protocol.Ending, at clock.Time, by string) {
	if h.Ended == "" {
		d.Endings = append(d.Endings, Ending{How: how, Held: max(at.Sub(h.GrantedAt), 0)})
	}
	h.Ended, h.Binding = how, ""
	d.Ended = d.Ended.with(Ended{Lease: h.Lease, Token: h.Token, How: how, At: at, By: by})
	d.noteLast(protocol.Previous{Owner: h.Owner, Ended: how})
}

func (d *Draft) noteLast(ending protocol.Previous) {
	untold := d.Last.Ended != "" && d.Last.Ended != protocol.EndedReleased && !d.Last.Told
	if !untold || ending.Ended != protocol.EndedReleased {
		d.Last = Last{Previous: ending}
	}
}

// sweep removes the holders that keep nobody out any more, and returns when the last of them stopped.
func (d *Draft) sweep() (freed clock.Time) {
	d.Holders = slices.DeleteFunc(d.Holders, func(h Holder) bool {
		gone := h.Ended != "" && h.freeAt() <= d.Now.Early
		if gone {
			freed = max(freed, h.freeAt())
		}
		return gone
	})
	return freed
}

// fading reports whether nothing but the clock margin keeps a holder listed. Nobody is shown such a one.
func (d *Draft) fading(h *Holder) bool { return h.Ended != "" && h.takenUntil() <= d.Now.Early }
