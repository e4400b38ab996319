package driver

import "github.com/natslock/natslock/kvlock/internal/clock"

// timer is the time of the current step, and the earliest time at which some part wants another.
type timer struct{ now, wake clock.Instant }

func (t *timer) wakeBy(at clock.Instant) { t.wake = min(t.wake, at) }

// reached reports whether at has come. If it has not, it asks for a step at that time.
func (t *timer) reached(at clock.Instant) bool {
	if at > t.now {
		t.wakeBy(at)
	}
	return at <= t.now
}
