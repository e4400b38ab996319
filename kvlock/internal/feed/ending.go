// Package feed tells what has happened to the grants of a key. It reads the transitions that writers store
// in the record's log. Where the log has a gap, or a sidecar of the first release has written none, it works
// out what it can from the rest of the record. It has no clock, goroutine or I/O, and does not know who listens.
package feed

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

// Ending returns the transition that ended a grant which the record no longer has as a live holder.
// Its How is "" if the record does not tell.
func Ending(r *record.Record, token uint64) rules.Transition {
	if t, found := logged(r, record.Ended, token); found {
		return t
	}
	end, found := r.Ended.Of(token)
	switch {
	case found:
	case r.Deleted:
		end.How = record.Forced
	case forcedMoreThanListed(r) && token < r.Ended[0].Token:
		end = r.Ended[0]
	}
	return rules.Transition{Event: record.Ended, Token: token, How: end.How, By: end.By}
}

// When returns the time of a transition as far as the record still has it, and else 0.
func When(r *record.Record, t rules.Transition) clock.Time {
	if end, found := r.Ended.Of(t.Token); found && t.Event == record.Ended {
		return end.At
	}
	switch i := slices.IndexFunc(r.Holders, func(h record.Holder) bool { return h.Token == t.Token }); {
	case i >= 0 && t.Event == record.Granted:
		return r.Holders[i].GrantedAt
	case i >= 0 && t.How == record.Expired:
		return r.Holders[i].EndsAt
	}
	return 0
}

// forcedMoreThanListed reports whether one forced unlock that is not in the log has filled the list of
// endings. It ended its grants in the order of their tokens, so the lower ones were pushed off the list.
func forcedMoreThanListed(r *record.Record) bool {
	if len(r.Ended) < record.MaxEndings {
		return false
	}
	first, last := r.Ended[0], r.Ended[len(r.Ended)-1]
	_, isLogged := logged(r, record.Ended, last.Token)
	return first.How == record.Forced && first.By == last.By && !isLogged
}

// logged finds a transition of one grant in the log.
func logged(r *record.Record, event record.Event, token uint64) (rules.Transition, bool) {
	for n := range r.Log.Entries {
		e := &r.Log.Entries[n]
		if i := slices.IndexFunc(e.Grants, func(g record.Grant) bool { return g.Token == token }); i >= 0 && e.Event == event {
			return transitionOf(e, e.Grants[i]), true
		}
	}
	return rules.Transition{}, false
}

func transitionOf(e *record.Entry, g record.Grant) rules.Transition {
	return rules.Transition{Event: e.Event, Token: g.Token, Owner: g.Owner, How: e.How, By: e.By}
}
