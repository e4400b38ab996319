package rules

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/protocol"
)

// Status returns the key as others see it.
func (d *Draft) Status(key string) protocol.Status {
	return protocol.Status{
		Key: key, Holders: d.ShowHolders(), Waiters: d.showWaiters(), WaiterCount: d.WaiterCount(), TicketCount: d.TicketCount(), Version: d.HoldersVersion(),
	}
}

// HoldersVersion returns a digest of who holds the key, which a renewal does not change.
func (d *Draft) HoldersVersion() string {
	holders := []byte("holders")
	for _, h := range d.MatchForce(Selector{}) {
		holders = append(strconv.AppendUint(append(holders, ' '), h.Token, 10), h.Ended...)
	}
	return string(record.LeaseOf(string(holders)))
}

// WaiterCount returns how many wait, on all sidecars and with tickets.
func (d *Draft) WaiterCount() int {
	count := d.TicketCount()
	for i := range d.Queues {
		count += d.Queues[i].Size()
	}
	return count
}

// ShowHolders returns the holders as others see them.
func (d *Draft) ShowHolders() []protocol.Holder { return d.Show(d.MatchForce(Selector{})) }

// Show returns holders as others see them.
func (d *Draft) Show(holders []*record.Holder) []protocol.Holder {
	shown := make([]protocol.Holder, len(holders))
	for i, h := range holders {
		left := d.Remaining(h)
		if h.Ended != "" {
			left = keptUntil(h).Sub(d.Now.Late)
		}
		shown[i] = protocol.Holder{
			Owner: h.Owner, Note: h.Note, Token: h.Token, Mode: modeOf(h.Requester), Slots: h.Slots,
			GrantedAt: h.GrantedAt.Shown(), Remaining: protocol.MillisOf(max(left, 0)),
			Sidecar: h.Sidecar, PID: h.PID, Bound: h.Binding != "", Ticket: h.Ticket.Number != 0, Ended: protocol.Ending(h.Ended),
			Member: h.Member, Weight: h.Weight, Priority: h.Priority, Supersede: h.Supersede, Grace: protocol.Millis(h.Grace), Failed: h.Failed,
		}
		if h.Ended == "" {
			shown[i].Held, shown[i].RenewedAt, shown[i].HardEnd = max(millisBetween(h.GrantedAt, d.Now.Late), 1), shownIfSet(d.renewedAt(h)), shownIfSet(h.HardEnd)
		}
		if h.GraceUntil > d.Now.Early {
			shown[i].GraceUntil = h.GraceUntil.Shown()
		}
		if h.HoldUntil > d.Now.Early {
			shown[i].MinHoldUntil = h.HoldUntil.Shown()
		}
	}
	return shown
}

// renewedAt also notices a renewal through a sidecar of the first release, which stores no time.
func (d *Draft) renewedAt(h *record.Holder) clock.Time {
	if start := h.EndsAt.Add(-max(h.TTL, h.OldTTL).Duration()); h.RenewedAt == 0 && start > h.GrantedAt {
		return min(start, d.Now.Late)
	}
	return h.RenewedAt
}

func shownIfSet(t clock.Time) time.Time {
	if t == 0 {
		return time.Time{}
	}
	return t.Shown()
}

// showWaiters stops before the first waiter that is not listed, so that what it shows has no gaps.
func (d *Draft) showWaiters() []protocol.Waiter {
	type inLine struct {
		protocol.Waiter
		rank  record.Rank
		queue string
	}
	var line []inLine
	gap := record.Rank(math.MaxInt64)
	for i := range d.Queues {
		q := &d.Queues[i]
		for _, w := range q.Waiters {
			line = append(line, inLine{d.showWaiter(w.Requester, w.Since, q.Sidecar), w.Rank(), q.ID})
		}
		if q.More > 0 {
			gap = min(gap, record.RankOf(q.MorePriority, q.MoreSince))
		}
	}
	for i := range d.Tickets.Front {
		if t := &d.Tickets.Front[i]; d.outcome(t) == "" {
			w := d.showWaiter(t.Requester, t.Since, t.Sidecar)
			w.Ticket, w.Turn, w.Absent = true, t.Turn != 0, t.Absent
			line = append(line, inLine{w, t.Rank(), ""})
		}
	}
	if rank, waiting := d.backlogRank(); waiting {
		gap = min(gap, rank)
	}
	for i := range line {
		if line[i].Turn { // nobody passes it, whatever the priority
			line[i].rank = First.Rank
		}
	}
	slices.SortStableFunc(line, func(a, b inLine) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.queue, b.queue)) })
	shown := []protocol.Waiter{}
	for _, w := range line {
		if w.rank <= gap {
			shown = append(shown, w.Waiter)
		}
	}
	return shown
}

func (d *Draft) showWaiter(r record.Requester, since clock.Time, sidecar string) protocol.Waiter {
	return protocol.Waiter{
		Owner: r.Owner, Note: r.Note, Mode: modeOf(r), Slots: r.Slots,
		Waited: millisBetween(since, d.Now.Middle()), Sidecar: sidecar, PID: r.PID,
		Pool: protocol.Names(r.Pool), Weight: r.Weight, Priority: r.Priority, Supersede: r.Supersede, Grace: protocol.Millis(r.Grace),
	}
}

func modeOf(r record.Requester) protocol.Mode {
	if r.Shared {
		return protocol.ModeShared
	}
	return protocol.ModeExclusive
}

func millisBetween(from, to clock.Time) protocol.Millis {
	return protocol.MillisOf(max(to.Sub(from), 0))
}

// ShowPrevious returns an earlier holder as clients see it, or nil if there was none.
func ShowPrevious(p record.Previous) *protocol.Previous {
	if p.Ended == "" {
		return nil
	}
	return &protocol.Previous{Owner: p.Owner, Ended: protocol.Ending(p.Ended), Failed: p.Failed}
}
