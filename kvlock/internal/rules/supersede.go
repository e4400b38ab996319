package rules

// Latest wins. The record names the newest request that has supersede. A request puts its name there before it is
// told anything, and is granted only while its name is still there. So once a newer one has been told that it
// waits, no older one can be granted.

import (
	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/protocol"
)

// Overtaken reports whether a request with supersede that has yet to be written is surely older than the newest.
func (d *Draft) Overtaken(arrived clock.Interval) bool { return d.Newest.Arrived > arrived.Late }

// Supersede makes a request the newest, by its lease or its ticket's number.
func (d *Draft) Supersede(lease record.Lease, ticket uint64, arrived clock.Interval) {
	older := d.Newest.Ticket
	d.Newest = record.Newest{Lease: lease, Ticket: ticket, Arrived: max(arrived.Early, d.Newest.Arrived)}
	if older != 0 && d.Tickets.Any() {
		d.Tickets.Changes.Add(older)
		d.sweepTicket(older)
	}
}

// Superseded reports whether a newer request has replaced a ticket.
func (d *Draft) Superseded(t *record.Ticket) bool { return t.Supersede && t.Number != d.Newest.Ticket }

// RefuseSuperseded stores the outcome of a request for a ticket that was overtaken, so that a repeat gets it too.
func (d *Draft) RefuseSuperseded(owner string) {
	d.setPart(record.EntryOf(owner), &record.Part{Entry: &record.TicketEntry{Until: d.Now.Early, Outcome: record.Superseded}})
	d.keepSuperseded()
}

func (d *Draft) keepSuperseded() { d.SupersededUntil = d.Now.Late.Add(protocol.OutcomeKept) }

// ForgetSuperseded erases an owner's outcome, so that its next lock is a new ticket.
func (d *Draft) ForgetSuperseded(owner string) { d.setPart(record.EntryOf(owner), &record.Part{}) }

// HasQueue reports whether the record has a sidecar's queue.
func (d *Draft) HasQueue(id string) bool {
	for i := range d.Queues {
		if d.Queues[i].ID == id {
			return true
		}
	}
	return false
}
