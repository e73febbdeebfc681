package persist

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/record"
)

// Due runs lie anywhere, and each costs a seek through every level. One reader
// manages about 20,000 a second, so a long list gets several.
const (
	maxDueRuns       = 256
	dueRunsPerReader = 16
)

// DueRuns implements record.Store.
func (s *Store) DueRuns(lane record.Lane, from record.Due, now int64, budget int) ([]record.Run, record.Due) {
	due, next := s.dueList(lane, from, now)
	if len(due) >= dueRunsPerReader {
		s.cache.noteScatteredReads()
	}
	runs := make([]record.Run, len(due))
	var taken, bytes atomic.Int64
	read := func() {
		defer s.takeReadTurn()()
		s.scan(nil, nil, func(it *pebble.Iterator) {
			var first, end []byte
			for bytes.Load() < int64(max(budget, 1)) {
				i := int(taken.Add(1)) - 1
				if i >= len(due) {
					return
				}
				// The bounds spare it the block of the next run. The index is
				// older than this view, so the run may be gone.
				first, end = runKey(first[:0], lane, due[i].Run, entriesPart), runKey(end[:0], lane, due[i].Run, marksPart+1)
				if it.SetBounds(first, end); s.seekExactly(it, first) {
					var size int
					runs[i], size = s.readRun(it)
					bytes.Add(int64(size))
				}
			}
		})
	}
	var others sync.WaitGroup
	for range min(len(due)/dueRunsPerReader, concurrentReads-1) - 1 {
		others.Go(read)
	}
	read()
	others.Wait()
	if i := int(taken.Load()); i < len(due) {
		next = due[i]
	}
	return slices.DeleteFunc(runs, func(r record.Run) bool { return r.Entries == nil }), next
}

// dueList returns the first places in the due index up to now, and the next one.
func (s *Store) dueList(lane record.Lane, from record.Due, now int64) (due []record.Due, next record.Due) {
	defer s.takeReadTurn()()
	next.At = record.Never
	s.scan(dueKey(nil, lane, from), sectionEnd(lane, dueSection), func(index *pebble.Iterator) {
		for ok := index.First(); ok; ok = index.Next() {
			place := parseDueKey(index.Key())
			if place.At > now || len(due) == maxDueRuns {
				next = place
				return
			}
			due = append(due, place)
		}
	})
	return due, next
}
