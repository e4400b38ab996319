package display

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/width"

	"github.com/natslock/natslock/cmd/natslock/internal/grants"
	"github.com/natslock/natslock/protocol"
)

const unknownEnd = "unknown"

// History returns a table with a row for each grant, each waiter that gave up, and each gap.
func History(rows []grants.Row, now time.Time) []string {
	t := table{{"KEY", "OWNER", "MODE", "MEMBER", "FROM", "TO", "HELD", "WAITED", "ENDED", "TOKEN", "NOTE"}}
	for _, r := range rows {
		var to, held, waited string
		if r.Event == protocol.EventEnded || r.Event == protocol.EventGaveUp {
			to = Clock(r.Time, now)
		}
		if r.Event == protocol.EventEnded {
			held = Span(r.Time.Sub(r.Began))
		}
		if r.Queued > 0 {
			waited = Span(r.Queued.Duration())
		}
		t.add(r.Key, r.Owner, string(r.Mode), r.Member, Clock(r.Began, now), to, held, waited, outcome(r), token(r), r.Note)
	}
	return t.lines()
}

func token(r grants.Row) string {
	if r.Token == 0 {
		return ""
	}
	return strconv.FormatUint(r.Token, 10)
}

// ended returns one word for how a row ended.
func ended(r grants.Row) string {
	switch {
	case r.Held:
		return "held"
	case r.Event == protocol.EventGranted:
		return unknownEnd
	case r.Event == protocol.EventEnded:
		return string(r.Ended)
	case r.Reason == protocol.ReasonSuperseded || r.Reason == protocol.ReasonUnavailable:
		return string(r.Reason)
	case r.Event == protocol.EventGaveUp:
		return string(r.State)
	}
	return string(r.Event)
}

func outcome(r grants.Row) string {
	switch {
	case r.Held:
		return "still held"
	case r.Event == protocol.EventEnded:
		return howEnded(r.Entry)
	case r.Event == protocol.EventGaveUp:
		return "gave up (" + ended(r) + ")"
	case r.Dropped > 0:
		return fmt.Sprintf("gap (%d lost)", r.Dropped)
	case r.Event == protocol.EventGap:
		return "gap (some may be lost)"
	}
	return ended(r)
}

func howEnded(e protocol.Entry) string {
	how := Ending(e.Ended, e.Failed)
	if e.By != "" {
		how += " by " + Text(e.By)
	}
	if e.ForceNote != "" {
		how += ": " + Text(e.ForceNote)
	}
	return how
}

// LastEnd returns the sentence about a free key's last grant. An entry with no event has only what the key's record knows.
func LastEnd(e protocol.Entry, now time.Time) string {
	last := "last held by " + Owner(e.Owner)
	switch e.Event {
	case protocol.EventGranted:
		return fmt.Sprintf("%s from %s; its end is %s", last, Clock(e.Time, now), unknownEnd)
	case protocol.EventEnded:
		last += fmt.Sprintf(" for %s, until %s", Span(e.Time.Sub(e.GrantedAt)), Clock(e.Time, now))
	}
	return last + ": " + howEnded(e)
}

// WriteHistoryCSV writes the rows with a heading. Times are RFC 3339, in a zone.
func WriteHistoryCSV(w io.Writer, rows []grants.Row, zone *time.Location) error {
	const layout = "2006-01-02T15:04:05.000Z07:00"
	lines := [][]string{{
		"key", "owner", "note", "token", "mode", "member", "from", "to", "held_ms", "queued_ms", "ended", "failed", "by", "force_note", "sidecar", "dropped",
	}}
	for _, r := range rows {
		var to, held, queued string
		if r.HasQueued {
			queued = strconv.FormatInt(int64(r.Queued), 10)
		}
		if r.Event == protocol.EventEnded || r.Event == protocol.EventGaveUp {
			to = r.Time.In(zone).Format(layout)
		}
		if r.Event == protocol.EventEnded {
			held = strconv.FormatInt(r.Time.Sub(r.Began).Milliseconds(), 10)
		}
		line := []string{
			r.Key, r.Owner, r.Note, token(r), string(r.Mode), r.Member, r.Began.In(zone).Format(layout), to, held,
			queued, ended(r), r.Failed, r.By, r.ForceNote, r.Sidecar, number(r.Dropped),
		}
		for i := range line {
			line[i] = cell(line[i])
		}
		lines = append(lines, line)
	}
	return csv.NewWriter(w).WriteAll(lines)
}

// cell keeps a text from starting a formula, with an apostrophe. Some spreadsheets skip spaces first, take the wide forms of
// the signs too, or split a line at semicolons, after which a new cell would start.
func cell(text string) string {
	parts := strings.Split(Text(text), ";")
	for i, part := range parts {
		start := strings.TrimLeftFunc(part, func(r rune) bool { return unicode.IsSpace(r) || r == '"' })
		if strings.IndexAny(width.Narrow.String(start), "=+-@") == 0 {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
