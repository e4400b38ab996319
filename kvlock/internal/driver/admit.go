package driver

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// admit picks the requests that the next fold serves. It answers those that need no fold: a status, a lock
// that contradicts its own lease or finds the bucket full, and a wait that has been cancelled.
func (d *Driver) admit() input {
	in := d.admitDue()
	var earlier order
	cancels, tickets := 0, d.snapshot.record.Tickets.Any() && !d.node.NoBatches
	for i, r := range d.requests.inbox {
		k := r.kind(tickets)
		tickets = tickets || k == kindTicket
		if lease := r.cancels(); lease != "" && (r.Op == protocol.OpCancel || d.snapshot.record.ByLease(lease) == nil) {
			cancels++
		}
		switch {
		case !earlier.allows(r, k), r.cancels() != "" && cancels > record.MaxEndings: // the record has no room for more
			k, in.backlog = everyKind, true
		case k == kindStatus:
			in.needsRead = !d.answerStatus(r) || in.needsRead
		case k == kindChange:
			in.changes = append(in.changes, r)
		case k == kindTicket && r.asksForTicket() && d.node.NoBatches:
			d.answer(r, r.failure(protocol.CodeUnavailable, "", noBatches))
		case k == kindTicket:
			if len(in.tickets) < maxTicketRequests {
				in.tickets = append(in.tickets, r)
			}
		case d.node.BucketFull && !r.started && (r.contender == nil || !r.contender.grant.mayExist()):
			d.answer(r, r.failure(protocol.CodeOverloaded, "", bucketFull))
		default:
			if field := d.contenders.join(r, d.node, d.timer.now); field != "" {
				d.answer(r, r.differs(field))
			}
			in.locks = append(in.locks, r)
		}
		if !r.answered && i < len(d.requests.inbox)-1 {
			earlier.note(r, k)
		}
	}
	d.cancelAsRecorded(in.locks)
	for _, r := range slices.Concat(in.changes, in.tickets) {
		d.cancelEarlier(r.cancels(), r)
		r.removals.review(d.snapshot.record, r.id)
	}
	in.backlog = in.backlog || len(d.requests.inbox) >= maxUnlisted
	in.now, in.node, in.contenders, in.attachments, in.cleanup = d.timer.now, d.node, &d.contenders, d.attachments, d.cleanup
	in.record, in.asOf, in.mayBeStale = d.snapshot.record, d.snapshot.asOf, d.mayBeStale()
	in.key, in.awaits, in.parts, in.lastNotified = d.Key, &d.awaits, &d.parts, d.duty.notified
	return in
}

func (d *Driver) admitDue() (in input) {
	for _, r := range d.requests.due {
		if r.Op == protocol.OpLock {
			in.locks = append(in.locks, r)
		} else if len(in.dueAwaits) < maxTicketRequests {
			in.dueAwaits = append(in.dueAwaits, r)
		}
	}
	return in
}

// answerStatus reports whether the snapshot was fresh enough to answer from.
func (d *Driver) answerStatus(r *Request) bool {
	if !d.freshSince(r.arrived) {
		return false
	}
	status := d.view().Status(d.Key)
	d.answer(r, protocol.Reply{
		Result: protocol.ResultSuccess, Holders: status.Holders, Waiters: status.Waiters, WaiterCount: status.WaiterCount, TicketCount: status.TicketCount,
	})
	return true
}

// view returns the key as it stands, with this sidecar's waiters as they are now.
func (d *Driver) view() *rules.Draft {
	view := d.node.draft(d.snapshot.record, d.timer.now)
	view.SetQueue(d.contenders.stored(d.node, nil))
	return view
}
