package rules

// The tickets that the record has no room for are in pages. This file reads and changes those, and keeps the
// record's summary of them true.

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/record"
)

// pagesAtOnce is how many pages are read ahead on a search through many.
const pagesAtOnce = 8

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
		b.From, b.Rank = t.Number, t.Rank()
	}
	d.setPage(pageOf(t.Number), record.InsertTicket(slices.Clone(tickets), *t))
}

func (d *Draft) takeFromPage(t *record.Ticket) {
	number := t.Number
	tickets, _ := d.page(pageOf(number))
	b := &d.Tickets.Backlog
	if b.Count--; t.Since <= d.Tickets.CancelledUpTo {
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
