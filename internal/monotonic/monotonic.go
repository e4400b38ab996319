// Package monotonic reads a clock that, unlike Go's, counts through a suspend of the machine.
package monotonic

import "time"

// MaxSleep bounds a timer that waits for a reading of this clock, since timers stand still during a suspend.
const MaxSleep = 500 * time.Millisecond

// Now returns the time since some fixed moment in the past.
func Now() time.Duration { return read() }
