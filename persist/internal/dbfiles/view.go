package dbfiles

import (
	"io"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// view shows Pebble a folder in which some files are left out or substituted.
// It is for a database that is opened to be read.
type view struct {
	vfs.FS
	paths map[string]string // where each name in the folder leads
}

func (v view) clone() view { return view{v.FS, maps.Clone(v.paths)} }

func (v view) resolve(path string) string {
	if to, ok := v.paths[v.PathBase(path)]; ok {
		return to
	}
	return path
}

func (v view) List(string) ([]string, error) { return slices.Sorted(maps.Keys(v.paths)), nil }

func (v view) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	return v.FS.Open(v.resolve(path), options...)
}

func (v view) Stat(path string) (vfs.FileInfo, error) { return v.FS.Stat(v.resolve(path)) }

// Lock leaves the lock to the caller, as Pebble would make its file.
func (v view) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }
