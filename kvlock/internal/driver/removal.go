package driver

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/protocol"
)

// removal is the grants that an unlock or forced unlock ends in one draft, and its answer if that draft lands.
type removal struct {
	tokens   []uint64
	lease    record.Lease // of the grant that an unlock ends
	reply    protocol.Reply
	expected uint64 // the revision that its write expected
}

func (r *removal) lastToken() uint64 { return r.tokens[len(r.tokens)-1] }

// removals is what one request has tried to remove in writes that were not acknowledged. If such a write
// landed, a second try could end the next holder's grant. So once a try may have landed, later tries touch only its grants.
type removals struct {
	mayHaveLanded *removal
	refused       []*removal // bounded by the time after which the request gives up
}

func (rs *removals) writeDone(tried *removal, outcome Outcome, expected uint64) {
	switch {
	case rs.mayHaveLanded != nil:
	case outcome == Unknown:
		rs.mayHaveLanded = tried
	case outcome == Refused:
		tried.expected = expected
		rs.refused = append(rs.refused, tried)
	}
}

// review looks whether a refused write has landed all the same, as one can while two servers lead. It assumes
// so if the record has an ending by the request with this id, or has forgotten too much to rule that out.
func (rs *removals) review(r *record.Record, id string) {
	for _, tried := range rs.refused {
		_, recorded := r.Ended.Of(tried.lastToken())
		gone := !slices.ContainsFunc(r.Holders, func(h record.Holder) bool { return slices.Contains(tried.tokens, h.Token) })
		forgotten := !recorded && gone && !r.Ended.CompleteSince(tried.expected)
		if tried.landedIn(r, id) && tried.fitsBetter(rs.mayHaveLanded, r, id) || rs.mayHaveLanded == nil && forgotten {
			rs.mayHaveLanded = tried
		}
	}
}

// fitsBetter picks between two tries of a force, which may have grants in common. The answer lists those of the try that landed.
func (r *removal) fitsBetter(other *removal, stored *record.Record, id string) bool {
	if other == nil {
		return true
	}
	own, others := r.endedIn(stored, id), other.endedIn(stored, id)
	return own > others || own == others && own == len(r.tokens)
}

func (r *removal) landedIn(stored *record.Record, id string) bool { return r.endedIn(stored, id) > 0 }

// endedIn counts the grants that the request with this id has ended. It looks at every entry, since a grant with a minimum hold can end twice.
func (r *removal) endedIn(stored *record.Record, id string) (n int) {
	for _, e := range stored.Ended {
		if e.By == id && slices.Contains(r.tokens, e.Token) {
			n++
		}
	}
	return n
}
