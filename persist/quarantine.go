package persist

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/dbfiles"
	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// The folder of what is set aside is the operator's: the node only adds to it.
// Removing it clears the notices.
const (
	asideDir    = "damaged"
	noticesFile = asideDir + "/notices.json"
	maxNotices  = 100
)

// Trouble is the node's damage, for the attention list and the metrics.
type Trouble struct {
	// Notices are the latest, the oldest first.
	Notices []record.Notice
	// Rebuilding has the reason for each group whose replica is being replaced.
	Rebuilding map[uint64]string
	// Found counts the notices since the start, and Lost their messages.
	Found, Lost int64
}

type troubles struct {
	mu sync.Mutex
	Trouble
	saved bool // the file has the notices
}

func (s *Store) loadNotices() {
	s.troubles.Rebuilding = map[uint64]string{}
	data, err := s.readFile(noticesFile)
	if err == nil {
		s.troubles.saved = true
		err = json.Unmarshal(data, &s.troubles.Notices)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.space.log.Warn().Err(err).Msg("cannot read the notices of earlier damage")
	}
}

// dropClearedNotices forgets them if the operator has removed their file. It needs s.troubles.mu.
func (s *Store) dropClearedNotices() {
	if !s.troubles.saved {
		return
	}
	if _, err := s.space.files.Stat(s.path(noticesFile)); errors.Is(err, fs.ErrNotExist) {
		s.troubles.Notices = nil
		s.troubles.saved = false
	}
}

// Report implements record.Store.
func (s *Store) Report(n record.Notice) {
	line := s.space.log.Error().Str("problem", n.Problem)
	if n.Queue != 0 {
		line.Uint64("queue_id", n.Queue).Str("of", n.Subject).Int64("messages_lost", n.Lost)
	}
	if n.File != "" {
		line.Str("file", s.path(n.File))
	}
	line.Msg("damaged data is set aside")

	t := &s.troubles
	t.mu.Lock()
	defer t.mu.Unlock()
	s.dropClearedNotices()
	t.Found++
	t.Lost += n.Lost
	if n.Lost == 0 && slices.Contains(t.Notices, n) { // each start finds the same again
		return
	}
	if len(t.Notices) >= maxNotices {
		// The oldest goes, but one that knows of no loss goes first.
		i := max(slices.IndexFunc(t.Notices, func(n record.Notice) bool { return n.Lost == 0 && n.Queue != 0 }), 0)
		t.Notices = slices.Delete(t.Notices, i, i+1)
	}
	t.Notices = append(t.Notices, n)
	data, err := json.MarshalIndent(t.Notices, "", "  ")
	if err == nil {
		err = errors.Join(makeDirs(s.space.files, s.path(asideDir)), s.replaceFile(noticesFile, data))
	}
	t.saved = err == nil
	if err != nil {
		s.space.log.Warn().Err(err).Msg("cannot store the notice, which a restart will forget")
	}
}

// Rebuilding lists a group's replica as being replaced, until done is called.
func (s *Store) Rebuilding(group uint64, why error) (done func()) {
	s.space.log.Error().Uint64("queue_id", group).Err(why).Msg("a damaged replica is being rebuilt")
	t := &s.troubles
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Found++
	t.Rebuilding[group] = why.Error()
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.Rebuilding, group)
	}
}

// Trouble returns a copy of what the node knows of its damage.
func (s *Store) Trouble() Trouble {
	t := &s.troubles
	t.mu.Lock()
	defer t.mu.Unlock()
	s.dropClearedNotices()
	return Trouble{Notices: slices.Clone(t.Notices), Rebuilding: maps.Clone(t.Rebuilding), Found: t.Found, Lost: t.Lost}
}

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
	defer s.takeReadTurn()()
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
	files, dir := s.space.files, s.path(asideDir)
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
