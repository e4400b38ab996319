package scan

import (
	"context"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

// tallyReadWithin bounds each step of a tally, which as a whole may take long.
const tallyReadWithin = 10 * time.Second

// Tally sums up the locks of a whole bucket.
type Tally struct {
	Records int // that were read
	Held    int // grants

	OldestHold time.Duration
	OldestWait time.Duration // among all waiters and tickets, absent tickets aside
	// LongestStall is the longest that some key has had a waiter or a ticket while none of its grants began or ended.
	LongestStall time.Duration
}

// Tally reads every record.
func (s *Scanner) Tally(life context.Context) (c Tally, err error) {
	for r := (Range{once: true}); ; {
		var found []finding
		var moved []clock.Time
		ctx, cancel := context.WithTimeout(life, tallyReadWithin)
		r.After, err = s.Page(ctx, r, func(e Entry) (more bool) {
			if e.Bytes > 0 {
				c.Records++
			}
			now := s.now()
			if f, inUse := factsOf(e, now).at(e.Key, now.Early); inUse && e.Record != nil {
				found, moved = append(found, f), append(moved, lastMove(e, f, now.Early))
			}
			return true
		})
		s.addUnlisted(ctx, found, "") // a sidecar that does not answer has most likely gone, and its waiters with it
		cancel()
		now := s.now().Late
		for i, f := range found {
			c.Held, c.OldestHold = c.Held+f.held, max(c.OldestHold, age(f.heldSince, now).Duration())
			c.OldestWait = max(c.OldestWait, age(f.waitingSince, now).Duration())
			c.LongestStall = max(c.LongestStall, age(max(f.waitingSince, moved[i]), now).Duration())
		}
		if r.After == "" {
			return c, err
		}
	}
}

// lastMove returns when a grant of the key last began or ended.
func lastMove(e Entry, f finding, now clock.Time) (moved clock.Time) {
	for _, h := range f.holders {
		moved = max(moved, h.since)
	}
	for _, h := range e.Record.Holders {
		if h.Ended == "" && h.EndsAt <= now {
			moved = max(moved, h.EndsAt)
		}
	}
	for _, end := range e.Record.Journal.Ends {
		moved = max(moved, end.At)
	}
	return moved
}
