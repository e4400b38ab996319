package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/natslock/natslock/sidecar/internal/flock"
)

const (
	maxPathBytes = len(unix.RawSockaddrUnix{}.Path) - 1
	probeTimeout = time.Second
)

var errInUse = errors.New("another process listens there; use that sidecar, stop it, or set NATSLOCK_SOCKET to another path")

// claim is a listening socket, and the lock that keeps a second sidecar from taking it for a dead one's.
type claim struct {
	listener *net.UnixListener
	lock     *os.File
}

func (c claim) release() {
	c.listener.Close()
	c.lock.Close()
}

func claimPath(path string, mode fs.FileMode) (claim, error) {
	if len(path) > maxPathBytes {
		return claim{}, fmt.Errorf("a socket's path has at most %d bytes; set NATSLOCK_SOCKET to a shorter one", maxPathBytes)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return claim{}, advise(err)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return claim{}, errors.New("something that is not a socket is there; move it, or set NATSLOCK_SOCKET to another path")
	}
	lock, err := flock.File(path + ".lock")
	if err != nil {
		return claim{}, advise(err)
	}
	listener, err := replaceDead(path, mode)
	if err != nil {
		lock.Close()
		return claim{}, advise(err)
	}
	return claim{listener, lock}, nil
}

func advise(err error) error {
	if errors.Is(err, flock.ErrHeld) || errors.Is(err, unix.EADDRINUSE) {
		return errInUse
	}
	return fmt.Errorf("%w; set NATSLOCK_SOCKET to a path that this user may write", err)
}

// replaceDead removes a socket only if it refuses connections: any other failure may be a live, busy listener.
func replaceDead(path string, mode fs.FileMode) (*net.UnixListener, error) {
	probe, err := net.DialTimeout("unix", path, probeTimeout)
	if err == nil {
		probe.Close()
	} else if errors.Is(err, unix.ECONNREFUSED) {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	return listen(path, mode)
}

func listen(path string, mode fs.FileMode) (*net.UnixListener, error) {
	// On Linux the file is born with the descriptor's mode, so it is never open to others, whatever the umask.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = unix.Fchmod(int(fd), uint32(mode)) })
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, mode); err != nil {
		listener.Close()
		return nil, err
	}
	return listener.(*net.UnixListener), nil
}
