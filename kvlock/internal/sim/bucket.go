package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

// MaxTTLLateness is how long after its TTL a record may still be there.
const MaxTTLLateness = 300 * time.Millisecond

// Bucket is the model of a healthy stream. Package conformance holds it against a real one.
// Times are counted from any fixed start.
type Bucket struct {
	// Lateness returns by how much the TTL of the next write fires late.
	Lateness func() time.Duration
	// Republish is given every write that is stored.
	Republish func(key string, revision uint64, value []byte)

	revision uint64
	entries  map[string]entry
	inBatch  bool
}

type entry struct {
	revision uint64
	value    []byte
	expires  moment
}

// NewBucket returns an empty bucket whose first write gets the revision first.
func NewBucket(first uint64) *Bucket {
	return &Bucket{
		Lateness: func() time.Duration { return 0 }, Republish: func(string, uint64, []byte) {},
		revision: first - 1, entries: map[string]entry{},
	}
}

// Do reads or writes a key at a time.
func (b *Bucket) Do(now time.Duration, key string, io driver.IO) driver.Result {
	stored := b.at(now, key)
	switch {
	case io.Value == nil:
		result := driver.Result{Revision: stored.revision, Value: stored.value}
		for _, name := range io.PartNames {
			part := b.at(now, partName(key, name))
			result.Parts = append(result.Parts, driver.Stored{Value: part.value, Revision: part.revision})
		}
		return result
	case io.Expect != stored.revision:
		return driver.Result{Outcome: driver.Refused}
	case slices.ContainsFunc(io.Parts, func(w rules.PartWrite) bool {
		return w.Checked && w.Expect != b.at(now, partName(key, w.Name)).revision
	}):
		return driver.Result{Outcome: driver.Refused}
	}
	for _, w := range io.Parts {
		b.revision++
		b.entries[partName(key, w.Name)] = entry{revision: b.revision, value: w.Value, expires: now + w.TTL + b.Lateness()}
	}
	b.inBatch = len(io.Parts) > 0
	defer func() { b.inBatch = false }()
	return driver.Result{Revision: b.put(key, io.Value, now+io.TTL.Truncate(time.Second)+b.Lateness())}
}

func partName(key string, name record.PartName) string { return name.Kind + "." + key + "." + name.ID }

// hint returns how a driver learns of the write that is being republished. That of a batch only has the key read.
func (b *Bucket) hint(revision uint64, value []byte) func(*driver.Driver) {
	if b.inBatch {
		return func(d *driver.Driver) { d.HintRevision(revision) }
	}
	return func(d *driver.Driver) { d.Hint(revision, value) }
}

// DoCutOff is Do for a leader that is cut off: stale reads, stale refusals, and never an acknowledgement.
func (b *Bucket) DoCutOff(now moment, key string, io driver.IO) driver.Result {
	if io.Value != nil && io.Expect == b.at(now, key).revision {
		return driver.Result{Outcome: driver.Unknown}
	}
	return b.Do(now, key, io)
}

// Delete leaves a tombstone, as nats kv del does.
func (b *Bucket) Delete(key string) { b.put(key, []byte{}, never) }

func (b *Bucket) put(key string, value []byte, expires moment) uint64 {
	b.revision++
	b.entries[key] = entry{revision: b.revision, value: value, expires: expires}
	b.Republish(key, b.revision, value)
	return b.revision
}

func (b *Bucket) at(now moment, key string) entry {
	if stored := b.entries[key]; now < stored.expires {
		return stored
	}
	return entry{}
}

// snapshot returns what a leader that is cut off now goes on serving.
func (b *Bucket) snapshot() *Bucket {
	frozen := NewBucket(b.revision + 1)
	maps.Copy(frozen.entries, b.entries)
	return frozen
}
