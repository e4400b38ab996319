package display

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natslock/natslock/protocol"
)

// maxHoldersTold bounds the holders that get a sentence each.
const maxHoldersTold = 5

// Why returns the answer to an explain in sentences.
func Why(r protocol.Reply, now time.Time) []string {
	key := Text(r.Key)
	lines := []string{place(r)}
	holders := slices.Clone(r.Holders)
	if i := slices.IndexFunc(holders, func(h protocol.Holder) bool { return len(r.Chain) > 0 && h.Owner == r.Chain[0].HeldBy }); i > 0 {
		holders[0], holders[i] = holders[i], holders[0]
	}
	for _, h := range holders[:min(len(holders), maxHoldersTold)] {
		lines = append(lines, holding(key, h, now))
	}
	switch more := len(holders) - maxHoldersTold; {
	case more > 0:
		lines = append(lines, fmt.Sprintf("It has %d more holders.", more))
	case len(holders) == 0 && r.Position > 0:
		lines = append(lines, "Nobody holds "+key+". It is kept for the first in line, who has yet to collect it.")
	case len(holders) == 0:
		lines = append(lines, key+" is free.")
	}
	return append(lines, chain(r)...)
}

func place(r protocol.Reply) string {
	waits := Owner(r.Owner) + " waits for " + Text(r.Key)
	switch {
	case r.Position == 0 && r.Owner != "":
		return Text(r.Owner) + " does not wait for " + Text(r.Key) + "."
	case r.Position == 0 && r.WaiterCount > 0:
		return fmt.Sprintf("Nobody is next for %s; its queue has %d, such as absent tickets.", Text(r.Key), r.WaiterCount)
	case r.Position == 0:
		return "Nobody waits for " + Text(r.Key) + "."
	case r.Position == 1:
		return fmt.Sprintf("%s, and is next of %d.", waits, max(r.WaiterCount, 1))
	}
	return fmt.Sprintf("%s, with %d ahead of it.", waits, r.Position-1)
}

func holding(key string, h protocol.Holder, now time.Time) string {
	who := Owner(h.Owner)
	if h.Note != "" {
		who += " (" + Text(h.Note) + ")"
	}
	end := Clock(h.GrantedAt.Add(h.Held.Duration()+h.Remaining.Duration()), now)
	held := fmt.Sprintf("%s has held %s since %s, for %s", who, key, Clock(h.GrantedAt, now), Span(h.Held.Duration()))
	if !h.RenewedAt.IsZero() {
		held += ", and last renewed it " + renewed(h)
	}
	switch {
	case h.Ended != "":
		return fmt.Sprintf("The grant of %s has ended as %s, but its minimum hold or grace keeps %s taken until %s.",
			who, Ending(h.Ended, h.Failed), key, Clock(now.Add(h.Remaining.Duration()), now))
	case !h.HardEnd.IsZero():
		return fmt.Sprintf("%s. It ends at %s at the latest.", held, Clock(h.HardEnd, now))
	case h.Bound || !h.RenewedAt.IsZero():
		return fmt.Sprintf("%s. It ends at %s if the renewals stop, and has no latest end.", held, end)
	}
	return fmt.Sprintf("%s. It ends at %s at the latest, unless it is renewed.", held, end)
}

func chain(r protocol.Reply) (lines []string) {
	if len(r.Chain) == 0 {
		return nil
	}
	for _, l := range r.Chain[1:] {
		lines = append(lines, fmt.Sprintf("%s itself waits for %s, which %s holds.", Owner(l.Owner), Text(l.Key), Owner(l.HeldBy)))
	}
	last := r.Chain[len(r.Chain)-1].HeldBy
	if !r.Deadlock {
		return lines
	}
	cycle := []string{Owner(last)}
	for _, l := range r.Chain[max(slices.IndexFunc(r.Chain, func(l protocol.Link) bool { return l.Owner == last }), 0):] {
		cycle = append(cycle, "["+Text(l.Key)+"]", Owner(l.HeldBy))
	}
	return append(lines, "This is a deadlock, unless one of these owners is several threads:", "  "+strings.Join(cycle, " -> "))
}
