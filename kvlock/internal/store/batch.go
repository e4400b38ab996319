package store

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	batchIDHeader       = "Nats-Batch-Id"
	batchSequenceHeader = "Nats-Batch-Sequence"
	batchCommitHeader   = "Nats-Batch-Commit"

	minBatchVersion = "2.15.0" // an older server syncs each write of a batch, so a batch gains nothing

	// A batch costs the server about six fsyncs. So writes go singly until maxSingles of them are in
	// flight, and a batch is sent only when at least minBatch more are waiting.
	maxSingles = 12
	minBatch   = 8
	// maxBatchMessages is the server's default limit.
	maxBatchMessages = 1000
	// One conflict fails a whole batch. So after a refused batch, this many writes go singly.
	unbatchedAfterRefusal = 512
)

// batcher lets the writes of different keys share an fsync. A replicated bucket does that by itself, but a single replica does not.
// It has no goroutine of its own: the first writer of each batch sends it.
type batcher struct {
	store *Store

	mu        sync.Mutex
	singles   int            // single writes in flight
	batching  bool           // a batch is in flight
	waiting   []*queuedWrite // only while something is in flight; the caller bounds how many write at once
	unbatched int            // how many more writes must go singly
}

// queuedWrite is a write whose goroutine waits for its next instruction.
type queuedWrite struct {
	Write
	next chan instruction
}

// instruction is one of three things: send this batch, send the write alone, or return this result.
type instruction struct {
	batch    []*queuedWrite
	alone    bool
	revision uint64
	err      error
}

func batchesShareFsync(config *jetstream.StreamConfig) bool {
	return config.Replicas == 1 && config.AllowAtomicPublish && !isOlder(config.Metadata[versionKey], minBatchVersion)
}

func (b *batcher) write(ctx context.Context, w Write) (uint64, error) {
	q := &queuedWrite{Write: w, next: make(chan instruction, 1)}
	b.update(func() { b.waiting = append(b.waiting, q) })
	for {
		switch next := b.await(ctx, q); {
		case next.batch != nil:
			b.sendBatch(ctx, next.batch)
		case next.alone:
			defer b.update(func() { b.singles-- })
			return b.store.writeAlone(ctx, w)
		default:
			return next.revision, next.err
		}
	}
}

// await returns the write's next instruction. If ctx ends when the write is already in a batch, it still waits for
// that batch. This is brief, as the batch runs under the context of an older write.
func (b *batcher) await(ctx context.Context, q *queuedWrite) instruction {
	select {
	case next := <-q.next:
		return next
	case <-ctx.Done():
	}
	b.update(func() {
		if i := slices.Index(b.waiting, q); i >= 0 {
			b.waiting = slices.Delete(b.waiting, i, i+1)
			q.next <- instruction{err: ctx.Err()}
		}
	})
	return <-q.next
}

// update calls f under the mutex, and then starts the batch or the single writes that may now go.
func (b *batcher) update(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	if !b.batching && b.unbatched == 0 && len(b.waiting) >= minBatch {
		n := fitInBatch(b.waiting)
		b.waiting[0].next <- instruction{batch: b.waiting[:n:n]}
		b.batching, b.waiting = true, b.waiting[n:]
	}
	for len(b.waiting) > 0 && (b.unbatched > 0 || !b.batching && b.singles < maxSingles) {
		b.waiting[0].next <- instruction{alone: true}
		b.singles, b.unbatched, b.waiting = b.singles+1, max(b.unbatched-1, 0), b.waiting[1:]
	}
}

// fitInBatch returns how many of the first writes go in one batch. It is at least one.
func fitInBatch(writes []*queuedWrite) int {
	messages := 0
	for i, q := range writes {
		if messages += q.messageCount(); messages > maxBatchMessages && i > 0 {
			return i
		}
	}
	return len(writes)
}

func (b *batcher) sendBatch(ctx context.Context, batch []*queuedWrite) {
	var messages []*nats.Msg
	for _, q := range batch {
		messages = b.store.appendMessages(messages, q.Write)
	}
	last, err := b.store.publishBatch(ctx, messages)
	refused := errors.Is(err, ErrRefused) || hasCode(err, codeBatchesOff, codeBatchIncomplete, codeBatchTooLarge, codeTooManyBatches)
	b.update(func() {
		if b.batching = false; refused { // nothing was stored, and the refusal does not name the key, so each write is sent again alone
			b.waiting, b.unbatched = append(batch, b.waiting...), len(batch)+unbatchedAfterRefusal
		}
	})
	revision := last - uint64(len(messages))
	for _, q := range batch {
		if revision += uint64(q.messageCount()); err == nil {
			q.next <- instruction{revision: revision}
		} else if !refused {
			q.next <- instruction{err: err}
		}
	}
}

// publishBatch returns the revision of the last write. The writes of a batch get consecutive revisions.
func (s *Store) publishBatch(ctx context.Context, batch []*nats.Msg) (last uint64, err error) {
	if _, err := s.usable(); err != nil {
		return 0, err
	}
	return s.publish(ctx, s.sendAllButLast(batch))
}

// sendAllButLast begins a batch, and returns the message that commits it.
func (s *Store) sendAllButLast(batch []*nats.Msg) *nats.Msg {
	id, last := rand.Text(), batch[len(batch)-1]
	for i, msg := range batch {
		msg.Header.Set(batchIDHeader, id)
		msg.Header.Set(batchSequenceHeader, strconv.Itoa(i+1))
		if msg != last {
			_ = s.nc.PublishMsg(msg) // the server refuses a batch with a gap
		}
	}
	last.Header.Set(batchCommitHeader, "1")
	return last
}
