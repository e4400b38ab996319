package embedded

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natslock/natslock/sidecar/internal/embedded/disk"
)

// restoreOwner gives the files that root has made to the owner of the store, who is the sidecar's user.
func restoreOwner(dir string, owner *syscall.Stat_t) error {
	if os.Geteuid() != 0 || owner.Uid == 0 {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	paths, _ := fs.Glob(root.FS(), oldPrefix+"*")
	for _, path := range append(paths, server.JetStreamStoreDir, disk.MarksDir, lockFile) {
		err = errors.Join(err, fs.WalkDir(root.FS(), path, func(path string, _ fs.DirEntry, err error) error {
			if errors.Is(err, fs.ErrNotExist) { // there may be no marks yet
				return nil
			}
			return root.Lchown(path, int(owner.Uid), int(owner.Gid))
		}))
	}
	return err
}

// storeOwner returns who owns the first that exists of the store, the marks and the data directory.
func storeOwner(dir string) (owner *syscall.Stat_t, err error) {
	owner = new(syscall.Stat_t)
	for _, name := range []string{server.JetStreamStoreDir, disk.MarksDir, "."} {
		if err = syscall.Stat(filepath.Join(dir, name), owner); err == nil {
			break
		}
	}
	return owner, err
}
