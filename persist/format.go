package persist

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// The version has a file of its own because opening the database changes it,
// and a folder that a newer build wrote must be refused untouched.
const (
	// A store stays in the first format, which the first release reads, until
	// it is given something that only a later one understands.
	firstFormat  = 1
	latestFormat = 2

	formatFile  = "FORMAT"
	formatLine  = "leveret store %d\n"
	databaseDir = "store"
)

// readFormat returns 0 for a folder that has no format file.
func readFormat(files vfs.FS, dir string) (version int, _ error) {
	f, err := files.Open(files.PathJoin(dir, formatFile))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	line, err := io.ReadAll(io.LimitReader(f, 256))
	if err := errors.Join(err, f.Close()); err != nil {
		return 0, err
	}
	_, err = fmt.Sscanf(string(line), formatLine, &version)
	if err != nil || version < firstFormat {
		return 0, fmt.Errorf("its %s file is damaged or is not Leveret's: %q", formatFile, line)
	}
	return version, nil
}

func checkFormat(files vfs.FS, dir string) error {
	version, err := readFormat(files, dir)
	if version > latestFormat {
		return fmt.Errorf("it is in format %d and this build reads up to format %d: use the release that wrote it, or a later one",
			version, latestFormat)
	}
	return err
}

// startFormat makes the format file if it is missing.
func startFormat(files vfs.FS, dir string) (made bool, err error) {
	if _, err := files.Stat(files.PathJoin(dir, formatFile)); err == nil {
		return false, nil
	}
	if err := writeOrigin(files, dir); err != nil {
		return false, err
	}
	return true, writeFormat(files, dir, firstFormat)
}

// OpenedInFirstFormat reports whether all that the store held then may be the first release's.
func (s *Store) OpenedInFirstFormat() bool { return s.openedFormat == firstFormat }

// RaiseFormat comes before the first write that the first release would misread.
// When it returns, that release refuses the folder, also after a power cut.
func (s *Store) RaiseFormat() {
	s.formatRaised.Do(func() {
		version, err := readFormat(s.space.files, s.space.dir)
		s.must(err)
		if version < latestFormat {
			s.must(writeFormat(s.space.files, s.space.dir, latestFormat))
		}
	})
}

// writeFormat replaces the format file, whole or not at all.
func writeFormat(files vfs.FS, dir string, version int) error {
	return replaceFile(files, files.PathJoin(dir, formatFile), fmt.Appendf(nil, formatLine, version))
}
