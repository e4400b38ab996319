package rules

// The record lists only the first tickets, so that a hand-over costs the same however many wait. The rest are
// in pages. This file moves tickets between the two.

import "github.com/natslock/natslock/kvlock/internal/record"

const (
	// The front is refilled when fewer than minFront tickets wait in it, which keeps their positions exact.
	minFront, refilledFront, maxFront = 100, 112, 128
	maxUntrimmedFront                 = 192
	// maxAbsentInFront lets a status show the tickets that have last missed their turns.
	maxAbsentInFront = 16
)

// behindBacklog reports whether a ticket in a page may be ahead of the one with a number.
func (d *Draft) behindBacklog(number uint64) bool {
	return d.Tickets.Backlog.From != 0 && number >= d.Tickets.Backlog.From
}

// HasLeftPage reports whether the record shows that a ticket which was found waiting in a page is no longer there.
func (d *Draft) HasLeftPage(t *record.Ticket) bool { return !t.Absent && !d.behindBacklog(t.Number) }

// backlogRank returns the lowest rank that a ticket which waits in a page can have, and whether one may wait.
func (d *Draft) backlogRank() (rank record.Rank, waiting bool) {
	b := &d.Tickets.Backlog
	rank = b.Rank
	if i, _ := record.FindTicket(d.Tickets.Front, b.From); i > 0 {
		rank = max(rank, d.Tickets.Front[i-1].Rank()+1)
	}
	return rank, b.From != 0
}

// frontLoad returns how many tickets wait ahead of the backlog, and the size of all that have not had a turn.
// hasBytesForHolder counts the others.
func (d *Draft) frontLoad() (waiting, bytes int) {
	for i := range d.Tickets.Front {
		t := &d.Tickets.Front[i]
		if t.Turn == 0 && !t.Absent {
			bytes += t.MaxBytes()
		}
		if d.waits(t) && !d.behindBacklog(t.Number) {
			waiting++
		}
	}
	return waiting, bytes
}

func (d *Draft) maxFrontBytes() int {
	if d.MaxBytes == 0 {
		return maxFront * maxHolderBytes
	}
	return d.MaxBytes / 10
}

// lastWaiting returns the last ticket that waits in the front, ahead of the backlog, or nil.
func (d *Draft) lastWaiting() *record.Ticket {
	for i := len(d.Tickets.Front) - 1; i >= 0; i-- {
		if t := &d.Tickets.Front[i]; d.waits(t) && !d.behindBacklog(t.Number) {
			return t
		}
	}
	return nil
}

// goesToFront reports whether a new ticket is listed in the front. One that passes others there by its priority always is.
func (d *Draft) goesToFront(number uint64) bool {
	if d.behindBacklog(number) {
		return false
	}
	waiting, bytes := d.frontLoad()
	last := d.lastWaiting()
	return waiting < refilledFront && bytes < d.maxFrontBytes() || last != nil && number < last.Number
}

// ReadyToAdd makes room in the front for a ticket of a priority, if it goes there. It returns false if a page has to be read first.
func (d *Draft) ReadyToAdd(priority int) bool {
	number := d.Tickets.NextNumber(priority, d.Now.Late)
	if !d.goesToFront(number) {
		_, known := d.page(pageOf(number))
		return known
	}
	for last := d.lastWaiting(); last != nil && number < last.Number; last = d.lastWaiting() {
		if waiting, bytes := d.frontLoad(); waiting < maxUntrimmedFront && bytes < d.maxFrontBytes() {
			break
		}
		if d.PartsFull() || !d.moveToPage(*last) {
			return false
		}
	}
	if !d.goesToFront(number) { // all that it would have passed have left the front
		return d.ReadyToAdd(priority)
	}
	return true
}

// moveToPage moves a ticket out of the front. It returns false if its page has to be read first.
func (d *Draft) moveToPage(t record.Ticket) bool {
	_, known := d.page(pageOf(t.Number))
	if known {
		d.unlist(&t)
		d.putInPage(&t)
	}
	return known
}

// Refill moves the next tickets from their pages to the front, and reports whether it moved any.
func (d *Draft) Refill() (moved bool) {
	b := &d.Tickets.Backlog
	waiting, bytes := d.frontLoad()
	if b.From == 0 || waiting >= minFront {
		return false
	}
	hasRoom := func() bool { return waiting < refilledFront && bytes < d.maxFrontBytes() }
	for b.From != 0 && hasRoom() && !d.PartsFull() {
		page, found := b.Pages.From(pageOf(b.From))
		if !found {
			b.From, b.Rank, d.TicketsChanged = 0, 0, true
			break
		}
		tickets, known := d.page(page)
		if !known {
			if waiting == 0 { // the queue stands still, and many pages may have nobody who waits
				d.readAhead(page)
			}
			break
		}
		var rest []record.Ticket
		from := (page + 1) * record.PageSize
		for _, t := range tickets {
			switch {
			case !d.waits(&t):
			case hasRoom():
				d.Tickets.Front = record.InsertTicket(d.Tickets.Front, t)
				waiting, bytes, moved, b.Count, b.Rank = waiting+1, bytes+t.MaxBytes(), true, b.Count-1, t.Rank()+1
				continue
			case t.Number < from:
				from, b.Rank = t.Number, t.Rank()
			}
			rest = append(rest, t)
		}
		b.From = from
		if _, more := b.Pages.From(pageOf(from)); !more {
			b.From, b.Rank = 0, 0
		}
		d.setPage(page, rest)
	}
	return moved
}

// TrimFront moves to their pages the tickets that the front has no room for: the oldest absent ones, and the last that wait.
func (d *Draft) TrimFront() {
	waiting, _ := d.frontLoad()
	absent := 0
	for i := len(d.Tickets.Front) - 1; i >= 0 && !d.PartsFull(); i-- {
		t := d.Tickets.Front[i]
		surplus := d.waits(&t) && (d.behindBacklog(t.Number) || waiting > maxFront)
		if t.Absent && d.outcome(&t) == "" {
			absent++
			surplus = absent > maxAbsentInFront
		}
		if !surplus {
			continue
		}
		if d.moveToPage(t) {
			waiting, _ = d.frontLoad()
		} else if !t.Absent {
			waiting-- // it goes once its page has been read
		}
	}
}
