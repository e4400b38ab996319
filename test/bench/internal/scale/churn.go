package scale

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/internal/child"
)

const (
	churnAtOnce   = 500
	churnMaxBytes = 64 << 20
	waitOneIn     = 10 // of the keys has a ticket that must wait

	// The targets.
	cappedMegabytes = 268 // 256 MiB
	listSeconds     = 10
	listedRecords   = 250_000 // listSeconds applies at this many
)

// sender sends requests, and returns once each has been answered with want.
type sender func(ctx context.Context, want protocol.Result, requests ...protocol.Request) error

// MeasureChurn takes each of many keys once, with a day-long lease or a month-long ticket, and soon releases it.
// A refusal fails the run.
func (p Plan) MeasureChurn(ctx context.Context) ([]Figure, error) {
	return p.withSidecar(ctx, func(b *bench) error { return b.churnAll(ctx, b.wire.expect) })
}

// MeasureCappedChurn is MeasureChurn in a bucket with a max_bytes. A released key keeps its room until a sweep has
// cleared it, so a client that is faster than that fills the bucket. It repeats the locks that are refused.
// A refused unlock or await still fails the run.
func (p Plan) MeasureCappedChurn(ctx context.Context) ([]Figure, error) {
	return p.withSidecar(ctx, func(b *bench) error {
		if err := b.sidecar.SetMaxBytes(ctx, churnMaxBytes); err != nil {
			return err
		}
		var longest time.Duration
		err := b.churnAll(ctx, func(ctx context.Context, want protocol.Result, locks ...protocol.Request) error {
			waited, err := b.wire.insist(ctx, want, locks)
			longest = max(longest, waited)
			return err
		})
		b.note(longest.Seconds(), "s", 0, "the longest wait for room")
		return err
	})
}

func (b *bench) churnAll(ctx context.Context, lock sender) error {
	var most float64
	start := time.Now()
	for from := 0; from < b.Keys; from += churnAtOnce {
		if err := b.churn(ctx, lock, from, min(from+churnAtOnce, b.Keys)); err != nil {
			return err
		}
		now, err := b.megabytes()
		if err != nil {
			return err
		}
		most = max(most, now)
	}
	b.note(time.Since(start).Seconds(), "s", 0, "taking and releasing %d keys with long leases and tickets", b.Keys)
	b.note(most, "MB", cappedMegabytes, "the most memory meanwhile")
	start = time.Now()
	if err := child.Await(ctx, stepLimit, b.isEmpty); err != nil {
		return err
	}
	b.note(time.Since(start).Seconds(), "s", emptiedSeconds, "from the last of those unlocks to an empty bucket")
	return nil
}

func (b *bench) churn(ctx context.Context, lock sender, from, to int) error {
	const day, month = 24 * time.Hour, 30 * 24 * time.Hour
	var locks, waits, unlocks, awaits, lastUnlocks []protocol.Request
	for i := from; i < to; i++ {
		key := refOf(i).Key
		lease, ticket := lockOf(key, workflow(i)), ticketOf(key, workflow(i))
		lease.TTL, ticket.TTL, ticket.Wait = protocol.MillisOf(day), protocol.MillisOf(month), protocol.MillisOf(month)
		unlocks = append(unlocks, unlockOf(key, workflow(i)))
		if i%2 == 1 {
			locks = append(locks, ticket)
			continue
		}
		locks = append(locks, lease)
		if i%waitOneIn == 0 {
			ticket.Owner = "next"
			waits, awaits, lastUnlocks = append(waits, ticket), append(awaits, awaitOf(key, "next")), append(lastUnlocks, unlockOf(key, "next"))
		}
	}
	for _, step := range []struct {
		send     sender
		want     protocol.Result
		requests []protocol.Request
	}{
		{lock, protocol.ResultSuccess, locks}, {lock, protocol.ResultPending, waits}, {b.wire.expect, protocol.ResultSuccess, unlocks},
		{b.wire.expect, protocol.ResultSuccess, awaits}, {b.wire.expect, protocol.ResultSuccess, lastUnlocks},
	} {
		if err := step.send(ctx, step.want, step.requests...); err != nil {
			return err
		}
	}
	return nil
}

// listAll times the command over every lock that is held.
func (b *bench) listAll(ctx context.Context) error {
	start := time.Now()
	out, err := exec.CommandContext(ctx, b.Programs.Natslock, "list", "orders/", "--socket", b.sidecar.Socket(0)).Output()
	took := time.Since(start)
	if rows := bytes.Count(out, []byte("\n")) - 1; err != nil || rows != b.Locks {
		return fmt.Errorf("natslock list gave %d of %d locks: %w", rows, b.Locks, err)
	}
	b.note(took.Seconds(), "s", map[int]float64{listedRecords: listSeconds}[b.Locks], "`natslock list` of %d locks", b.Locks)
	now, err := b.megabytes()
	b.note(now, "MB", 0, "memory after that")
	return err
}
