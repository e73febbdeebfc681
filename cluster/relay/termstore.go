package relay

import (
	"sync"

	"github.com/leveret/leveret/persist/record"
)

// termStore is the store as a leader's queue sees it. It differs in two ways.
//
// A commit reaches the store only when it is replayed, so reads wait for that. Those
// that open the queue need not, as a term begins on a store that has all before it.
//
// When a term ends, the queue believes in commits that never were, and would keep
// its pins for ever. So they are counted here, and all given back.
type termStore struct {
	record.Store
	leader *leader

	// mu is held until the store below agrees with pins.
	mu    sync.Mutex
	pins  map[record.Blob]int
	ended bool
}

func (s *termStore) Pin(blob record.Blob) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		s.count(blob, +1)
		s.Store.Pin(blob)
	}
}

func (s *termStore) Unpin(blob record.Blob) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		s.count(blob, -1)
		s.Store.Unpin(blob)
	}
}

// count needs s.mu.
func (s *termStore) count(blob record.Blob, n int) {
	if s.pins == nil {
		s.pins = map[record.Blob]int{}
	}
	s.pins[blob] += n
	if s.pins[blob] == 0 {
		delete(s.pins, blob)
	}
}

func (s *termStore) unpinAll() {
	s.mu.Lock()
	pins := s.pins
	s.pins = nil
	s.ended = true
	s.mu.Unlock()
	for blob, count := range pins {
		for range count {
			s.Store.Unpin(blob)
		}
	}
}

func (s *termStore) awaitReplay() {
	if s.leader.isReplicated() {
		s.leader.term.AwaitReplay()
	}
}

func (s *termStore) Runs(lane record.Lane, from record.Seq, budget int) []record.Run {
	s.awaitReplay()
	return s.Store.Runs(lane, from, budget)
}

func (s *termStore) DueRuns(lane record.Lane, from record.Due, now int64, budget int) ([]record.Run, record.Due) {
	s.awaitReplay()
	return s.Store.DueRuns(lane, from, now, budget)
}

func (s *termStore) WaitingRuns(queue uint64, from record.Due, until int64, budget int) ([]record.WaitingRun, record.Due) {
	s.awaitReplay()
	return s.Store.WaitingRuns(queue, from, until, budget)
}

func (s *termStore) Find(t record.Table, keys [][]byte, use func(index int, value []byte)) {
	s.awaitReplay()
	s.Store.Find(t, keys, use)
}

func (s *termStore) Scan(t record.Table, from []byte, use func(key, value []byte) bool) {
	s.awaitReplay()
	s.Store.Scan(t, from, use)
}

// Body calls a body whole while its pieces wait to be committed. Its delivery waits for that commit.
func (s *termStore) Body(blob record.Blob) record.BodyState {
	if s.leader.hasUncommittedPiece(blob) {
		return record.Whole
	}
	return s.Store.Body(blob)
}

// Reclaim goes through the journal, to every replica or to none.
func (s *termStore) Reclaim(lane record.Lane, from, to record.Seq) {
	s.leader.journal.Schedule(writeOnce(func(w record.Writer) { w.Reclaim(lane, from, to) }))
}

// writeOnce is a record.Source with one thing to write.
type writeOnce func(record.Writer)

func (f writeOnce) Collect(w record.Writer, _ int) { f(w) }
func (writeOnce) Committed()                       {}
