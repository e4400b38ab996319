package client

import (
	"math"
	"time"
)

// instant is a reading of a monotonic clock that, unlike Go's, counts through a suspend of the machine.
type instant time.Duration

const (
	never instant = math.MaxInt64

	// maxSleep bounds each timer, since timers stand still during a suspend.
	maxSleep = 500 * time.Millisecond
)

func (t instant) add(d time.Duration) instant { return t + instant(d) }

func (t instant) left() time.Duration { return time.Duration(t - now()) }

func (t instant) age() time.Duration { return -t.left() }

func (t instant) passed() bool { return now() >= t }

// asTime reads Go's clock first, so that a pause between the two readings errs early.
func (t instant) asTime() time.Time {
	base := time.Now()
	return base.Add(t.left())
}
