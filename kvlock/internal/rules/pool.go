package rules

import (
	"strings"

	"github.com/natslock/natslock/kvlock/internal/record"
)

// freeMember returns the first name of a pool that no holder has, and that is kept for no ticket. It returns "" if there is none.
func (d *Draft) freeMember(pool string, counts func(*record.Holder) bool) string {
	taken := make(map[string]bool, len(d.Holders))
	for i := range d.Holders {
		if h := &d.Holders[i]; counts(h) {
			taken[h.Member] = true
		}
	}
	for t := range d.Turns() {
		taken[t.Member] = true
	}
	for name := range strings.SplitSeq(pool, ",") {
		if !taken[name] {
			return name
		}
	}
	return ""
}

// memberFor returns the member that a requester gets if it is granted now, or "" if it has no pool.
func (d *Draft) memberFor(r record.Requester) string {
	if r.Pool == "" {
		return ""
	}
	return d.freeMember(r.Pool, everyHolder)
}

// previousFor returns the ending that the next grant is told of, and notes that it was.
func (d *Draft) previousFor(member string) record.Previous {
	if member != "" && len(d.Members) > 0 {
		previous := d.Members.Of(member)
		d.Last.Told = d.Last.Told || previous.Owner == d.Last.Owner && previous.Ended == d.Last.Ended
		return previous
	}
	d.Last.Told = d.Last.Ended != ""
	return d.Last.Previous
}

// setMemberEnd stores a holder's ending for the next holder of its member. An exclusive holder had every member.
func (d *Draft) setMemberEnd(h *record.Holder, ending record.Previous) {
	switch {
	case !h.Shared:
		d.Members = nil
	case h.Member == "":
	case len(d.Members) == 0 && d.Last.Ended != "": // so far every member was told of Last
		d.Members = record.MemberEnds{{Previous: d.Last.Previous}}
		fallthrough
	default:
		d.Members = d.Members.With(record.MemberEnd{Member: h.Member, Previous: ending})
	}
}
