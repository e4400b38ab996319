package record

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

// format is the one that is written. A new feature needs no new format, as a reader refuses a record that needs a
// feature which it does not know.
const format = 3

// Feature names a part of a record that a writer could break by ignoring it.
type Feature string

// knownFeatures has those of format 2, which are part of format 3.
var knownFeatures = []Feature{"tickets", "scheduling"}

const maxToken = 1<<53 - 1

// latestTime keeps the time until a record's end within what a [time.Duration] holds.
var latestTime = clock.TimeOf(time.Date(2201, 1, 1, 0, 0, 0, 0, time.UTC))

// ErrTooNew is wrapped by the error for a record that only a later release can read.
var ErrTooNew = errors.New("upgrade natslock")

var lenient = jsontext.AllowInvalidUTF8(true)

// Empty returns the record of a key that has none in the store.
func Empty() *Record { return &Record{Version: format} }

// Encode returns the record as it is stored. Its holders and tickets must be the caller's to change.
func (r *Record) Encode() []byte {
	options := lenient
	if len(r.Holders)+len(r.Tickets.Front) >= reuseFrom {
		options = reusing
	}
	return append(encode(r, options), '\n')
}

func encode[T any](value T, options json.Options) []byte {
	stored, err := json.Marshal(value, options)
	if err != nil {
		panic(err) // the stored types have only strings, numbers, lists and JSON that has been parsed
	}
	return stored
}

// Decode reads the value that is stored at a revision, in any format. A missing or deleted key has an empty value,
// which is a free key. A value that gives an error must not be overwritten.
func Decode(value []byte, revision uint64) (*Record, error) {
	if len(value) == 0 {
		return &Record{Version: format, Revision: revision, Deleted: revision != 0}, nil
	}
	var stored older
	err := json.Unmarshal(value, &stored, lenient)
	// The format comes first in a record, so it is known even if a later field has a shape that we cannot read.
	if tooNew := stored.checkFormat(); tooNew != nil {
		return nil, tooNew
	}
	if err == nil {
		err = stored.check()
	}
	if err == nil && (stored.Offset < 0 || uint64(stored.Offset) > revision) {
		err = errors.New("the offset is out of range")
	}
	if err != nil {
		return nil, fmt.Errorf("it is not a lock record (%w): if nothing holds the lock, delete the key from the bucket", err)
	}
	if stored.Version < format {
		stored.upgrade(revision)
	}
	stored.SetRevision(revision)
	return &stored.Record, nil
}

func (r *Record) checkFormat() error {
	for _, feature := range r.Needs {
		if !slices.Contains(knownFeatures, feature) {
			return fmt.Errorf("it uses the feature %q, which this natslock does not know: %w", feature, ErrTooNew)
		}
	}
	if r.Version > format || r.Version == 2 && len(r.Needs) == 0 {
		return fmt.Errorf("it has a form of format version %d that this natslock does not know: %w", r.Version, ErrTooNew)
	}
	return nil
}

func (r *Record) check() error {
	if r.Version < 1 {
		return errors.New("no format version")
	}
	last := max(r.KeepUntil, r.LastingUntil)
	for i := range r.Holders {
		h := &r.Holders[i]
		last = max(last, h.EndsAt, h.HardEnd, h.HoldUntil, h.GraceUntil, h.EndsAt.Add(h.Grace.Duration()))
		if h.Lease == "" || h.EndsAt <= 0 || h.Token > maxToken || h.Index < 0 || h.Index >= MaxGrantsPerWrite {
			return errors.New("a holder lacks a lease, an end or a token")
		}
		if strings.ContainsAny(string(h.Lease), endingSeparators) {
			return errors.New("a holder's lease is no digest")
		}
	}
	if last > latestTime {
		return errors.New("a time is after the year 2200")
	}
	for i := range r.Queues {
		if q := &r.Queues[i]; q.More < 0 || q.Size() == 0 {
			return errors.New("a queue is empty")
		}
	}
	return r.Tickets.check()
}
