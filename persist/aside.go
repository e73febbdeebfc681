package persist

import (
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/dbfiles"
	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// SetAside implements record.Store.
func (s *Store) SetAside(lane record.Lane, r record.Run, body record.Blob) string {
	name := fmt.Sprintf("queue-%d-run-%d", lane.Queue, r.Last())
	if body.ID != 0 {
		s.keepFile(name+".body", func(path string) error { return s.copyBody(body, path) })
	}
	return s.keepFile(name, func(path string) error { return writeSynced(s.space.files, path, r.Damage.Stored) })
}

// copyBody writes each piece that is left at its place in the body.
func (s *Store) copyBody(body record.Blob, path string) error {
	f, err := s.space.files.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	s.takeReadTurn()
	defer s.endReadTurn()
	for offset := uint64(0); offset < body.Size && err == nil; offset += PieceSize {
		s.lookUp(layout.PieceKey(body.ID, uint32(offset/PieceSize)), func(piece []byte) {
			_, err = f.WriteAt(piece, int64(offset))
		})
	}
	return errors.Join(err, f.Sync(), f.Close())
}

// keepFile has a new file written among those set aside, and returns its name.
// A failure is only logged: a full disk must not turn damage into a node that cannot run.
func (s *Store) keepFile(name string, write func(path string) error) string {
	files := s.space.files
	dir := s.path(asideDir)
	name = files.PathJoin(asideDir, name)
	for { // an earlier copy may hold what this one lacks
		if _, err := files.Stat(s.path(name)); err != nil {
			break
		}
		name += "+"
	}
	if err := errors.Join(makeDirs(files, dir), write(s.path(name)), dbfiles.SyncDir(files, dir)); err != nil {
		s.space.log.Error().Err(err).Msg("cannot keep a copy of damaged data")
		_ = files.Remove(s.path(name)) // it may never have been made
		return ""
	}
	return name
}
