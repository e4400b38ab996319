package display

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natslock/natslock/protocol"
)

// keptAfterEnd completes "the key is …" for holders that have all ended. The longest of them keeps the key.
func keptAfterEnd(longest protocol.Holder, holders []protocol.Holder, now time.Time) string {
	what, until := "minimum hold", longest.MinHoldUntil
	if longest.GraceUntil.After(until) {
		what, until = "grace", longest.GraceUntil
	}
	return fmt.Sprintf("in a %s until %s (%s left), set by %s", what, Clock(until, now), Span(longest.Remaining.Duration()), Owners(holders))
}

// graceBeside names the first grace to end among holders of which others are still at work, or returns "".
func graceBeside(holders []protocol.Holder, now time.Time) string {
	inGrace := slices.DeleteFunc(slices.Clone(holders), func(h protocol.Holder) bool { return h.GraceUntil.IsZero() })
	if len(inGrace) == 0 {
		return ""
	}
	first := slices.MinFunc(inGrace, func(a, b protocol.Holder) int { return a.GraceUntil.Compare(b.GraceUntil) })
	return fmt.Sprintf("; %s is in a grace until %s", Owners([]protocol.Holder{first}), Clock(first.GraceUntil, now))
}

// slotsTaken returns the sum of the holders' weights.
func slotsTaken(holders []protocol.Holder) (taken int) {
	for _, h := range holders {
		taken += max(h.Weight, 1)
	}
	return taken
}

// members names the first few members that are taken, or returns "".
func members(holders []protocol.Holder) string {
	var names []string
	for _, h := range holders {
		if h.Member != "" {
			names = append(names, h.Member)
		}
	}
	return firstFew(names)
}

// maxPoolColumns keeps a pool of 256 names from widening the whole table.
const maxPoolColumns = 40

func pool(names protocol.Names) string { return Fit(strings.Join(names.List(), ","), maxPoolColumns) }

func runningGrace(h protocol.Holder, now time.Time) string {
	if h.GraceUntil.IsZero() {
		return ""
	}
	return "until " + Clock(h.GraceUntil, now)
}

func graceLength(length protocol.Millis) string {
	if length == 0 {
		return ""
	}
	return Span(length.Duration())
}

func yes(set bool) string {
	if set {
		return "yes"
	}
	return ""
}
