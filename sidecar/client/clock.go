package client

import (
	"math"
	"time"

	"github.com/natslock/natslock/internal/monotonic"
)

// instant is a reading of the monotonic clock.
type instant time.Duration

const never instant = math.MaxInt64

func now() instant { return instant(monotonic.Now()) }

func (t instant) add(d time.Duration) instant { return t + instant(d) }

func (t instant) left() time.Duration { return time.Duration(t - now()) }

func (t instant) age() time.Duration { return -t.left() }

func (t instant) passed() bool { return now() >= t }

// asTime reads Go's clock first, so that a pause between the two readings errs early.
func (t instant) asTime() time.Time {
	base := time.Now()
	return base.Add(t.left())
}
