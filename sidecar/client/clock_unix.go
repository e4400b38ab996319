//go:build linux || darwin

package client

import "golang.org/x/sys/unix"

func now() instant {
	var ts unix.Timespec
	if err := unix.ClockGettime(suspendProofClock, &ts); err != nil {
		panic("natslock: no lease can be timed without the monotonic clock: " + err.Error())
	}
	return instant(ts.Nano())
}
