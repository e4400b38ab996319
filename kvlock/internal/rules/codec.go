package rules

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

// version is that of the stored format.
const version = 1

// latestTime keeps the time until a record's end within what a [time.Duration] holds.
var latestTime = clock.TimeOf(time.Date(2201, 1, 1, 0, 0, 0, 0, time.UTC))

// Encode returns the record as it is stored.
func (r *Record) Encode() []byte {
	var value bytes.Buffer
	encoder := json.NewEncoder(&value)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r); err != nil {
		panic(err) // a Record has only strings, numbers and lists
	}
	return value.Bytes()
}

// Decode reads the value that is stored at a revision. An empty one, as a missing or
// deleted key has, is a free key. A value that gives an error must not be overwritten.
func Decode(value []byte, revision uint64) (*Record, error) {
	if len(value) == 0 {
		return &Record{Version: version}, nil
	}
	var record Record
	err := json.Unmarshal(value, &record)
	if record.Version > version {
		return nil, fmt.Errorf("it has format version %d, and this natslock knows only %d: upgrade natslock", record.Version, version)
	}
	if err == nil {
		err = record.check()
	}
	if err != nil {
		return nil, fmt.Errorf("it is not a lock record (%w): if nothing holds the lock, delete the key from the bucket", err)
	}
	record.Settle(revision)
	return &record, nil
}

func (r *Record) check() error {
	if r.Version != version {
		return errors.New("no format version")
	}
	last := r.KeepUntil
	for i := range r.Holders {
		h := &r.Holders[i]
		last = max(last, h.EndsAt, h.HardEnd, h.HoldUntil)
		if h.Lease == "" || h.EndsAt <= 0 || h.Token > protocol.MaxToken || h.Place < 0 || h.Place >= MaxGrantsPerWrite {
			return errors.New("a holder lacks a lease, an end or a token")
		}
		if strings.ContainsAny(string(h.Lease), historySeparators) {
			return errors.New("a holder's lease is no digest")
		}
	}
	if last > latestTime {
		return errors.New("a time is after the year 2200")
	}
	for i := range r.Queues {
		if q := &r.Queues[i]; q.More < 0 || q.size() == 0 {
			return errors.New("a queue is empty")
		}
	}
	return nil
}
