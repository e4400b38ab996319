package rules

// The record lists only the first tickets, so that a hand-over costs the same however many wait. The rest are
// in pages. This file moves tickets between the two.

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
)

const (
	// The front is refilled when fewer than minFront tickets wait in it, which keeps their positions exact.
	minFront, refilledFront, maxFront = 100, 112, 128
	// maxAbsentInFront lets a status show the tickets that have last missed their turns.
	maxAbsentInFront = 16

	// pagesAtOnce is how many pages are read ahead on a search through many.
	pagesAtOnce = 8
)

func pageOf(number uint64) uint64 { return number / record.PageSize }

// page returns false for a page that has to be read first.
func (d *Draft) page(page uint64) (tickets []record.Ticket, known bool) {
	if !d.Tickets.Backlog.Pages.Has(page) {
		return nil, true
	}
	part := d.part(record.PageOf(page))
	if part == nil {
		return nil, false
	}
	return part.Page, true
}

// readAhead asks for the next pages, from one on.
func (d *Draft) readAhead(page uint64) {
	for range pagesAtOnce {
		next, found := d.Tickets.Backlog.Pages.From(page)
		if !found {
			return
		}
		d.page(next)
		page = next + 1
	}
}

func (d *Draft) setPage(page uint64, tickets []record.Ticket) {
	name, b := record.PageOf(page), &d.Tickets.Backlog
	part := &record.Part{Page: tickets}
	if stored := d.Stored[name]; stored != nil {
		part.Unknown = stored.Unknown
	}
	d.setPart(name, part)
	if d.TicketsChanged = true; len(tickets) > 0 {
		b.Pages = b.Pages.With(page)
	} else if b.Pages = b.Pages.Without(page); len(b.Pages) == 0 || b.Count <= 0 {
		*b = record.Backlog{} // this also heals the count if a page was lost
	}
}

// putInPage lists a ticket in its page, which the caller has read.
func (d *Draft) putInPage(t *record.Ticket) {
	tickets, _ := d.page(pageOf(t.Number))
	b := &d.Tickets.Backlog
	b.Count, b.Timeout, b.Sweep.Timeout = b.Count+1, earlier(b.Timeout, t.Until), earlier(b.Sweep.Timeout, t.Until)
	if !t.Absent && (b.From == 0 || t.Number < b.From) {
		b.From, b.Since = t.Number, t.Since
	}
	d.setPage(pageOf(t.Number), record.InsertTicket(slices.Clone(tickets), *t))
}

func (d *Draft) takeFromPage(number uint64) {
	tickets, _ := d.page(pageOf(number))
	b := &d.Tickets.Backlog
	if b.Count--; number < d.Tickets.CancelledBelow {
		b.Cancelled--
	}
	d.setPage(pageOf(number), slices.DeleteFunc(slices.Clone(tickets), func(t record.Ticket) bool { return t.Number == number }))
}

// numbersFor returns how many numbers a ticket uses up. It is more than one only where the server's messages are
// so small that a page of such tickets would not fit in one.
func (d *Draft) numbersFor(t *record.Ticket) uint64 {
	if d.MaxBytes == 0 {
		return 1
	}
	return uint64(t.MaxBytes()*2*record.PageSize/d.MaxBytes + 1)
}

// behindBacklog reports whether a ticket in a page may be ahead of t.
func (d *Draft) behindBacklog(t *record.Ticket) bool {
	return d.Tickets.Backlog.From != 0 && t.Number >= d.Tickets.Backlog.From
}

// HasLeftPage reports whether the record shows that a ticket which was found waiting in a page is no longer there.
func (d *Draft) HasLeftPage(t *record.Ticket) bool { return !t.Absent && !d.behindBacklog(t) }

// backlogSince returns the earliest that a ticket which waits in a page can have arrived, and whether one may wait.
func (d *Draft) backlogSince() (since clock.Time, waiting bool) {
	b := &d.Tickets.Backlog
	if i, _ := record.FindTicket(d.Tickets.Front, b.From); i > 0 {
		since = d.Tickets.Front[i-1].Since + 1
	}
	return max(since, b.Since), b.From != 0
}

// frontLoad returns how many tickets wait ahead of the backlog, and the size of all that have not had a turn.
// hasBytesForHolder counts the others.
func (d *Draft) frontLoad() (waiting, bytes int) {
	for i := range d.Tickets.Front {
		t := &d.Tickets.Front[i]
		if t.Turn == 0 && !t.Absent {
			bytes += t.MaxBytes()
		}
		if d.waits(t) && !d.behindBacklog(t) {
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

func (d *Draft) newGoesToFront() bool {
	if d.Tickets.Backlog.From != 0 {
		return false
	}
	waiting, bytes := d.frontLoad()
	return waiting < refilledFront && bytes < d.maxFrontBytes()
}

// ReadyToAdd returns false if a part has to be read before a ticket can be added.
func (d *Draft) ReadyToAdd() bool {
	if d.newGoesToFront() {
		return true
	}
	_, known := d.page(pageOf(d.Tickets.Next))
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
			b.From, b.Since, d.TicketsChanged = 0, 0, true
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
				waiting, bytes, moved, b.Count, b.Since = waiting+1, bytes+t.MaxBytes(), true, b.Count-1, t.Since+1
				continue
			case t.Number < from:
				from, b.Since = t.Number, t.Since
			}
			rest = append(rest, t)
		}
		if b.From = from; from >= d.Tickets.Next {
			b.From, b.Since = 0, 0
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
		surplus := d.waits(&t) && (d.behindBacklog(&t) || waiting > maxFront)
		if t.Absent && d.outcome(&t) == "" {
			absent++
			surplus = absent > maxAbsentInFront
		}
		if !surplus {
			continue
		}
		if _, known := d.page(pageOf(t.Number)); known {
			d.unlist(&t)
			d.putInPage(&t)
			waiting, _ = d.frontLoad()
		} else if !t.Absent {
			waiting-- // it goes once its page has been read
		}
	}
}
