package display

import (
	"fmt"
	"slices"

	"github.com/natslock/natslock/protocol"
)

// Waiting returns how many wait, and how many of those are tickets.
func Waiting(waiters, tickets int) string {
	if tickets == 0 {
		return fmt.Sprintf("%d waiting", waiters)
	}
	return fmt.Sprintf("%d waiting (%s)", waiters, Count(tickets, "ticket"))
}

func ticketState(w protocol.Waiter) string {
	switch {
	case w.Turn:
		return "its turn"
	case w.Absent:
		return "absent"
	case w.Ticket:
		return "waiting"
	default:
		return ""
	}
}

// turns names the first few owners for whom the key is being kept, or returns "".
func turns(waiters []protocol.Waiter) string {
	var owners []string
	for _, w := range waiters {
		if w.Turn {
			owners = append(owners, w.Owner)
		}
	}
	return firstFew(owners)
}

// absentCount returns how many tickets have missed their turn, or "". A status lists only the first waiters, so a plus
// marks a count that may be short.
func absentCount(s protocol.Status) string {
	listed, absent := 0, 0
	for _, w := range s.Waiters {
		if w.Ticket {
			listed++
		}
		if w.Absent {
			absent++
		}
	}
	if absent > 0 && listed < s.TicketCount {
		return number(absent) + "+"
	}
	return number(absent)
}

// onlyAbsentWait reports whether all who wait are passed over, so that they keep nobody out.
func onlyAbsentWait(s protocol.Status) bool {
	return s.TicketCount == s.WaiterCount && !slices.ContainsFunc(s.Waiters, func(w protocol.Waiter) bool { return !w.Absent })
}
