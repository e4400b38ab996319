package embedded

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natslock/natslock/sidecar/internal/flock"
)

const (
	ownerOnly = 0o700
	lockFile  = "store.lock"
)

// dirLock keeps other sidecars out of a data directory: two servers would open one store without complaint, and both grant.
type dirLock struct {
	file  *os.File
	store *os.File // the first release locks only the store's directory; nil where that cannot be locked
}

func lockDataDir(dir string) (*dirLock, error) {
	lock := new(dirLock)
	err := lock.take(dir)
	if err == nil {
		return lock, nil
	}
	lock.release()
	if errors.Is(err, flock.ErrHeld) {
		return nil, fmt.Errorf("the data directory %s is %w by another sidecar; use that one, stop it, "+
			"or set NATSLOCK_DATA_DIR to another directory", dir, flock.ErrHeld)
	}
	return nil, fmt.Errorf("cannot use the data directory: %w; set NATSLOCK_DATA_DIR to one that this user may write", err)
}

func (l *dirLock) take(dir string) (err error) {
	store := filepath.Join(dir, server.JetStreamStoreDir)
	if err := os.MkdirAll(store, ownerOnly); err != nil {
		return err
	}
	if err := os.Chmod(store, ownerOnly); err != nil {
		return err
	}
	// A directory that holds other things too, or a volume that belongs to root, keeps its mode.
	if entries, _ := os.ReadDir(dir); len(entries) == 1 {
		_ = os.Chmod(dir, ownerOnly)
	}
	// Where the file system refuses this lock, the first release cannot start at all, so only ErrHeld matters.
	if l.store, err = flock.Dir(store); errors.Is(err, flock.ErrHeld) {
		return err
	}
	l.file, err = flock.File(filepath.Join(dir, lockFile))
	return err
}

func (l *dirLock) release() {
	l.file.Close() // a nil file only returns an error
	l.store.Close()
}

// inUse reports whether a sidecar has the directory locked. It creates nothing.
func inUse(dir string) bool {
	store, err := flock.Dir(filepath.Join(dir, server.JetStreamStoreDir))
	if err == nil {
		store.Close()
	}
	return errors.Is(err, flock.ErrHeld)
}
