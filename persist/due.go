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
	r := &dueRead{store: s, lane: lane, due: due, runs: make([]record.Run, len(due)), budget: int64(max(budget, 1))}
	readers := min(len(due)/dueRunsPerReader, concurrentReads-1)
	var others sync.WaitGroup
	for range readers - 1 {
		others.Go(r.work)
	}
	r.work()
	others.Wait()

	if taken := int(r.taken.Load()); taken < len(due) {
		next = due[taken]
	}
	return slices.DeleteFunc(r.runs, func(run record.Run) bool { return run.Entries == nil }), next
}

// dueRead is one call of DueRuns. Its readers take the places in order, until the budget is spent.
type dueRead struct {
	store  *Store
	lane   record.Lane
	budget int64
	due    []record.Due
	runs   []record.Run // one for each place; the zero Run if it is gone, or was not reached

	taken, bytes atomic.Int64
}

func (r *dueRead) work() {
	r.store.takeReadTurn()
	defer r.store.endReadTurn()
	r.store.scan(nil, nil, r.readRuns)
}

func (r *dueRead) readRuns(it *cursor) {
	var first, end []byte
	for r.bytes.Load() < r.budget {
		i := int(r.taken.Add(1)) - 1
		if i >= len(r.due) {
			return
		}
		// The bounds spare it the block of the next run.
		first = layout.RunKey(first[:0], r.lane, r.due[i].Run, layout.EntriesPart)
		end = layout.RunKey(end[:0], r.lane, r.due[i].Run, layout.MarksPart+1)
		it.SetBounds(first, end)
		// The index is older than this view, so the run may be gone.
		if r.store.seekExactly(it, first) {
			run, size := r.store.readRun(it)
			r.runs[i] = run
			r.bytes.Add(int64(size))
		}
	}
}

// dueList returns the first places in the due index up to now, and the next one.
func (s *Store) dueList(lane record.Lane, from record.Due, now int64) (due []record.Due, next record.Due) {
	s.takeReadTurn()
	defer s.endReadTurn()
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

// WaitingRuns implements record.Store. It merges the persistent runs with the transient ones.
func (s *Store) WaitingRuns(queue uint64, from record.Due, until int64, budget int) (runs []record.WaitingRun, next record.Due) {
	s.takeReadTurn()
	defer s.endReadTurn()
	persistent := s.openWaiting(record.Lane{Queue: queue, Kind: record.Waiting}, from)
	defer s.closeCursor(persistent)
	transient := s.openWaiting(record.Lane{Queue: queue, Kind: record.Waiting, Transient: true}, from)
	defer s.closeCursor(transient)

	for {
		it := persistent
		if s.placeOf(transient).Before(s.placeOf(persistent)) {
			it = transient
		}
		next = s.placeOf(it)
		isEnough := budget <= 0 && runs != nil
		if !it.Valid() || next.At > until || isEnough {
			return runs, next
		}
		run, size := s.readWaitingRun(it)
		runs = append(runs, record.WaitingRun{Run: run, Transient: it == transient})
		budget -= size + waitingRunOverhead
		it.Next()
	}
}

// openWaiting returns a cursor that stands on the first run from the given place on.
func (s *Store) openWaiting(lane record.Lane, from record.Due) *cursor {
	it := s.openCursor(layout.DueKey(nil, lane, from), layout.SectionEnd(lane, layout.DueSection))
	it.First()
	return it
}

// placeOf returns Never for a cursor that is past its last run.
func (s *Store) placeOf(it *cursor) record.Due {
	s.must(it.Error())
	if !it.Valid() {
		return record.Due{At: record.Never}
	}
	return layout.ParseDueKey(it.Key())
}

// waitingRunOverhead is the memory of a parsed run of one message.
const waitingRunOverhead = 128
