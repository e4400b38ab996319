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

	// Coarse is the round trip above which a reading is worth taking again. An estimate that is
	// as wide lengthens leases by that much, and misdates a waiter's arrival by half of it.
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

// Interval is what a sidecar knows of the server's time. Early is never ahead of the
// fastest server's clock, and Late never behind the slowest's.
type Interval struct{ Early, Late Time }

// Middle is the best guess.
func (i Interval) Middle() Time { return i.Early + (i.Late-i.Early)/2 }

// Estimate follows the server's time. The zero value knows nothing.
type Estimate struct {
	at   Instant
	then Interval
}

// Known reports whether the server has been heard.
func (e *Estimate) Known() bool { return e.at != 0 }

// Observe takes in a time that the server read between sent and received.
func (e *Estimate) Observe(sent, received Instant, server Time) {
	trip := received.Sub(sent)
	seen := Interval{Early: server, Late: server.Add(trip+trip/driftDivisor) + 2} // both terms were rounded down
	if old := e.At(received); e.Known() && old.Early <= seen.Late && seen.Early <= old.Late {
		seen = Interval{Early: max(old.Early, seen.Early), Late: min(old.Late, seen.Late)}
	}
	e.at, e.then = received, seen
}

// Improvable reports whether the estimate is coarse, and a reading with this round trip would narrow it by much.
func (e *Estimate) Improvable(trip time.Duration) bool {
	return e.then.Late.Sub(e.then.Early) > max(Coarse, 2*trip)
}

// At returns the server's time at an instant, past or present.
func (e *Estimate) At(instant Instant) Interval {
	passed := instant.Sub(e.at)
	drift := passed.Abs()/driftDivisor + time.Microsecond
	return Interval{Early: e.then.Early.Add(passed - drift), Late: e.then.Late.Add(passed + drift)}
}

// When returns an instant after now at which to look whether t has surely come.
// For a distant t it is a little too soon, so that a better estimate is used for the rest.
func (e *Estimate) When(now Instant, t Time) Instant {
	left := max(t.Sub(e.At(now).Early), 0)
	return now.Add(left - left/(driftDivisor/4) + 100*time.Microsecond)
}
