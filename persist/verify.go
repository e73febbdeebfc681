package persist

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// census is what one pass over a queue's persistent keys finds.
type census struct {
	stored      map[record.Lane]record.LaneState
	found       map[record.Lane]record.LaneState // End and Tally, from the readable messages
	firstDamage error
}

func (c *census) note(key []byte, err error) {
	if c.firstDamage == nil && err != nil {
		c.firstDamage = damagedAt(key, err)
	}
}

// takeCensus holds one run at a time. If deep, it reads the large bodies and the tables too.
func (s *Store) takeCensus(queue uint64, deep bool) *census {
	c := &census{stored: map[record.Lane]record.LaneState{}, found: map[record.Lane]record.LaneState{}}
	keys := prefixRange(layout.QueuePrefix(nil, queue, false))
	it := s.openCursor(keys.Start, keys.End)
	defer s.closeCursor(it)
	blobs := s.cloneCursor(it)
	defer s.closeCursor(blobs)

	for it.First(); it.Valid(); {
		key := bytes.Clone(it.Key())
		run, isRun := s.readRecord(c, it, deep)
		if !isRun {
			continue
		}
		c.count(layout.LaneOf(key), run)
		if run.Damage != nil {
			c.note(key, run.Damage.Cause)
		}
		for i, e := range run.Entries {
			if deep && run.Slots[i].State != record.Settled && e.Message.Blob().ID != 0 {
				c.note(key, s.readBody(blobs, e.Message.Blob()))
			}
		}
	}
	return c
}

// readRecord moves past the record that the cursor stands on.
func (s *Store) readRecord(c *census, it *cursor, deep bool) (run record.Run, isRun bool) {
	key := it.Key()
	switch {
	case !layout.IsLaneKey(key):
		c.note(key, errors.New("it is of no known kind"))
	case layout.Section(key) == layout.RunSection:
		run, _ = s.readRun(it)
		return run, true
	case layout.Section(key) == layout.DueSection && layout.LaneOf(key).Kind == record.Waiting:
		run, _ = s.readWaitingRun(it)
		isRun = true
	case layout.Section(key) == layout.LaneSection:
		state, err := record.ParseLaneState(layout.LaneOf(key), s.value(it))
		c.note(key, err)
		c.stored[layout.LaneOf(key)] = state
	case layout.Section(key) == layout.TableSection && deep:
		name, entry := layout.TableOf(key)
		if name <= record.ConsumerOffsets && !name.Takes(entry, s.value(it)) {
			c.note(key, errors.New("it is no deduplication key or offset"))
		}
	}
	it.Next()
	return run, isRun
}

func (c *census) count(lane record.Lane, run record.Run) {
	state := c.found[lane]
	state.End = max(state.End, run.Last()+1)
	// A run below the head is settled, and its deletion was lost.
	if lane.Kind == record.Waiting || run.Last() >= c.stored[lane].Head {
		state.Tally = state.Tally.Plus(run.Tally(lane.Kind))
	}
	c.found[lane] = state
}

func (c *census) lanes() []record.Lane {
	all := maps.Clone(c.found)
	maps.Copy(all, c.stored)
	return slices.SortedFunc(maps.Keys(all), func(a, b record.Lane) int {
		return bytes.Compare(layout.LanePrefix(nil, a, 0), layout.LanePrefix(nil, b, 0))
	})
}

// recountLanes is Lanes for a queue whose stored states cannot be trusted.
func (s *Store) recountLanes(queue uint64) (states []record.LaneState) {
	c := s.takeCensus(queue, false)
	for _, lane := range c.lanes() {
		stored, found := c.stored[lane], c.found[lane]
		state := record.LaneState{
			Lane: lane, Head: stored.Head, End: max(stored.End, found.End, 1), Tally: found.Tally,
			Recounted: true, Missing: max(stored.Tally.Count()-found.Tally.Count(), 0),
		}
		if lane.Kind == record.Waiting {
			state.Head = 0
		} else {
			state.Delivered = state.End // any message may be a repeat
		}
		states = append(states, state)
	}
	return states
}

// Verify reads all that a queue has stored, and the large bodies that it names,
// in one view and in flat memory. It returns the first damage, as a
// *DamageError, and stops nothing. The store must not be closed meanwhile.
func (s *Store) Verify(group uint64) error {
	c := s.takeCensus(group, true)
	for _, lane := range c.lanes() {
		stored, found := c.stored[lane].Tally, c.found[lane].Tally
		if stored != found {
			c.note(layout.LanePrefix(nil, lane, layout.LaneSection), fmt.Errorf("the lane counts %+v and holds %+v", stored, found))
		}
	}
	if err := s.Damaged(group); err != nil {
		return err
	}
	return c.firstDamage
}
