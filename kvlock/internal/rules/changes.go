package rules

import (
	"cmp"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

// Changes returns the watch events that lead from one record of a key to a later one: the endings, then the grants.
func Changes(before, after *Record) (events []protocol.Reply) {
	for i := range before.Holders {
		if h := &before.Holders[i]; h.Ended == "" && after.Holding(h.Token) == nil {
			ended, _ := after.EndOf(h.Token) // a grant that was given back leaves no entry
			how := cmp.Or(ended.How, after.Last.Ended, protocol.EndedForced)
			events = append(events, protocol.Reply{Event: protocol.EventEnded, Owner: h.Owner, Token: h.Token, Ended: how})
		}
	}
	for i := range after.Holders {
		if h := &after.Holders[i]; h.Ended == "" && before.Holding(h.Token) == nil {
			events = append(events, protocol.Reply{Event: protocol.EventGranted, Owner: h.Owner, Token: h.Token})
		}
	}
	return events
}

// Before returns the holders that a key had before the write of a revision, as far as that write's record tells.
func Before(record *Record, revision uint64) *Record {
	var before Record
	for _, e := range record.Ended {
		// An expiry is written late, and whoever followed the key has been told of it when it came.
		if e.Revision == revision && e.How != protocol.EndedExpired {
			before.Holders = append(before.Holders, Holder{Token: e.Token})
		}
	}
	if len(before.Holders) == 1 && record.Ended[len(record.Ended)-1].How == record.Last.Ended {
		before.Holders[0].Owner = record.Last.Owner
	}
	for _, h := range record.Holders {
		if h.grantedIn() < revision {
			before.Holders = append(before.Holders, h)
		}
	}
	return &before
}

// WithoutToldExpiries returns the record less the grants that a watch has seen run out, given what it was last told and
// up to which revision. A writer for which they had not yet run out still lists them. One that was renewed stays.
func (r *Record) WithoutToldExpiries(told *Record, revision uint64, now clock.Interval) *Record {
	rest := *r
	rest.Holders = slices.DeleteFunc(slices.Clone(r.Holders), func(h Holder) bool {
		return h.grantedIn() <= revision && told.Holding(h.Token) == nil && h.ranOut(now)
	})
	return &rest
}

// FirstEnd returns when the first of the leases runs out, if there is one.
func (r *Record) FirstEnd() (at clock.Time, found bool) {
	for i := range r.Holders {
		if h := &r.Holders[i]; h.Ended == "" && (!found || h.EndsAt < at) {
			at, found = h.EndsAt, true
		}
	}
	return at, found
}
