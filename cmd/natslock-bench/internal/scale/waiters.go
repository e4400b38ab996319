package scale

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/natslock/natslock/cmd/internal/child"
	"github.com/natslock/natslock/cmd/natslock-bench/internal/race"
	"github.com/natslock/natslock/sidecar/client"
)

const (
	queueKey = "queue"

	quietAfter    = time.Second // from the last arrival
	idleTime      = 10 * time.Second
	idleWriteRate = 0.2 // a second; a record's own upkeep, far from a write for each waiter
)

// MeasureWaiters compares a hand-off in a long queue with one in a queue of a tenth, and counts the writes while it waits.
func (p Plan) MeasureWaiters(ctx context.Context) ([]Figure, error) {
	var short time.Duration
	first, err := p.withSidecar(ctx, func(b *bench) error {
		return b.withQueue(ctx, p.Waiters/10, func(ctx context.Context, q *queue) (err error) {
			short, err = q.timeHandOff(ctx)
			return err
		})
	})
	if err != nil {
		return first, err
	}
	second, err := p.withSidecar(ctx, func(b *bench) error {
		return b.withQueue(ctx, p.Waiters, func(ctx context.Context, q *queue) error { return q.compare(ctx, short) })
	})
	return append(first, second...), err
}

// queue keeps its length, since each waiter lines up again after its turn.
type queue struct {
	*bench
	length   int
	first    client.Grant // holds up all the others until the hand-offs begin
	guard    race.Guard
	handOffs atomic.Int64
}

// withQueue calls measure once all wait. Its context ends with the error of a waiter.
func (b *bench) withQueue(ctx context.Context, length int, measure func(context.Context, *queue) error) (err error) {
	q := &queue{bench: b, length: length}
	if q.first, err = b.client.Acquire(ctx, queueKey, longLease); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	for range length {
		go func() { fail(q.takeTurns(context.WithoutCancel(ctx))) }() // until the client closes
	}
	if err := child.Await(ctx, stepLimit, q.full); err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return measure(ctx, q)
}

func (q *queue) takeTurns(ctx context.Context) error {
	for {
		grant, err := q.client.Acquire(ctx, queueKey, longLease)
		if err != nil {
			return err
		}
		q.handOffs.Add(1)
		if err := q.guard.Pass(queueKey); err != nil {
			return err
		}
		if _, err := q.client.Unlock(ctx, grant.Ref()); err != nil {
			return err
		}
	}
}

func (q *queue) full(ctx context.Context) error {
	status, err := q.client.Status(ctx, queueKey)
	if err == nil && status.WaiterCount < q.length {
		return fmt.Errorf("only %d of %d waiters are queued", status.WaiterCount, q.length)
	}
	return err
}

func (q *queue) compare(ctx context.Context, short time.Duration) error {
	if err := q.countIdleWrites(ctx); err != nil {
		return err
	}
	long, err := q.timeHandOff(ctx)
	if err == nil {
		q.note(float64(long)/float64(short), "×", sameCost, "a hand-off with %d waiters, against %d", q.length, q.length/10)
	}
	return err
}

func (q *queue) countIdleWrites(ctx context.Context) error {
	if err := sleep(ctx, quietAfter); err != nil {
		return err
	}
	before, beforeErr := q.sidecar.Writes(ctx)
	sleepErr := sleep(ctx, idleTime)
	after, afterErr := q.sidecar.Writes(ctx)
	if err := errors.Join(beforeErr, sleepErr, afterErr); err != nil {
		return err
	}
	q.note(float64(after-before)/idleTime.Seconds(), "a second", idleWriteRate, "writes while %d waiters are idle", q.length)
	return nil
}

// timeHandOff sets the queue going, and returns the mean time between two grants in the median round.
func (q *queue) timeHandOff(ctx context.Context) (time.Duration, error) {
	if _, err := q.client.Unlock(ctx, q.first.Ref()); err != nil {
		return 0, err
	}
	var rounds []time.Duration
	for range q.Rounds {
		start, before := time.Now(), q.handOffs.Load()
		if err := sleep(ctx, q.Turn); err != nil {
			return 0, err
		}
		rounds = append(rounds, time.Since(start)/time.Duration(max(1, q.handOffs.Load()-before)))
	}
	slices.Sort(rounds)
	q.note(millis(race.Median(rounds)), "ms", 0, "a hand-off with %d waiters", q.length)
	return race.Median(rounds), nil
}
