package sim

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/retention"
	"github.com/natslock/natslock/kvlock/internal/tickets"
)

// MaxTTLLateness is how long after its TTL a record may still be there.
const MaxTTLLateness = 300 * time.Millisecond

// Bucket is the model of a stream, as package store shows it. Package conformance holds it against a real one.
// Times are counted from any fixed start.
type Bucket struct {
	// Lateness returns by how much the TTL of the next write fires late.
	Lateness func() time.Duration
	// Republish is given every write that is stored.
	Republish func(key string, revision uint64, value []byte)

	// Forgotten returns whether the writer of a revision has forgotten what it replaces.
	Forgotten func(revision uint64) bool

	revision uint64
	entries  map[string]entry   // the last value that was stored under each name
	subjects map[string]Subject // what the server keeps of each
	census   retention.Census
	revived  error // the first time that a replaced value counted again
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
		Forgotten: func(uint64) bool { return false },
		revision:  first - 1, entries: map[string]entry{}, subjects: map[string]Subject{},
	}
}

// Do reads or writes a key at a time.
func (b *Bucket) Do(now time.Duration, key string, io driver.IO) driver.Result {
	if io.Value == nil {
		stored := b.at(now, key)
		result := driver.Result{Revision: stored.revision, Value: stored.value}
		for _, name := range io.PartNames {
			part := b.at(now, partName(key, name))
			result.Parts = append(result.Parts, record.Stored{Value: part.value, Revision: part.revision})
		}
		return result
	}
	return b.DoCutShort(now, key, io, len(io.Joined)+1)
}

// DoCutShort is a write that stores only its first keys, as a single replica does that meets a storage limit.
func (b *Bucket) DoCutShort(now time.Duration, key string, io driver.IO, keys int) (result driver.Result) {
	if b.refuses(now, key, io) {
		return driver.Result{Outcome: driver.Refused}
	}
	b.inBatch = len(io.Parts)+len(io.Joined) > 0
	defer func() { b.inBatch = false }()
	for _, write := range append(slices.Clip(io.Joined), driver.JoinedIO{Key: key, IO: &io})[:keys] {
		for _, w := range write.Parts {
			b.store(now, b.Lateness(), partName(write.Key, w.Name), w.Value, retention.ForLongValue(w.TTL))
		}
		result.Revision = b.put(now, write.Key, write.Value, write.TTL.Truncate(time.Second))
	}
	return result
}

func (b *Bucket) refuses(now moment, key string, io driver.IO) bool {
	stale := func(w record.PartWrite) bool {
		return w.Checked && w.Expect != b.at(now, partName(key, w.Name)).revision
	}
	return io.Expect != b.at(now, key).revision || slices.ContainsFunc(io.Parts, stale) ||
		slices.ContainsFunc(io.Joined, func(other driver.JoinedIO) bool { return b.refuses(now, other.Key, *other.IO) })
}

func partName(key string, name record.PartName) string { return name.Kind + "." + key + "." + name.ID }

// outcomes is the model of outcomes.Index.
func (b *Bucket) outcomes(now moment, asOf clock.Instant) tickets.Outcomes {
	o := tickets.Outcomes{AsOf: asOf, Entries: map[tickets.EntryHash]struct{}{}}
	for name, e := range b.entries {
		if rest, isEntry := strings.CutPrefix(name, record.EntryKind+"."); isEntry && now < e.expires && bytes.Contains(e.value, []byte(`"entry":`)) {
			key, id, _ := strings.Cut(rest, ".")
			o.Entries[tickets.HashEntry(key, record.PartName{Kind: record.EntryKind, ID: id})] = struct{}{}
		}
	}
	return o
}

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
func (b *Bucket) Delete(now time.Duration, key string) {
	b.store(now, 0, key, []byte{}, retention.Terms{Lifetime: never})
	b.Republish(key, b.revision, []byte{})
}

func (b *Bucket) put(now moment, key string, value []byte, lifetime time.Duration) uint64 {
	last := b.last(now, key)
	terms := retention.ForValue(lifetime, last.revision == 0 || last.terms.Short && !b.Forgotten(b.revision+1), false)
	b.store(now, b.Lateness(), key, value, terms)
	b.Republish(key, b.revision, value)
	return b.revision
}

func (b *Bucket) store(now moment, late time.Duration, name string, value []byte, terms retention.Terms) {
	b.revision++
	subject := b.subjects[name]
	subject.Put(now, late, b.revision, value, terms)
	b.subjects[name], b.entries[name] = subject, subject.last(now).entry
}

func (b *Bucket) last(now moment, name string) message {
	subject := b.subjects[name]
	return subject.last(now)
}

// at returns the value of a name. A leftover reads as missing.
func (b *Bucket) at(now moment, name string) entry {
	found := b.last(now, name).entry
	if now >= found.expires || b.census.RulesOut(found.revision) {
		return entry{}
	}
	if latest := b.entries[name].revision; found.revision < latest && len(found.value) > 0 && b.revived == nil {
		b.revived = broken("ended", "revision %d of %s is back at %s, though %d replaced it", found.revision, name, showTime(now), latest)
	}
	return found
}

// sweep takes a census, and clears the leftovers that have no TTL.
func (b *Bucket) sweep(now moment) {
	census := retention.Census{UpTo: b.revision}
	for _, name := range slices.Sorted(maps.Keys(b.subjects)) {
		if live := b.at(now, name); live.revision != 0 {
			census.Live = append(census.Live, live.revision)
		} else if b.last(now, name).removed == never {
			b.store(now, 0, name, nil, retention.Clearing)
		}
	}
	slices.Sort(census.Live)
	b.census = retention.DecodeCensus(census.Encode(), b.revision+1)
}

// Crash restarts the server, just after a sweep if there is anything to clear.
func (b *Bucket) Crash(now time.Duration) {
	for name := range b.subjects {
		if b.last(now, name).removed == never && b.at(now, name).revision == 0 {
			b.sweep(now)
			break
		}
	}
	for name, subject := range b.subjects {
		subject.Crash(now)
		b.subjects[name] = subject
	}
}

// checkEndsStay crashes the server again and again, and checks that no value which was replaced has ever counted again.
func (b *Bucket) checkEndsStay(now moment) error {
	crashed := b.snapshot()
	crashed.revived = b.revived
	for _, later := range []time.Duration{0, 12 * time.Second, 14 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute} {
		crashed.Crash(now + later)
		for _, name := range slices.Sorted(maps.Keys(crashed.subjects)) {
			crashed.at(now+later, name)
		}
	}
	return crashed.revived
}

// snapshot returns what a leader that is cut off now goes on serving.
func (b *Bucket) snapshot() *Bucket {
	frozen := NewBucket(b.revision + 1)
	frozen.census = b.census
	maps.Copy(frozen.entries, b.entries)
	maps.Copy(frozen.subjects, b.subjects)
	return frozen
}
