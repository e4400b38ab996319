package socket

import (
	"time"

	"golang.org/x/sys/unix"
)

// hangUpRecheck is only a backstop: epoll reports a hang-up at once.
const hangUpRecheck = time.Minute

func pidOf(fd int) int {
	credentials, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0
	}
	return int(credentials.Pid)
}
