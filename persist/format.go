package persist

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/dbfiles"
)

// The version has a file of its own because opening the database changes it,
// and a folder that a newer build wrote must be refused untouched.
const (
	formatVersion = 1
	formatFile    = "FORMAT"
	formatLine    = "leveret store %d\n"
	databaseDir   = "store"
)

func checkFormat(files vfs.FS, dir string) error {
	f, err := files.Open(files.PathJoin(dir, formatFile))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	line, err := io.ReadAll(io.LimitReader(f, 256))
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	var version int
	if _, err := fmt.Sscanf(string(line), formatLine, &version); err != nil {
		return fmt.Errorf("its %s file is damaged or is not Leveret's: %q", formatFile, line)
	}
	if version != formatVersion {
		return fmt.Errorf("it is in format %d and this build reads format %d: use the release that wrote it, or a later one",
			version, formatVersion)
	}
	return nil
}

// writeFormat makes the format file if it is missing, whole or not at all.
func writeFormat(files vfs.FS, dir string) (made bool, err error) {
	name := files.PathJoin(dir, formatFile)
	if _, err := files.Stat(name); err == nil {
		return false, nil
	}
	f, err := files.Create(name+".tmp", vfs.WriteCategoryUnspecified)
	if err != nil {
		return false, err
	}
	_, err = f.Write(fmt.Appendf(nil, formatLine, formatVersion))
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return false, err
	}
	if err := files.Rename(name+".tmp", name); err != nil {
		return false, err
	}
	return true, dbfiles.SyncDir(files, dir)
}

// makeDirs makes dir and its missing parents, private to their owner, so that
// they survive a power cut.
func makeDirs(files vfs.FS, dir string) error {
	if info, err := files.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	parent := files.PathDir(dir)
	if parent != dir {
		if err := makeDirs(files, parent); err != nil {
			return err
		}
	}
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return dbfiles.SyncDir(files, parent)
}
