package persist

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/leveret/leveret/persist/internal/layout"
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
		s.cache.NoteScatteredReads()
	}
	runs := make([]record.Run, len(due))
	var taken, total atomic.Int64
	read := func() {
		defer s.takeReadTurn()()
		s.scan(nil, nil, func(it *cursor) {
			var first, end []byte
			for total.Load() < int64(max(budget, 1)) {
				i := int(taken.Add(1)) - 1
				if i >= len(due) {
					return
				}
				// The bounds spare it the block of the next run. The index is
				// older than this view, so the run may be gone.
				first, end = layout.RunKey(first[:0], lane, due[i].Run, layout.EntriesPart), layout.RunKey(end[:0], lane, due[i].Run, layout.MarksPart+1)
				if it.SetBounds(first, end); s.seekExactly(it, first) {
					var size int
					runs[i], size = s.readRun(it)
					total.Add(int64(size))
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
	s.scan(layout.DueKey(nil, lane, from), layout.SectionEnd(lane, layout.DueSection), func(index *cursor) {
		for ok := index.First(); ok; ok = index.Next() {
			place := layout.ParseDueKey(index.Key())
			if place.At > now || len(due) == maxDueRuns {
				next = place
				return
			}
			due = append(due, place)
		}
	})
	return due, next
}

// WaitingRuns implements record.Store.
func (s *Store) WaitingRuns(queue uint64, from record.Due, until int64, budget int) (runs []record.WaitingRun, next record.Due) {
	defer s.takeReadTurn()()
	open := func(transient bool, use func(*cursor)) {
		lane := record.Lane{Queue: queue, Kind: record.Waiting, Transient: transient}
		s.scan(layout.DueKey(nil, lane, from), layout.SectionEnd(lane, layout.DueSection), func(it *cursor) {
			it.First()
			use(it)
		})
	}
	place := func(it *cursor) record.Due {
		if s.must(it.Error()); it.Valid() {
			return layout.ParseDueKey(it.Key())
		}
		return record.Due{At: record.Never}
	}
	open(false, func(persistent *cursor) {
		open(true, func(transient *cursor) {
			for {
				it := persistent
				if place(transient).Before(place(persistent)) {
					it = transient
				}
				if next = place(it); !it.Valid() || next.At > until || budget <= 0 && runs != nil {
					return
				}
				run, size := s.readWaitingRun(it)
				runs = append(runs, record.WaitingRun{Run: run, Transient: it == transient})
				budget -= size + waitingRunOverhead
				it.Next()
			}
		})
	})
	return runs, next
}

// waitingRunOverhead is the memory of a parsed run of one message.
const waitingRunOverhead = 128
