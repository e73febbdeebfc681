package persist

import (
	"errors"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/dbfiles"
)

// path is for the files that the data folder has beside the database.
func (s *Store) path(name string) string { return s.space.files.PathJoin(s.space.dir, name) }

func (s *Store) readFile(name string) ([]byte, error) {
	f, err := s.space.files.Open(s.path(name))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(f)
	return data, errors.Join(err, f.Close())
}

// replaceFile does so wholly or not at all.
func replaceFile(files vfs.FS, path string, data []byte) error {
	if err := writeSynced(files, path+".tmp", data); err != nil {
		return err
	}
	if err := files.Rename(path+".tmp", path); err != nil {
		return err
	}
	return dbfiles.SyncDir(files, files.PathDir(path))
}

func writeSynced(files vfs.FS, path string, data []byte) error {
	f, err := files.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = f.Write(slices.Clone(data)) // a vfs.File may change what it is given
	return errors.Join(err, f.Sync(), f.Close())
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
