package persist

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"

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
	err := s.saveNotices()
	t.saved = err == nil
	if err != nil {
		s.space.log.Warn().Err(err).Msg("cannot store the notice, which a restart will forget")
	}
}

// saveNotices needs s.troubles.mu.
func (s *Store) saveNotices() error {
	data, err := json.MarshalIndent(s.troubles.Notices, "", "  ")
	if err != nil {
		return err
	}
	if err := makeDirs(s.space.files, s.path(asideDir)); err != nil {
		return err
	}
	return replaceFile(s.space.files, s.path(noticesFile), data)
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
