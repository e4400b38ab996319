package store

// A sidecar on a cluster keeps a copy of each value that it has written, for when the server refuses reads.
// A copy is used only for the very revision that the bucket's leader names, so an old one does no harm.

import (
	"context"
	"sync"
	"time"

	"github.com/natslock/natslock/internal/concurrent"
)

const (
	maxCopyBytes = 32 << 20
	copyOverhead = 128 // of a map entry
	// A copy outlasts its value's lifetime, to show that the message is a leftover, until the server or a sweep has removed that.
	leftoverCopyFor = time.Minute
	dropCopiesEvery = 10 * time.Second

	// Every sidecar gets a question on this topic.
	copyTopic   Topic[wantedCopy, []byte] = "copy"
	copyTimeout                           = 500 * time.Millisecond
)

type wantedCopy struct {
	Key      string `json:"key"`
	Revision uint64 `json:"revision"`
}

// copies holds the last value that this sidecar wrote to each key. It is safe for concurrent use.
type copies struct {
	mu    sync.Mutex
	byKey map[string]valueCopy
	bytes int
}

func newCopies() *copies { return &copies{byKey: map[string]valueCopy{}} }

type valueCopy struct {
	value    []byte
	revision uint64
	passes   time.Time
}

func (c valueCopy) size(key string) int { return copyOverhead + len(key) + cap(c.value) }

// keep makes room by dropping copies at random.
func (c *copies) keep(key string, value []byte, revision uint64, lifetime time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	added := valueCopy{value: value, revision: revision, passes: time.Now().Add(lifetime)}
	c.drop(key)
	c.bytes += added.size(key)
	for other := range c.byKey {
		if c.bytes <= maxCopyBytes {
			break
		}
		c.drop(other)
	}
	c.byKey[key] = added
}

func (c *copies) drop(key string) {
	if old, ok := c.byKey[key]; ok {
		c.bytes -= old.size(key)
		delete(c.byKey, key)
	}
}

// get returns an empty value for a leftover.
func (c *copies) get(key string, revision uint64) (value []byte, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept, ok := c.byKey[key]
	if !ok || kept.revision != revision || time.Now().After(kept.passes) {
		return nil, ok && kept.revision == revision
	}
	return kept.value, true
}

// dropPassed frees the values that have passed. It forgets their revisions only while sweeps can run.
func (c *copies) dropPassed(now time.Time, swept bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, kept := range c.byKey {
		if since := now.Sub(kept.passes); swept && since > leftoverCopyFor {
			c.drop(key)
		} else if since > 0 {
			c.bytes -= cap(kept.value)
			c.byKey[key] = valueCopy{revision: kept.revision, passes: kept.passes}
		}
	}
}

// findCopy looks for a revision's value here, and then asks the other sidecars. Only the one that has it answers.
func (s *Store) findCopy(ctx context.Context, key string, revision uint64) (value []byte, found bool) {
	current, err := s.usable()
	if err != nil {
		return nil, false
	}
	if value, found := current.copies.get(key, revision); found {
		return value, true
	}
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	value, err = copyTopic.Ask(ctx, s, Everybody, wantedCopy{key, revision})
	return value, err == nil
}

// ServeCopies answers other sidecars' questions for copies, until ctx ends.
func (s *Store) ServeCopies(ctx context.Context) {
	copyTopic.Serve(ctx, s, Everybody, func(w wantedCopy) ([]byte, bool) { return s.state.Load().copies.get(w.Key, w.Revision) })
}

// DropCopies drops the copies that have passed, until ctx ends.
func (s *Store) DropCopies(ctx context.Context) {
	concurrent.Receive(ctx, time.Tick(dropCopiesEvery), func(now time.Time) {
		current := s.state.Load()
		current.copies.dropPassed(now, !current.census.Load().frozen)
	})
}
