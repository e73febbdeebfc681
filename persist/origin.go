package persist

import (
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/internal/version"
)

// originFile names the build that made a data folder, or its copy. The first release wrote none, and a copy of its folder has none.
const originFile = "ORIGIN"

// writeOrigin comes before the folder's first format file.
func writeOrigin(files vfs.FS, dir string) error {
	return replaceFile(files, files.PathJoin(dir, originFile), []byte("leveret "+version.Leveret()+"\n"))
}

// HasStore reports whether a node has been started on a data folder.
func HasStore(dir string) bool { return exists(filepath.Join(dir, formatFile)) }

// IsFromFirstRelease reports whether that release made a data folder, whatever has run on it since.
func IsFromFirstRelease(dir string) bool {
	return HasStore(dir) && !exists(filepath.Join(dir, originFile))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
