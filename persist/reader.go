package persist

import (
	"bytes"
	"math"
	"slices"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// Definitions calls use with each piece of topology in order of key, until it
// fails. The value is valid only during the call. Lanes answers from memory
// meanwhile, since queues come by name and a seek for each would be slow.
func (s *Store) Definitions(use func(key string, value []byte) error) (err error) {
	s.allLanes.Store(new(s.readLanes(0, math.MaxUint64)))
	defer s.allLanes.Store(nil)
	s.scanPrefix([]byte{layout.DefinitionSpace}, func(it *cursor) {
		for ok := it.First(); ok && err == nil; ok = it.Next() {
			err = use(string(it.Key()[1:]), s.value(it))
		}
	})
	return err
}

// Lanes implements record.Store.
func (s *Store) Lanes(queue uint64) []record.LaneState {
	s.takeReadTurn()
	defer s.endReadTurn()
	all := s.allLanes.Load()
	if all == nil {
		all = new(s.readLanes(queue, queue+1))
	}
	states := (*all)[queue]
	unreadable := slices.Contains(states, record.LaneState{})
	if s.Damaged(queue) != nil || unreadable {
		return s.recountLanes(queue)
	}
	return states
}

// readLanes returns the lanes of the queues whose ids are in [from, to). A
// state that does not parse is the zero state.
func (s *Store) readLanes(from, to uint64) map[uint64][]record.LaneState {
	states := map[uint64][]record.LaneState{}
	start := func(queue uint64) []byte {
		return layout.LanePrefix(nil, record.Lane{Queue: queue}, layout.LaneSection)
	}
	s.scan(start(from), start(to), func(it *cursor) {
		for ok := it.First(); ok; {
			key := it.Key()
			if layout.Section(key) != layout.LaneSection {
				ok = it.SeekGE(start(layout.ID(key) + 1))
				continue
			}
			lane := layout.LaneOf(key)
			state, _ := record.ParseLaneState(lane, s.value(it))
			states[lane.Queue] = append(states[lane.Queue], state)
			ok = it.Next()
		}
	})
	return states
}

// LastQueue implements record.Store.
func (s *Store) LastQueue() (id uint64) {
	s.scan(layout.QueuePrefix(nil, 0, false), []byte{layout.PersistentSpace + 1}, func(it *cursor) {
		if it.Last() {
			id = layout.ID(it.Key())
		}
	})
	return id
}

// Runs implements record.Store.
func (s *Store) Runs(lane record.Lane, from record.Seq, budget int) (runs []record.Run) {
	s.takeReadTurn()
	defer s.endReadTurn()
	s.scan(layout.RunKey(nil, lane, from, layout.EntriesPart), layout.SectionEnd(lane, layout.RunSection), func(it *cursor) {
		for it.First(); it.Valid() && (budget > 0 || runs == nil); {
			run, size := s.readRun(it)
			runs = append(runs, run)
			budget -= size
		}
	})
	return runs
}

// Find implements record.Store. A value is valid only during the call.
func (s *Store) Find(t record.Table, keys [][]byte, use func(index int, value []byte)) {
	if len(keys) >= dueRunsPerReader {
		s.cache.NoteScatteredReads()
	}
	order := make([]int, len(keys))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return bytes.Compare(keys[a], keys[b]) })
	s.takeReadTurn()
	defer s.endReadTurn()
	prefix := layout.TableKey(nil, t, nil)
	s.scanPrefix(prefix, func(it *cursor) {
		var key []byte
		for _, i := range order {
			key = layout.TableKey(key[:0], t, keys[i])
			// This seek stays at one key, so it wades through no deleted ones.
			if it.SeekPrefixGE(key) {
				use(i, s.value(it))
			}
			s.must(it.Error())
		}
	})
}

// Scan implements record.Store. The bytes are valid only during the call.
func (s *Store) Scan(t record.Table, from []byte, use func(key, value []byte) bool) {
	s.takeReadTurn()
	defer s.endReadTurn()
	s.scan(layout.TableKey(nil, t, from), layout.PrefixEnd(layout.TableKey(nil, t, nil)), func(it *cursor) {
		for ok := it.First(); ok; ok = it.Next() {
			_, key := layout.TableOf(it.Key())
			if !use(key, s.value(it)) {
				return
			}
		}
	})
}

// takeReadTurn bounds the threads and buffers that reads use, however many
// queues want one. endReadTurn must follow.
func (s *Store) takeReadTurn() { s.readTurns <- struct{}{} }

func (s *Store) endReadTurn() { <-s.readTurns }
