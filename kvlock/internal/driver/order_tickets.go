package driver

import "github.com/natslock/natslock/protocol"

// ticketRequests are the requests about tickets that one fold serves. Each sort has a limit of its own, so a
// flood of locks holds up no unlock. The requests of one owner keep their order, as they never share a fold
// unless they are alike. A cancel of all shares one with no new request.
type ticketRequests struct {
	ends, awaits, locks []*Request // each in order of arrival

	newAwaits int
	earlier   map[string]protocol.Op // by owner: the op that may join its earlier requests, or "" for none
	closed    bool                   // a cancel of all is among the earlier requests
}

// admit adds a new request, or returns false if it must wait for a later fold.
func (ts *ticketRequests) admit(r *Request) bool {
	op, seen := ts.earlier[r.Owner]
	switch {
	case ts.closed, seen && op != r.Op, r.All && len(ts.earlier) > 0:
	case r.Ticket && len(ts.locks) < maxTicketRequests:
		ts.locks = append(ts.locks, r)
		ts.note(r, r.Op)
		return true
	case r.Op == protocol.OpAwait && ts.newAwaits < maxTicketRequests:
		ts.awaits, ts.newAwaits = append(ts.awaits, r), ts.newAwaits+1
		ts.note(r, r.Op)
		return true
	case r.endsTickets() && len(ts.ends) < maxTicketRequests:
		ts.ends = append(ts.ends, r)
		ts.note(r, "")
		return true
	}
	ts.holdBack(r)
	return false
}

// holdBack makes the later requests of an owner wait for one that this fold does not serve.
func (ts *ticketRequests) holdBack(r *Request) {
	if r.asksForTicket() || r.endsTickets() {
		ts.note(r, "")
	}
}

func (ts *ticketRequests) note(r *Request, mayJoin protocol.Op) {
	if ts.earlier == nil {
		ts.earlier = map[string]protocol.Op{}
	}
	ts.earlier[r.Owner], ts.closed = mayJoin, ts.closed || r.All
}
