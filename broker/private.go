package broker

import (
	"os"
	"runtime"
	"slices"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/broker/control"
	"github.com/leveret/leveret/persist"
)

// makePrivate closes a data folder to all but its owner. One that holds other
// files too, such as a home folder, is not the node's to change; then the
// store within it, which has every message and password hash, is closed alone.
func makePrivate(dir string, log zerolog.Logger) {
	if runtime.GOOS == "windows" { // modes mean nothing there
		return
	}
	ours := append(persist.Entries(), control.Dir, "lost+found")
	entries, _ := os.ReadDir(dir) // if it cannot be read, the store says so
	foreign := slices.ContainsFunc(entries, func(e os.DirEntry) bool { return !slices.Contains(ours, e.Name()) })
	for _, path := range []string{persist.DatabaseDir(dir), dir} {
		info, err := os.Stat(path)
		if err != nil || info.Mode()&0o077 == 0 {
			continue
		}
		folder := log.With().Str("folder", path).Stringer("mode", info.Mode()).Logger()
		if path == dir && foreign {
			folder.Warn().Msg("others can enter the data folder, which is left so because it holds other files too; the store in it is private")
		} else if err := os.Chmod(path, info.Mode()&^0o077); err != nil {
			folder.Warn().Err(err).Msg("others can enter a data folder, and it cannot be made private")
		} else {
			folder.Info().Msg("made a data folder private to its owner")
		}
	}
}
