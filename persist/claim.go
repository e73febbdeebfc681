package persist

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Claim is the lock on a data folder. It can outlast the stores that are opened
// under it, one at a time, so that no other node gets in between them.
type Claim struct {
	dir  string
	lock *pebble.Lock
}

// ClaimFolder locks dir, making it if there is none. Nil is the real file system.
func ClaimFolder(files vfs.FS, dir string) (*Claim, error) {
	if files == nil {
		files = vfs.Default
	}
	lock, err := lockFolder(files, dir)
	if err != nil {
		return nil, fmt.Errorf("data folder %s: %w", dir, err)
	}
	return &Claim{dir: dir, lock: lock}, nil
}

func lockFolder(files vfs.FS, dir string) (*pebble.Lock, error) {
	if err := checkFormat(files, dir); err != nil {
		return nil, err
	}
	dir = files.PathJoin(dir, databaseDir)
	if err := makeDirs(files, dir); err != nil {
		return nil, fmt.Errorf("not writable: %w", err)
	}
	lock, err := pebble.LockDirectory(dir, files)
	if _, isOfFile := errors.AsType[*fs.PathError](err); isOfFile {
		return nil, fmt.Errorf("not writable: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("in use by another node (%w)", err)
	}
	return lock, nil
}

// Entries returns the names that a store makes in its data folder.
func Entries() []string { return []string{databaseDir, formatFile, originFile, reserveFile} }

// DatabaseDir returns the part of a data folder that holds all its data.
func DatabaseDir(dir string) string { return filepath.Join(dir, databaseDir) }

// Backup is BackupStopped for the holder of the lock, while no store is open.
func (c *Claim) Backup(to string) error { return backupLocked(c.dir, to) }

// Close releases the folder. Its store must be closed.
func (c *Claim) Close() error { return c.lock.Close() }
