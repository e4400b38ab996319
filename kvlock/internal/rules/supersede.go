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
// A copy of the newest itself is not.
func (d *Draft) Overtaken(lease record.Lease, arrived clock.Interval) bool {
	return d.Newest.Lease != lease && d.Newest.Arrived > arrived.Late
}

// Supersede makes a request the newest. An ordinary one gives its lease; one for a ticket gives all its owner's
// leases, and the ticket's number.
func (d *Draft) Supersede(lease record.Lease, ticket uint64, arrived clock.Interval) {
	older := d.Newest
	if ticket == 0 && older.Lease == lease { // a repeat through another sidecar is not newer
		return
	}
	d.Newest = record.Newest{Lease: lease, Ticket: ticket, Arrived: max(arrived.Early, older.Arrived)}
	if older.Ticket != 0 && d.Tickets.Any() {
		d.sweepSoon(older.Ticket)
	}
}

// Superseded reports whether a newer request has replaced a ticket.
func (d *Draft) Superseded(t *record.Ticket) bool { return t.Supersede && t.Number != d.Newest.Ticket }

// RefuseSuperseded stores the outcome of a request for a ticket that was overtaken, so that a repeat gets it too.
// until is when the ticket would have run out.
func (d *Draft) RefuseSuperseded(owner string, until clock.Time) {
	d.setPart(record.EntryOf(owner), &record.Part{Entry: &record.TicketEntry{Until: until, Outcome: record.Superseded}})
	d.KeepSuperseded(until)
}

// KeepSuperseded keeps the record for as long as the outcome of a ticket that would have lasted until a time.
func (d *Draft) KeepSuperseded(until clock.Time) {
	d.SupersededUntil = max(d.SupersededUntil, max(until, d.Now.Late).Add(protocol.OutcomeKept))
}

// ForgetSuperseded erases an owner's outcome, so that its next lock is a new ticket.
func (d *Draft) ForgetSuperseded(owner string) { d.setPart(record.EntryOf(owner), &record.Part{}) }
