package client

import (
	"math"
	"time"

	"github.com/natslock/natslock/internal/monotonic"
	"github.com/natslock/natslock/protocol"
)

// instant is a reading of the monotonic clock.
type instant time.Duration

const never instant = math.MaxInt64

func now() instant { return instant(monotonic.Now()) }

func (t instant) add(d time.Duration) instant { return t + instant(d) }

func (t instant) left() time.Duration { return time.Duration(t - now()) }

func (t instant) age() time.Duration { return -t.left() }

func (t instant) passed() bool { return now() >= t }

// asTime reads Go's clock first, so that a pause between the two readings makes the result early, never late.
func (t instant) asTime() time.Time {
	base := time.Now()
	return base.Add(t.left())
}

// millisUp rounds away from zero, so that a short duration does not become zero, which means the default.
func millisUp(d time.Duration) protocol.Millis {
	m := protocol.MillisOf(d)
	switch rest := d % time.Millisecond; {
	case rest > 0:
		return m + 1
	case rest < 0:
		return m - 1 // a negative duration stays negative, so that validation refuses it
	}
	return m
}
