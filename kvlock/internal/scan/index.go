package scan

import (
	"cmp"
	"context"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/loop"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/kvlock/internal/store"
)

const (
	maxIndexedKeys = 500_000
	indexKeptFor   = time.Minute // after its last use
	updateWithin   = 2500 * time.Millisecond

	// After an update that took longer than cheapUpdate, the index rests for restFactor times the excess. So however
	// many pages are open on a busy bucket, they take only a few percent of the time.
	cheapUpdate = 10 * time.Millisecond
	restFactor  = 30
	maxRest     = 15 * time.Second
)

// index has a few facts about every key that is in use, so that a search need not read the bucket. It is kept up to
// date from the records that were written since, and only while somebody searches.
type index struct {
	rows     map[string]*row
	bucket   string     // the id of the bucket that it describes
	revision uint64     // of the last record that it has taken
	complete bool       // it had all the records at asOf
	asOf     clock.Time // when its last update began
	restsTo  clock.Instant
}

// row is what the index knows of one key. Time alone changes a key's holders, so it has their ends.
type row struct {
	key     string
	text    string // what a search looks in
	holders []hold

	waiters      int
	waitingSince clock.Time // of the oldest that the record lists, absent tickets aside; 0 if there is none
	expires      clock.Time // of the record, and with it the waiters of a dead sidecar
	unreadable   bool
}

type hold struct {
	since, until clock.Time
	takenUntil   clock.Time // a minimum hold or a grace may outlast the lease
}

// fold gives texts that differ only in case or in Unicode form the same spelling.
func fold(text string) string { return strings.ToLower(norm.NFC.String(text)) }

// rowOf returns nil for a key that is free.
func rowOf(key string, stored store.Stored, now clock.Interval) *row {
	r := &row{key: key, expires: clock.TimeOf(stored.Expires)}
	if stored.Expires.IsZero() {
		r.expires = now.Late.Add(indexKeptFor)
	}
	decoded, err := record.Decode(stored.Value, stored.Revision)
	if err != nil {
		r.text, r.unreadable = fold(key), true
		return r
	}
	if len(decoded.Holders) == 0 && len(decoded.Queues) == 0 && !decoded.Tickets.Any() {
		return nil
	}
	view, texts := rules.NewDraft(decoded, now), []string{key}
	for _, h := range view.MatchForce(rules.Selector{}) {
		held := hold{since: h.GrantedAt, until: h.EndsAt, takenUntil: max(h.HoldUntil, h.GraceUntil)}
		if h.Ended != "" {
			held.until = 0
		} else {
			held.takenUntil = max(held.takenUntil, h.EndsAt.Add(h.Grace.Duration()))
		}
		r.holders, texts = append(r.holders, held), append(texts, h.Owner, h.Note)
	}
	for _, w := range view.Listed() {
		r.waitingSince, texts = min(cmp.Or(r.waitingSince, w.Since), w.Since), append(texts, w.Owner, w.Note)
	}
	r.waiters, r.text = view.WaiterCount(), fold(strings.Join(texts, "\x00"))
	return r
}

// heldAt returns how many hold the key, since when the oldest has, and whether the key is in use at all.
func (r *row) heldAt(now clock.Time) (holders int, since clock.Time, inUse bool) {
	for _, h := range r.holders {
		if inUse = inUse || h.takenUntil > now; h.until > now {
			holders, since = holders+1, min(cmp.Or(since, h.since), h.since)
		}
	}
	return holders, since, inUse || (r.waiters > 0 || r.unreadable) && r.expires > now
}

// update takes the records that were written since the last update, unless the index is resting.
func (x *index) update(ctx context.Context, bucket *store.Store, server *clock.Estimate) error {
	if id := bucket.ID(); x.rows == nil || x.bucket != id {
		*x = index{rows: map[string]*row{}, bucket: id}
	}
	began, wasComplete := loop.Now(), x.complete
	if began < x.restsTo {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, updateWithin)
	defer cancel()
	now, before := server.At(began), x.revision
	err := bucket.RecordsAfter(ctx, x.revision, func(stored store.Stored) {
		x.revision = stored.Revision
		key, isRecord := stored.Key()
		switch r := rowOf(key, stored, now); {
		case !isRecord:
		case r == nil:
			delete(x.rows, key)
		case len(x.rows) < maxIndexedKeys || x.rows[key] != nil:
			x.rows[key] = r
		}
	})
	if err != nil && x.revision == before {
		return err
	}
	if x.complete, x.asOf = err == nil && len(x.rows) < maxIndexedKeys, now.Middle(); wasComplete && err == nil {
		x.restsTo = loop.Now().Add(min(restFactor*(loop.Now().Sub(began)-cheapUpdate), maxRest))
	}
	return nil
}
