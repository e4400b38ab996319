package store

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	batchIDHeader       = "Nats-Batch-Id"
	batchSequenceHeader = "Nats-Batch-Sequence"
	batchCommitHeader   = "Nats-Batch-Commit"

	firstToShareFsync = "2.15.0" // an older server syncs each write of a batch

	// A batch costs the server about six fsyncs, so writes wait for one only behind this many single ones.
	maxSingles = 12
	minBatch   = 8
	// singlesAfterRefusal is how many writes go singly after a batch was refused, which wastes all that is in it.
	singlesAfterRefusal = 512
)

// batcher lets the writes of different keys share an fsync. Replicated buckets do that by themselves; a single replica does not.
type batcher struct {
	store *Store

	mu       sync.Mutex
	singles  int       // in flight
	batching bool      // a batch is in flight
	waiting  []*queued // only while something is in flight; the caller bounds how many write at once
	resting  int       // writes that are yet to go singly
}

// queued is a write whose goroutine waits to be told what to do.
type queued struct {
	Write
	told chan order
}

// order has a queued write's goroutine send a batch, send the write alone, or return a result.
type order struct {
	batch    []*queued
	alone    bool
	revision uint64
	err      error
}

func batchingPays(config *jetstream.StreamConfig) bool {
	return config.Replicas == 1 && config.AllowAtomicPublish && !isOlder(config.Metadata[versionKey], firstToShareFsync)
}

func (b *batcher) write(ctx context.Context, w Write) (uint64, error) {
	q := &queued{Write: w, told: make(chan order, 1)}
	b.change(func() { b.waiting = append(b.waiting, q) })
	for {
		switch o := b.await(ctx, q); {
		case o.batch != nil:
			b.sendBatch(ctx, o.batch)
		case o.alone:
			defer b.change(func() { b.singles-- })
			return b.store.publish(ctx, b.store.checked(w))
		default:
			return o.revision, o.err
		}
	}
}

// await outlasts ctx only for a write that has been taken, whose batch has the context of an older write.
func (b *batcher) await(ctx context.Context, q *queued) order {
	select {
	case o := <-q.told:
		return o
	case <-ctx.Done():
	}
	b.change(func() {
		if i := slices.Index(b.waiting, q); i >= 0 {
			b.waiting = slices.Delete(b.waiting, i, i+1)
			q.told <- order{err: ctx.Err()}
		}
	})
	return <-q.told
}

// change makes a change under the mutex, and then starts what may start.
func (b *batcher) change(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	if !b.batching && b.resting == 0 && len(b.waiting) >= minBatch {
		b.waiting[0].told <- order{batch: b.waiting}
		b.batching, b.waiting = true, nil
	}
	for len(b.waiting) > 0 && (b.resting > 0 || !b.batching && b.singles < maxSingles) {
		b.waiting[0].told <- order{alone: true}
		b.singles, b.resting, b.waiting = b.singles+1, max(b.resting-1, 0), b.waiting[1:]
	}
}

func (b *batcher) sendBatch(ctx context.Context, batch []*queued) {
	last, err := b.store.publishBatch(ctx, batch)
	refused := errors.Is(err, ErrRefused) || hasCode(err, codeBatchesOff, codeBatchIncomplete, codeBatchTooLarge, codeTooManyBatches)
	b.change(func() {
		if b.batching = false; refused { // the refusal does not name the key
			b.waiting, b.resting = append(batch, b.waiting...), len(batch)+singlesAfterRefusal
		}
	})
	for i, q := range batch {
		if err == nil {
			q.told <- order{revision: last - uint64(len(batch)-1-i)}
		} else if !refused {
			q.told <- order{err: err}
		}
	}
}

// publishBatch returns the last of the writes' revisions, which follow each other.
func (s *Store) publishBatch(ctx context.Context, batch []*queued) (last uint64, err error) {
	if _, err := s.usable(); err != nil {
		return 0, err
	}
	id := rand.Text()
	for i, q := range batch {
		msg := s.checked(q.Write)
		msg.Header.Set(batchIDHeader, id)
		msg.Header.Set(batchSequenceHeader, strconv.Itoa(i+1))
		if i == len(batch)-1 {
			msg.Header.Set(batchCommitHeader, "1")
			return s.publish(ctx, msg)
		}
		_ = s.nc.PublishMsg(msg) // the server refuses a batch with a gap
	}
	return 0, nil
}
