package rules

// A ticket that runs out, is superseded, or is cancelled with all the others, stops counting at once. This file removes it
// afterwards, stores its outcome and has its notice sent.

import (
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
)

// sweepEvery is the least time between the starts of two passes through a key's pages.
const sweepEvery = 20 * time.Second

// SweepFront removes the tickets in the front that have ended.
func (d *Draft) SweepFront() {
	for i := len(d.Tickets.Front) - 1; i >= 0 && !d.PartsFull(); i-- {
		if how := d.outcome(&d.Tickets.Front[i]); how != "" {
			d.endTicket(new(d.Tickets.Front[i]), how, "", d.Now.Early)
		}
	}
}

// sweepTicket removes one ticket that has ended, if it is still listed. If that takes a read, a sweep will.
func (d *Draft) sweepTicket(number uint64) {
	list, known := d.Tickets.Front, true
	if _, inFront := record.FindTicket(list, number); !inFront {
		list, known = d.page(pageOf(number))
	}
	if i, listed := record.FindTicket(list, number); listed {
		known = !d.PartsFull() && d.endTicket(new(list[i]), d.outcome(&list[i]), "", d.Now.Early)
	} else if known && d.Tickets.Backlog.Pages.Has(pageOf(number)) {
		d.setPage(pageOf(number), list) // so that the write fails if the page was out of date
	}
	if b := &d.Tickets.Backlog; !known && b.Count > 0 {
		b.Timeout, b.Sweep.Timeout = d.Now.Early, d.Now.Early
	}
}

// NextSweep returns when SweepPages next has work, or 0 for never.
func (d *Draft) NextSweep() clock.Time {
	switch b := &d.Tickets.Backlog; {
	case b.Count == 0:
		return 0
	case b.Sweep.Page != 0:
		return b.Sweep.Began
	default:
		return max(b.Timeout, b.Sweep.Began.Add(sweepEvery))
	}
}

// SweepPages removes the ended tickets from the next few pages, if a pass is due or under way.
func (d *Draft) SweepPages() {
	b := &d.Tickets.Backlog
	if next := d.NextSweep(); next == 0 || next > d.Now.Early && b.Sweep.Page == 0 {
		return
	}
	if b.Sweep.Page == 0 {
		b.Sweep = record.Sweep{Began: d.Now.Early, Page: 1, Timeout: d.Tickets.Until}
	}
	d.readAhead(b.Sweep.Page)
	stalled := false // a part has to be read first; the later pages are then only looked at, to ask for theirs too
	for n, page := 0, b.Sweep.Page; n < pagesAtOnce && b.Count > 0 && !d.PartsFull(); n, page = n+1, page+1 {
		var found bool
		if page, found = b.Pages.From(page); !found {
			if !stalled {
				b.Timeout, b.Sweep, d.TicketsChanged = b.Sweep.Timeout, record.Sweep{Began: b.Sweep.Began}, true
			}
			return
		}
		if stalled = !d.readyToSweep(page) || stalled; !stalled {
			b.Sweep.Page = page + 1
			d.sweepPage(page)
		}
	}
}

func (d *Draft) readyToSweep(page uint64) bool {
	tickets, ready := d.page(page)
	for i := range tickets {
		if t := &tickets[i]; t.Notify && d.outcome(t) != "" {
			_, known := d.Target(t)
			ready = ready && known
		}
	}
	return ready
}

func (d *Draft) sweepPage(page uint64) {
	tickets, _ := d.page(page)
	d.setPage(page, tickets) // even if nothing has ended, so that the write fails if the page was out of date
	for _, t := range slices.Backward(tickets) {
		if how := d.outcome(&t); how != "" {
			d.endTicket(&t, how, "", d.Now.Early)
		} else {
			d.Tickets.Backlog.Sweep.Timeout = min(d.Tickets.Backlog.Sweep.Timeout, t.Until)
		}
	}
}
