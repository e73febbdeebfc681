package persist

import (
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2"
)

// The fault tests of the floors above look into a store through these. A node never calls them.

// CheckTables finds at once the bad blocks that reads and compactions would meet in time.
func (s *Store) CheckTables() {
	s.eachTable(func(path string, keys pebble.KeyRange) {
		if err := s.blankBadBlocks(path, keys); !errors.Is(err, fs.ErrNotExist) {
			s.must(err)
		}
	})
}

// PinnedBlobs returns how many blobs something in memory holds on to.
func (s *Store) PinnedBlobs() int {
	s.blobs.mu.Lock()
	defer s.blobs.mu.Unlock()
	return len(s.pins)
}
