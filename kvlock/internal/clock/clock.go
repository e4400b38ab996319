// Package clock works out the NATS server's time from a sidecar's monotonic clock.
// It reads no clock itself, and no sidecar's wall clock plays a part.
package clock

import (
	"math"
	"time"
)

const (
	// Margin is how far the clocks of the NATS servers may differ.
	Margin = 100 * time.Millisecond

	// Coarse is the round trip above which it is worth asking for the time again. An estimate is as
	// uncertain as its round trip is long. Leases grow by that much, and a waiter's arrival is off by half of it.
	Coarse = 10 * time.Millisecond

	// driftDivisor bounds how fast a monotonic clock and a server's run apart: by one part in this many.
	driftDivisor = 2000
)

// Instant is a reading of one sidecar's monotonic clock. Real readings are above zero.
type Instant time.Duration

// Never is later than every reading.
const Never Instant = math.MaxInt64

// Add returns the instant d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns how long after j i is.
func (i Instant) Sub(j Instant) time.Duration { return time.Duration(i - j) }

// Time is the NATS server's time, in microseconds since 1970.
type Time int64

// TimeOf converts t.
func TimeOf(t time.Time) Time { return Time(t.UnixMicro()) }

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Sub returns how long after u t is.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t-u) * time.Microsecond }

// Shown returns t as replies have it: in UTC, to the millisecond.
func (t Time) Shown() time.Time { return time.UnixMicro(int64(t)).UTC().Truncate(time.Millisecond) }

// Interval is what a sidecar knows of the server's time. The true time lies between the two: Early is never
// ahead of the fastest server's clock, and Late is never behind the slowest's.
type Interval struct{ Early, Late Time }

// Middle is the best guess.
func (i Interval) Middle() Time { return i.Early + (i.Late-i.Early)/2 }

// Estimate tracks the server's time. The zero value knows nothing.
type Estimate struct {
	observedAt Instant
	observed   Interval // the server's time at observedAt
}

// Known reports whether Observe has been called.
func (e *Estimate) Known() bool { return e.observedAt != 0 }

// Observe takes a time that the server read between sent and received. If that agrees with the
// estimate, it narrows it. If not, the server's clock has been set, and it replaces the estimate.
func (e *Estimate) Observe(sent, received Instant, server Time) {
	trip := received.Sub(sent)
	seen := Interval{Early: server, Late: server.Add(trip+trip/driftDivisor) + 2} // both terms were rounded down
	if old := e.At(received); e.Known() && old.Early <= seen.Late && seen.Early <= old.Late {
		seen = Interval{Early: max(old.Early, seen.Early), Late: min(old.Late, seen.Late)}
	}
	e.observedAt, e.observed = received, seen
}

// Improvable reports whether the estimate is coarse, and a reading with this round trip would narrow it by much.
func (e *Estimate) Improvable(trip time.Duration) bool {
	return e.observed.Late.Sub(e.observed.Early) > max(Coarse, 2*trip)
}

// At returns the server's time at an instant, past or present.
func (e *Estimate) At(instant Instant) Interval {
	passed := instant.Sub(e.observedAt)
	drift := passed.Abs()/driftDivisor + time.Microsecond
	return Interval{Early: e.observed.Early.Add(passed - drift), Late: e.observed.Late.Add(passed + drift)}
}

// When returns when to wake up and check whether the server's time has surely reached t. It is always after now.
// For a distant t it is a little early, so that the rest of the wait is worked out from a newer estimate.
func (e *Estimate) When(now Instant, t Time) Instant {
	left := max(t.Sub(e.At(now).Early), 0)
	return now.Add(left - left/(driftDivisor/4) + 100*time.Microsecond)
}

// Within returns how long a sidecar can wait by its own clock, and be sure that no more than d has passed on the server's.
func Within(d time.Duration) time.Duration { return d - d.Abs()/driftDivisor }

// Earlier returns the earlier of two times or instants, and takes 0 for none.
func Earlier[T Time | Instant](a, b T) T {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
