package driver

import (
	"maps"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// ticketState is what the driver knows of a request's ticket.
type ticketState struct {
	number    uint64        // of the ticket that a lock has made in a write that was sent, or that an await waits on
	lease     record.Lease  // of the grant that a write which was sent has made for it
	tried     bool          // it was served as a request about tickets, in a write that was sent
	changedAt clock.Instant // when the driver learnt that the ticket had changed
}

// awaits are the open awaits whose tickets were found waiting. A fold looks at one again only when its ticket
// has its turn or has changed, or when its time is up. So a hand-over costs the same however many are open.
type awaits struct {
	byTicket map[uint64][]*Request // no list is empty
	changes  uint64                // the record's Changes.Count that they have been checked against
}

func (as *awaits) add(r *Request, number uint64) {
	as.remove(r)
	if as.byTicket == nil {
		as.byTicket = map[uint64][]*Request{}
	}
	r.ticket.number, as.byTicket[number] = number, append(as.byTicket[number], r)
}

func (as *awaits) remove(r *Request) {
	if rest := slices.DeleteFunc(as.byTicket[r.ticket.number], func(other *Request) bool { return other == r }); len(rest) > 0 {
		as.byTicket[r.ticket.number] = rest
	} else {
		delete(as.byTicket, r.ticket.number)
	}
}

// changed returns the awaits whose tickets may have changed in a new record.
func (as *awaits) changed(r *record.Record) (changed []*Request) {
	numbers, complete := r.Tickets.Changes.Since(as.changes)
	if as.changes = r.Tickets.Changes.Count; !complete {
		numbers = slices.Sorted(maps.Keys(as.byTicket))
	}
	for _, number := range numbers {
		changed = append(changed, as.byTicket[number]...)
	}
	return changed
}

// lookFrom returns the instant after which an await's ticket must have been seen, for "pending" to be true.
func (r *Request) lookFrom(now clock.Instant) clock.Instant {
	if r.due <= now {
		return max(r.due, r.ticket.changedAt)
	}
	return max(r.arrived, r.ticket.changedAt)
}

// lookAgain has the next fold look up an open await's ticket.
func (d *Driver) lookAgain(r *Request) {
	r.ticket.changedAt = d.timer.now
	d.requests.wakeAt(r, d.timer.now)
}

// keepPending acts on a ticket that still waits: the request is told so, or stays open.
func (d *Driver) keepPending(v *verdict, p *plan, view func() *rules.Draft) {
	r, reply, ticket := v.request, v.reply, v.asking.ticket
	if r.Op == protocol.OpLock || r.due <= p.now {
		reply.Waited, reply.Holders = r.waited(d.timer.now), view().ShowHolders()
		reply.WaiterCount, reply.TicketCount = view().WaiterCount(), view().TicketCount()
		d.answer(r, reply)
		return
	}
	d.requests.start(r)
	d.awaits.add(r, ticket.Number)
	d.requests.wakeAt(r, min(r.due, d.node.Clock.When(d.timer.now, ticket.Until)))
	// Its page may be older than the record.
	if numbers, complete := p.record.Tickets.Changes.Since(v.asking.changes); !complete || slices.Contains(numbers, ticket.Number) {
		d.lookAgain(r)
	}
}
