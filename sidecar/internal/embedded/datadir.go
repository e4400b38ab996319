package embedded

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natslock/natslock/sidecar/internal/flock"
)

const ownerOnly = 0o700

// claimDataDir locks dir: two servers would open one store without complaint, and both grant.
func claimDataDir(dir string) (*os.File, error) {
	lock, err := closeAndLock(dir)
	if errors.Is(err, flock.ErrHeld) {
		return nil, fmt.Errorf("the data directory %s is in use by another sidecar; use that one, stop it, "+
			"or set NATSLOCK_DATA_DIR to another directory", dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the data directory: %w; set NATSLOCK_DATA_DIR to one that this user may write", err)
	}
	return lock, nil
}

func closeAndLock(dir string) (*os.File, error) {
	store := filepath.Join(dir, server.JetStreamStoreDir)
	if err := os.MkdirAll(store, ownerOnly); err != nil {
		return nil, err
	}
	if err := os.Chmod(store, ownerOnly); err != nil {
		return nil, err
	}
	// A directory that holds other things too, or a volume that belongs to root, keeps its mode.
	if entries, _ := os.ReadDir(dir); len(entries) == 1 {
		_ = os.Chmod(dir, ownerOnly)
	}
	return flock.Take(store, os.O_RDONLY)
}
