package socket

import (
	"time"

	"golang.org/x/sys/unix"
)

// hangUpRecheck is short, as kqueue need not wake a reader a second time after a half-close.
const hangUpRecheck = 100 * time.Millisecond

func pidOf(fd int) int {
	pid, err := unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	if err != nil {
		return 0
	}
	return pid
}
