package store

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/natslock/natslock/kvlock/internal/keyname"
	"github.com/natslock/natslock/kvlock/internal/retention"
)

const (
	// The subjects are remembered in two generations, each of at most this many and this long.
	maxLatest     = 100_000
	latestKeptFor = time.Minute

	// leftoverFor is how long a leftover that a read has found is taken to be still there.
	leftoverFor = 5 * time.Second
)

// latest remembers the last message that this sidecar has seen of each subject, as a write needs two facts that its
// caller does not have: whether it replaces a short value, and the revision of a leftover on a subject that reads as missing.
// Forgetting is safe, and so is a clash of two names' hashes, as the server checks the revision. It is safe for concurrent use.
type latest struct {
	seed  maphash.Seed
	start time.Time

	mu         sync.Mutex
	young, old map[uint64]sighting
	youngSince time.Duration
}

// sighting is one message. Its times count from latest.start.
type sighting struct {
	revision     uint64
	short        bool
	passes, goes time.Duration // when it becomes a leftover, and when the server removes it
}

func newLatest() *latest {
	return &latest{seed: maphash.MakeSeed(), start: time.Now(), young: map[uint64]sighting{}}
}

// stored notes a message that has just been written.
func (l *latest) stored(name string, revision uint64, terms retention.Terms) {
	l.update(name, func(known sighting, now time.Duration) sighting {
		if revision <= known.revision {
			return known // a hint that is late, or of this sidecar's own write
		}
		return sight(revision, terms, now)
	})
}

// gone notes that a read has found no message.
func (l *latest) gone(name string) {
	hash := maphash.String(l.seed, name)
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.young, hash)
	delete(l.old, hash)
}

// read notes the message that a read has found.
func (l *latest) read(name string, revision uint64, terms retention.Terms, age time.Duration, counts bool) {
	l.update(name, func(known sighting, now time.Duration) sighting {
		if counts && revision < known.revision { // the read began before a write
			return known
		}
		found := sight(revision, terms, now-max(age, 0))
		if !counts {
			found.passes = now
		}
		if found.goes <= now { // the server is late, or has lost its TTL in a crash
			found.goes = now + leftoverFor
		}
		return found
	})
}

func sight(revision uint64, terms retention.Terms, written time.Duration) sighting {
	s := sighting{revision: revision, short: terms.Short, passes: forever, goes: forever}
	if terms.Lifetime != forever {
		s.passes = written + terms.Lifetime
	}
	if terms.TTL > 0 {
		s.goes = written + terms.TTL + ttlLateness
	}
	return s
}

// ttlLateness is how often the server looks for messages whose TTL has passed.
const ttlLateness = 250 * time.Millisecond

// replaced is what a write goes over.
type replaced struct {
	revision uint64 // that the write must expect
	short    bool   // or missing
	going    bool   // the server removes the subject's last message at about this time, so the write may well be refused
}

// replaced returns what a write goes over, where its caller expects a revision or 0.
func (l *latest) replaced(name string, expect uint64) replaced {
	known, now := l.find(name), time.Since(l.start)
	r := replaced{revision: expect, going: known.revision != 0 && (known.goes-now).Abs() < 2*ttlLateness}
	switch {
	case known.revision != 0 && (expect == known.revision || expect == 0 && known.passes <= now && now < known.goes):
		r.revision, r.short = known.revision, known.short
	case expect == 0:
		r.short = true
	}
	return r
}

// HasSeenValue reports whether a key most likely has a value, so that a write which expects none would be refused.
func (s *Store) HasSeenValue(key string) bool {
	l := s.state.Load().latest
	return time.Since(l.start) < l.find(keyname.Escape(key)).passes
}

func (l *latest) find(name string) sighting {
	hash := maphash.String(l.seed, name)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.get(hash)
}

func (l *latest) get(hash uint64) sighting {
	if known, ok := l.young[hash]; ok {
		return known
	}
	return l.old[hash]
}

func (l *latest) update(name string, change func(known sighting, now time.Duration) sighting) {
	hash, now := maphash.String(l.seed, name), time.Since(l.start)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.young[hash] = change(l.get(hash), now)
	l.ageLocked(now)
}

// age lets a sidecar that has become idle give the memory back.
func (l *latest) age() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ageLocked(time.Since(l.start))
}

func (l *latest) ageLocked(now time.Duration) {
	if len(l.young) >= maxLatest || now-l.youngSince > latestKeptFor {
		l.old, l.young, l.youngSince = l.young, map[uint64]sighting{}, now
	}
}
