package persist

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/dbfiles"
)

// unfinishedLine stands in the format file of a copy until the copy is whole,
// so that no node takes it for a store.
const unfinishedLine = "unfinished copy\n"

// copyMark is a file in a backup or a salvage. A member's copy has forgotten
// votes and entries that it promised to keep, so it must not act as that member.
const copyMark = "COPY"

// IsCopy reports whether the store is a backup or a salvage of a cluster's member.
func (s *Store) IsCopy() bool { return s.isCopy }

// readCopyMark removes the mark of a single node's copy, which may become a member later.
func (s *Store) readCopyMark() error {
	files := s.space.files
	_, err := files.Stat(s.path(copyMark))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	s.isCopy = s.IsMember()
	if s.isCopy {
		return nil
	}
	return errors.Join(files.Remove(s.path(copyMark)), dbfiles.SyncDir(files, s.space.dir))
}

// Backup copies all that has been committed into the new folder to. Within one
// file system the tables are hard links. The store must be on the real one.
func (s *Store) Backup(to string) error {
	return makeCopy(s.space.dir, to, func(database string) error {
		s.backupMu.Lock()
		defer s.backupMu.Unlock()
		s.exciseMu.Lock()
		defer s.exciseMu.Unlock()
		list, err := s.suspects.during(func() error { return s.checkpoint(database) })
		if err != nil || list.isEmpty() {
			return err
		}
		data, err := json.Marshal(list)
		if err != nil {
			return err
		}
		return writeNew(filepath.Join(to, suspectsFile), string(data))
	})
}

// checkpoint needs s.exciseMu.
func (s *Store) checkpoint(database string) error {
	sealed, err := s.sealLog()
	if err != nil {
		return err
	}
	if err := s.db.Checkpoint(database, pebble.WithFlushedWAL()); err != nil {
		return err
	}
	if err := dbfiles.TrimCheckpoint(database, sealed); err != nil {
		return err
	}
	return dbfiles.Verify(vfs.Default, database)
}

// BackupStopped is Store.Backup for a store that is not open, and changes
// nothing in it. If it is open, the error is ErrRunning.
func BackupStopped(dir, to string) (err error) {
	var report Report
	err = checkStoppedFormat(dir, &report)
	if err == nil && len(report.Files) > 0 {
		err = errors.New(report.Files[0])
	}
	if err != nil {
		return fmt.Errorf("data folder %s: %w", dir, err)
	}
	lock, err := lockStopped(dir)
	if err != nil {
		return fmt.Errorf("data folder %s: %w", dir, err)
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	return backupLocked(dir, to)
}

// backupLocked is for the holder of the folder's lock.
func backupLocked(dir, to string) error {
	from := filepath.Join(dir, databaseDir)
	if err := dbfiles.Verify(vfs.Default, from); err != nil {
		return err
	}
	return makeCopy(dir, to, func(database string) error {
		err := vfs.Copy(vfs.Default, filepath.Join(dir, suspectsFile), filepath.Join(to, suspectsFile))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return copyDatabase(from, database)
	})
}

func copyDatabase(from, to string) error {
	files, err := os.ReadDir(from)
	if err := errors.Join(err, os.Mkdir(to, 0o700)); err != nil {
		return err
	}
	for _, f := range files {
		// Closing the lock's file would release the lock.
		if f.Name() == "LOCK" || f.IsDir() {
			continue
		}
		source, target := filepath.Join(from, f.Name()), filepath.Join(to, f.Name())
		// Only tables are never written again.
		if filepath.Ext(source) == ".sst" && os.Link(source, target) == nil {
			continue
		}
		if err := vfs.Copy(vfs.Default, source, target); err != nil {
			return err
		}
	}
	return dbfiles.SyncDir(vfs.Default, to)
}

// makeCopy makes a private data folder around the database that fill makes. It
// works in place and not by a rename, so that to may be a mount point.
func makeCopy(from, to string, fill func(database string) error) error {
	existed, err := startCopy(to)
	if err != nil {
		return fmt.Errorf("cannot copy to %s: %w", to, err)
	}
	err = fill(filepath.Join(to, databaseDir))
	if err == nil {
		err = finishCopy(from, to)
	}
	if err != nil {
		abandonCopy(to, existed)
	}
	return err
}

// abandonCopy removes what it can. The format file goes last, so whatever stays is marked as unfinished.
func abandonCopy(to string, existed bool) {
	for _, name := range []string{databaseDir, suspectsFile, copyMark, originFile + ".tmp", originFile, formatFile} {
		if os.RemoveAll(filepath.Join(to, name)) != nil {
			return
		}
	}
	if !existed {
		_ = os.Remove(to) // the error of the copy says more
	}
}

func startCopy(to string) (existed bool, err error) {
	if outer := enclosingDataFolder(to); outer != "" {
		return false, fmt.Errorf("it lies inside the data folder %s", outer)
	}
	files, err := os.ReadDir(to)
	existed = err == nil
	if !existed && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if slices.ContainsFunc(files, func(f fs.DirEntry) bool { return f.Name() != "lost+found" }) {
		return true, errors.New("it is not empty")
	}
	if err := makeDirs(vfs.Default, to); err != nil {
		return existed, err
	}
	if err := os.Chmod(to, 0o700); err != nil {
		return existed, err
	}
	if err := writeNew(filepath.Join(to, formatFile), unfinishedLine); err != nil {
		return existed, err
	}
	return existed, dbfiles.SyncDir(vfs.Default, to)
}

// finishCopy reads the original's format only now, as that may have risen during the copy.
func finishCopy(from, to string) error {
	version, err := readFormat(vfs.Default, from)
	if err != nil || version == 0 {
		version = latestFormat // a salvage may have lost the file
	}
	if err := errors.Join(writeNew(filepath.Join(to, copyMark), ""), dbfiles.SyncDir(vfs.Default, to)); err != nil {
		return err
	}
	if !IsFromFirstRelease(from) {
		if err := writeOrigin(vfs.Default, to); err != nil {
			return err
		}
	}
	if err := writeFormat(vfs.Default, to, version); err != nil {
		return errors.Join(err, os.RemoveAll(filepath.Join(to, formatFile+".tmp")))
	}
	return nil
}

// writeNew fails if the file exists, so of two copies to one folder one does.
func writeNew(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Sync(), f.Close())
}

// enclosingDataFolder returns "" if path lies in none.
func enclosingDataFolder(path string) string {
	path, err := filepath.Abs(path)
	if err != nil {
		return ""
	}
	for filepath.Dir(path) != path {
		path = filepath.Dir(path)
		_, formatErr := os.Stat(filepath.Join(path, formatFile))
		_, databaseErr := os.Stat(filepath.Join(path, databaseDir))
		if formatErr == nil && databaseErr == nil {
			return path
		}
	}
	return ""
}
