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

// Format 2 is format 1 with a list of needed features. The first release refuses it by its number, and
// later ones refuse a feature that they do not know. So a new feature needs no new format.
const (
	formatPlain    = 1
	formatFeatures = 2
)

// Feature names a part of a record that a writer could break by ignoring it.
type Feature string

var knownFeatures = []Feature{FeatureTickets, FeatureScheduling}

const maxToken = 1<<53 - 1

// latestTime keeps the time until a record's end within what a [time.Duration] holds.
var latestTime = clock.TimeOf(time.Date(2201, 1, 1, 0, 0, 0, 0, time.UTC))

var lenient = jsontext.AllowInvalidUTF8(true)

// Empty returns the record of a key that has none in the store.
func Empty() *Record { return &Record{Version: formatPlain} }

// SetNeeds names the features that are in use, and picks the oldest format that can say so.
func (r *Record) SetNeeds(features ...Feature) {
	r.Version, r.Needs = formatPlain, features
	if len(features) > 0 {
		r.Version = formatFeatures
	}
}

// Encode returns the record as it is stored.
func (r *Record) Encode() []byte {
	value, err := json.Marshal(r, lenient)
	if err != nil {
		panic(err) // a record has only strings, numbers, lists and JSON that has been parsed
	}
	return append(value, '\n')
}

// Decode reads the value that is stored at a revision. A missing or deleted key has an empty value, which
// is a free key. A value that gives an error must not be overwritten.
func Decode(value []byte, revision uint64) (*Record, error) {
	if len(value) == 0 {
		return &Record{Version: formatPlain, Revision: revision, Deleted: revision != 0}, nil
	}
	var record Record
	err := json.Unmarshal(value, &record, lenient)
	// The format comes first in a record, so it is known even if a later field has a shape that we cannot read.
	if tooNew := record.checkFormat(); tooNew != nil {
		return nil, tooNew
	}
	if err == nil {
		err = record.check()
	}
	if err != nil {
		return nil, fmt.Errorf("it is not a lock record (%w): if nothing holds the lock, delete the key from the bucket", err)
	}
	record.SetRevision(revision)
	return &record, nil
}

func (r *Record) checkFormat() error {
	for _, feature := range r.Needs {
		if !slices.Contains(knownFeatures, feature) {
			return fmt.Errorf("it uses the feature %q, which this natslock does not know: upgrade natslock", feature)
		}
	}
	if r.Version > formatFeatures || r.Version == formatFeatures && len(r.Needs) == 0 {
		return fmt.Errorf("it has a form of format version %d that this natslock does not know: upgrade natslock", r.Version)
	}
	return nil
}

func (r *Record) check() error {
	if r.Version < formatPlain {
		return errors.New("no format version")
	}
	last := max(r.KeepUntil, r.SupersededUntil)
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
