//go:build linux || darwin

package monotonic

import (
	"time"

	"golang.org/x/sys/unix"
)

func read() time.Duration {
	var ts unix.Timespec
	if err := unix.ClockGettime(suspendProofClock, &ts); err != nil {
		panic("natslock: no lease can be timed without the monotonic clock: " + err.Error())
	}
	return time.Duration(ts.Nano())
}
