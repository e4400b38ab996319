// Package scan reads the records of many keys, for list and watch. It writes nothing, and uses no driver.
package scan

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/loop"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/store"
)

const (
	// A page ends, however short, when it has read this many records, or for this long.
	maxScanned  = 2000
	maxScanTime = 500 * time.Millisecond

	// ReadsAtOnce is how many keys a caller of Read should ask for.
	ReadsAtOnce = 16
)

// Scanner is safe for concurrent use.
type Scanner struct {
	store *store.Store
	clock func() *clock.Estimate
	busy  chan struct{} // one page at a time, since the names of a large bucket take much memory

	indexBusy chan struct{} // guards index; unlike a mutex, it lets a request stop waiting
	index     index
	dropIndex *time.Timer
}

// New returns a scanner that takes the server's time from serverClock.
func New(bucket *store.Store, serverClock func() *clock.Estimate) *Scanner {
	s := &Scanner{store: bucket, clock: serverClock, busy: make(chan struct{}, 1), indexBusy: make(chan struct{}, 1)}
	s.dropIndex = s.newIndexTimer()
	return s
}

// Entry is a key's record, as it was read.
type Entry struct {
	Key    string
	Record *record.Record // nil if it is damaged, or needs a later release
	Bytes  int
}

// Page visits the keys that have a prefix and come after a key, in order. If it stops early, it returns the last one.
func (s *Scanner) Page(ctx context.Context, prefix, after string, visit func(Entry) (more bool)) (next string, err error) {
	select {
	case s.busy <- struct{}{}:
		defer func() { <-s.busy }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	keys, err := s.store.Keys(ctx, func(key string) bool { return key > after && strings.HasPrefix(key, prefix) })
	if err != nil {
		return "", err
	}
	return s.visit(ctx, keys, visit)
}

// visit is Page for keys that are known, and in order.
func (s *Scanner) visit(ctx context.Context, keys []string, visit func(Entry) (more bool)) (next string, err error) {
	began, scanned := loop.Now(), 0
	for some := range slices.Chunk(keys, ReadsAtOnce) {
		entries, err := s.Read(ctx, some)
		if err != nil {
			return "", err
		}
		late := loop.Now().Sub(began) > maxScanTime
		for i, e := range entries {
			scanned++
			enough := !visit(e) || scanned == maxScanned || late && i == len(entries)-1
			if enough && scanned < len(keys) {
				return e.Key, nil
			}
		}
	}
	return "", nil
}

// Read reads some keys at the same time.
func (s *Scanner) Read(ctx context.Context, keys []string) ([]Entry, error) {
	entries, errs := make([]Entry, len(keys)), make([]error, len(keys))
	var reads sync.WaitGroup
	for i, key := range keys {
		reads.Go(func() {
			value, revision, err := s.store.Read(ctx, key)
			decoded, _ := record.Decode(value, revision)
			entries[i], errs[i] = Entry{Key: key, Record: decoded, Bytes: len(value)}, err
		})
	}
	reads.Wait()
	return entries, cmp.Or(errs...)
}
