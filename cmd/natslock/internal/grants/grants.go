// Package grants joins the history's entries into one row for each grant.
package grants

import (
	"context"
	"slices"
	"time"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

// recordedWithin is how soon after a grant's end its entry can be read.
const recordedWithin = 2 * time.Second

// Row is a grant, a waiter that gave up, or a gap.
type Row struct {
	// Entry is the grant's ended entry, or else its granted entry. The first also has the second's Queued.
	protocol.Entry
	Began     time.Time
	HasQueued bool // Queued is known, which it is not if only the ended entry was read
	Held      bool // its grant has no ended entry because it still holds the key
}

type grantID struct {
	key   string
	token uint64
}

// Read returns the newest rows, and whether there are more than limit.
func Read(ctx context.Context, c *client.Client, filter client.HistoryFilter, limit int) (rows []Row, more bool, err error) {
	index := map[grantID]int{}
	filter.PageSize = min(2*min(limit, protocol.MaxHistoryLimit)+1, protocol.MaxHistoryLimit)
	for e, err := range c.History(ctx, filter) {
		if err != nil {
			return nil, false, err
		}
		id := grantID{e.Key, e.Token}
		if i, known := index[id]; known && e.Token != 0 {
			rows[i].add(e)
			continue
		}
		if last := len(rows) - 1; e.Event == protocol.EventGap && last >= 0 && rows[last].Event == e.Event && rows[last].Key == e.Key {
			rows[last].Dropped, rows[last].Began = rows[last].Dropped+e.Dropped, e.Time
			continue
		}
		if more = len(rows) == limit; more {
			break
		}
		index[id], rows = len(rows), append(rows, rowOf(e))
	}
	findEnds(ctx, c, rows)
	slices.SortStableFunc(rows, func(a, b Row) int { return b.Began.Compare(a.Began) })
	return rows, more, nil
}

func rowOf(e protocol.Entry) Row {
	switch e.Event {
	case protocol.EventEnded:
		return Row{Entry: e, Began: e.GrantedAt}
	case protocol.EventGaveUp:
		return Row{Entry: e, Began: e.Time.Add(-e.Queued.Duration()), HasQueued: true}
	}
	return Row{Entry: e, Began: e.Time, HasQueued: e.Event == protocol.EventGranted}
}

// add takes another entry of the row's grant.
func (r *Row) add(e protocol.Entry) {
	queued, hasQueued := max(r.Queued, e.Queued), r.HasQueued || e.Event == protocol.EventGranted
	if e.Event == protocol.EventEnded {
		*r = rowOf(e)
	}
	r.Queued, r.HasQueued = queued, hasQueued
}

// findEnds looks into the grants that have no end. Each may still be held, or its end may be outside the filter,
// or still on its way to the history. Only otherwise is it unknown.
func findEnds(ctx context.Context, c *client.Client, rows []Row) {
	statuses := map[string]protocol.Status{}
	var open []*Row
	for i := range rows {
		r := &rows[i]
		if r.Event != protocol.EventGranted {
			continue
		}
		if _, asked := statuses[r.Key]; !asked {
			statuses[r.Key], _ = c.Status(ctx, r.Key) // with no answer, the end stays unknown
		}
		if r.Held = slices.ContainsFunc(statuses[r.Key].Holders, func(h protocol.Holder) bool { return h.Token == r.Token && h.Ended == "" }); !r.Held {
			open = append(open, r)
		}
	}
	arrivesBy := time.Now().Add(recordedWithin)
	for _, r := range open {
		if r.findEnd(ctx, c, arrivesBy) != nil {
			return // the rows are worth showing, with these ends unknown
		}
	}
}

func (r *Row) findEnd(ctx context.Context, c *client.Client, arrivesBy time.Time) error {
	page, err := c.HistoryPage(ctx, client.HistoryFilter{Key: r.Key, At: r.Began, Since: r.Began, PageSize: protocol.MaxHistoryLimit})
	for err == nil {
		for _, e := range page.Entries {
			if e.Token == r.Token {
				r.add(e)
			}
		}
		wait := protocol.MillisOf(time.Until(arrivesBy))
		if r.Event == protocol.EventEnded || wait <= 0 || page.Cursor == "" {
			break
		}
		page, err = c.Call(ctx, protocol.Request{Op: protocol.OpHistory, Key: r.Key, Follow: page.Cursor, Wait: wait}, nil)
	}
	return err
}
