package ctl

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// writePrivately replaces a file in one step, so that a full disk spares the
// last export. Only the owner may read it, as it holds password hashes or messages.
func writePrivately(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600) // a link, pipe or device must stay what it is
		if err != nil {
			return err
		}
		return errors.Join(write(f), f.Close())
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".leveret-*")
	if err != nil {
		return errors.Unwrap(err) // without the temporary name
	}
	defer func() { _ = os.Remove(f.Name()) }()
	if err := errors.Join(write(f), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
