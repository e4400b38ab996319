package driver

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// foldTicketEnd serves an unlock or a cancel that may find a ticket. If an earlier write of the request has
// landed, the owner may have taken a new ticket or grant since, and a retry must leave that alone.
func (p *plan) foldTicketEnd(r *Request) {
	if r.All {
		p.cancelAll(r)
		return
	}
	found, known := p.draft.LookUp(r.Owner)
	if !known || p.draft.PartsFull() {
		return
	}
	endedGrant, same := r.removals.mayHaveLanded != nil, found.Number == r.ticket.number
	landed := found.EndedBy == r.id || p.hasCancelBy(r)
	switch {
	case endedGrant && (landed || !same): // removal.go keeps the retry to that grant
		p.foldChange(r)
		p.noteEnded(landed, 0)
	case landed:
		p.answerEnded(r)
		p.noteEnded(r.ticket.number != 0, 0)
	case r.ticket.unsure && !same:
		p.reply(r, r.failure(protocol.CodeUnavailable, "",
			"the store's answer was lost; the ticket that this request found has ended, by this request or otherwise"))
	case found.Ticket == nil:
		if found.Outcome == record.Superseded && r.Op == protocol.OpUnlock {
			p.draft.ForgetSuperseded(r.Owner)
		}
		p.foldChange(r)
	case r.Op == protocol.OpUnlock:
		p.draft.RemoveTicket(found.Ticket, r.id)
		if endedGrant || len(p.draft.Match(rules.Selector{Owner: r.Owner})) == 1 {
			p.foldChange(r)
		} else {
			p.answerEnded(r)
		}
		p.noteEnded(true, found.Number)
	case p.draft.CancelTicket(found.Ticket, r.id):
		p.foldChange(r)
		p.noteEnded(true, found.Number)
	default:
		return
	}
	p.draft.Confirm(found)
	p.write = true
}

func (p *plan) hasCancelBy(r *Request) bool {
	return slices.ContainsFunc(p.record.Cancelled, func(e record.End) bool { return e.By == r.id })
}

// answerEnded answers a request that has ended no grant. Its holders are the owner's grants, which it has left alone.
func (p *plan) answerEnded(r *Request) {
	reply := protocol.Reply{Result: protocol.ResultSuccess, State: protocol.StateFinished}
	if left := p.draft.Match(rules.Selector{Owner: r.Owner}); len(left) > 0 || r.Op == protocol.OpCancel {
		reply.Holders = p.draft.Show(left)
	}
	if r.Op == protocol.OpUnlock {
		reply.Owner = r.Owner
	}
	p.reply(r, reply)
}

// noteEnded adds to the last verdict whether its request has ended a wait, and which ticket this draft ends for it.
func (p *plan) noteEnded(ended bool, ticket uint64) {
	v := &p.verdicts[len(p.verdicts)-1]
	v.endedWait, v.ticket = ended, ticket
}

func (p *plan) cancelAll(r *Request) {
	if p.write = true; p.hasCancelBy(r) { // whoever waits now came after it
		p.answerEnded(r)
		return
	}
	ended := p.draft.WaiterCount() > 0
	p.draft.CancelTickets()
	p.foldChange(r)
	p.noteEnded(ended, 0)
}
