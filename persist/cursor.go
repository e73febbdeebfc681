package persist

import (
	"bytes"
	"errors"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/internal/layout"
)

// maxRereads bounds the damaged tables that one step of a read may meet.
const maxRereads = 100

// cursor is an iterator that reads on past a damaged block. By the time that
// Pebble returns the error, onCorruption has blanked the block, so the step is
// simply taken again, in the same view.
type cursor struct {
	*pebble.Iterator
	left []byte // the key before the last Next
}

// retry takes a step again while it meets damage. Any seek clears the error.
func (c *cursor) retry(step func() bool) bool {
	found := step()
	for range maxRereads {
		if found || !pebble.IsCorruptionError(c.Error()) {
			break
		}
		found = step()
	}
	return found
}

func (c *cursor) First() bool { return c.retry(c.Iterator.First) }
func (c *cursor) Last() bool  { return c.retry(c.Iterator.Last) }

func (c *cursor) SeekGE(key []byte) bool {
	return c.retry(func() bool { return c.Iterator.SeekGE(key) })
}

func (c *cursor) SeekLT(key []byte) bool {
	return c.retry(func() bool { return c.Iterator.SeekLT(key) })
}

func (c *cursor) SeekPrefixGE(key []byte) bool {
	return c.retry(func() bool { return c.Iterator.SeekPrefixGE(key) })
}

func (c *cursor) Next() bool {
	c.left = append(c.left[:0], c.Key()...)
	if c.Iterator.Next() {
		return true
	}
	if !pebble.IsCorruptionError(c.Error()) {
		return false
	}
	return c.SeekGE(append(c.left, 0)) // the first key above it
}

// scan lends use a consistent view of the keys in [from, to).
func (s *Store) scan(from, to []byte, use func(*cursor)) {
	it := s.openCursor(from, to)
	use(it)
	s.closeCursor(it)
}

func (s *Store) openCursor(from, to []byte) *cursor {
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	s.must(err)
	return &cursor{Iterator: it}
}

// cloneCursor returns a second cursor on the same view.
func (s *Store) cloneCursor(c *cursor) *cursor {
	it, err := c.Clone(pebble.CloneOptions{})
	s.must(err)
	return &cursor{Iterator: it}
}

// closeCursor stops the node if the cursor's last step has failed.
func (s *Store) closeCursor(it *cursor) { s.must(errors.Join(it.Error(), it.Close())) }

// scanPrefix is scan for the keys that start with prefix.
func (s *Store) scanPrefix(prefix []byte, use func(*cursor)) {
	s.scan(prefix, layout.PrefixEnd(prefix), use)
}

func prefixRange(prefix []byte) pebble.KeyRange {
	return pebble.KeyRange{Start: prefix, End: layout.PrefixEnd(prefix)}
}

func (s *Store) hasKeys(prefix []byte) (found bool) {
	s.scanPrefix(prefix, func(it *cursor) { found = it.First() })
	return found
}

// eachID calls use with each queue, blob or group that has a key in a space.
func (s *Store) eachID(space byte, use func(id uint64)) {
	s.scan(layout.IDPrefix(nil, space, 0), []byte{space + 1}, func(it *cursor) {
		for ok := it.First(); ok; {
			id := layout.ID(it.Key())
			use(id)
			ok = id < math.MaxUint64 && it.SeekGE(layout.IDPrefix(nil, space, id+1))
		}
	})
}

// value is valid until the cursor moves.
func (s *Store) value(it *cursor) []byte {
	value, err := it.ValueAndErr()
	s.must(err)
	return value
}

// seekExactly moves to key and reports whether it exists. A failed seek is
// caught here, as the next one would clear the error.
func (s *Store) seekExactly(it *cursor, key []byte) bool {
	found := it.SeekGE(key) && bytes.Equal(it.Key(), key)
	s.must(it.Error())
	return found
}

// lookUp lends use a key's value, if the key exists. Like a cursor, it reads past damage.
func (s *Store) lookUp(key []byte, use func(value []byte)) {
	value, closer, err := s.db.Get(key)
	for i := 0; i < maxRereads && pebble.IsCorruptionError(err); i++ {
		value, closer, err = s.db.Get(key)
	}
	if errors.Is(err, pebble.ErrNotFound) {
		return
	}
	s.must(err)
	use(value)
	s.must(closer.Close())
}

// get returns a copy of a key's value, or nil.
func (s *Store) get(key []byte) (value []byte) {
	s.lookUp(key, func(stored []byte) { value = bytes.Clone(stored) })
	return value
}
