package persist

import (
	"bytes"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// Less garbage than this is left to lie, unless the disk is short.
	worthAFlush = 16 << 20
	// A range that takes less than this is left to lie in any case.
	worthCompacting = 32 << 10
	// maxDeletedRanges bounds the list of where garbage lies.
	maxDeletedRanges = 1 << 15
)

// deletedRange is a range of keys in which about size bytes have been deleted.
type deletedRange struct {
	first, last []byte
	size        int64
}

// garbage says where deleted data may still take space, by lane. Pebble
// compacts only under the pressure of new writes, so what was drained last
// would stay for good, and a disk alarm with it.
type garbage map[string]*deletedRange

func (g garbage) add(group, first, last []byte, size int64) {
	r := g[string(group)]
	if r == nil {
		r = &deletedRange{first: bytes.Clone(first), last: bytes.Clone(last)}
		g[string(group)] = r
	}
	if bytes.Compare(first, r.first) < 0 {
		r.first = append(r.first[:0], first...)
	}
	if bytes.Compare(last, r.last) > 0 {
		r.last = append(r.last[:0], last...)
	}
	r.size += size
}

// noteGarbage records a deletion of about size bytes, from first to last.
func (j *janitor) noteGarbage(group, first, last []byte, size int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.garbage.add(group, first, last, size)
	j.garbageSize += size
	if j.garbageSize >= worthAFlush || len(j.garbage) > maxDeletedRanges {
		j.wake()
	}
}

// compactGarbage has Pebble rewrite the ranges that are mostly deleted.
func (j *janitor) compactGarbage() {
	deleted, due := j.takeGarbage()
	if !due || !j.flush() {
		return
	}
	for _, group := range slices.Sorted(maps.Keys(deleted)) {
		r := deleted[group]
		end := append(r.last, 0xFF)
		used, err := j.store.db.EstimateDiskUsage(r.first, end)
		j.store.must(err)
		// Rewriting a range that is mostly alive would cost more than it frees.
		if used < worthCompacting || int64(used) > 3*r.size {
			continue
		}
		if err := j.store.db.Compact(j.ctx, r.first, end, false); err != nil {
			return // Pebble has logged it, or the store is closing
		}
	}
}

// takeGarbage empties the list if it is time to compact. That waits for a pause
// in the deletions: while they go on, so do Pebble's own compactions.
func (j *janitor) takeGarbage() (_ garbage, due bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	isMuch := j.garbageSize >= worthAFlush
	hasPaused := j.garbageSize-j.garbageSeen < worthAFlush/64
	isNeeded := j.garbageSize > 0 && j.store.space.short.Load()
	j.garbageSeen = j.garbageSize

	if isMuch && hasPaused || isNeeded || len(j.garbage) > maxDeletedRanges {
		deleted := j.garbage
		j.garbage = garbage{}
		j.garbageSize = 0
		j.garbageSeen = 0
		return deleted, true
	}
	if isMuch {
		j.wake() // to look again
	}
	return nil, false
}

// flush returns false if the store closes first.
func (j *janitor) flush() bool {
	flushed, err := j.store.db.AsyncFlush()
	j.store.must(err)
	select {
	case <-flushed:
		return true
	case <-j.ctx.Done():
		return false
	}
}

// noteDeletedRange is noteGarbage for keys whose size only the tables know.
func (j *janitor) noteDeletedRange(group []byte, keys pebble.KeyRange) {
	size, err := j.store.db.EstimateDiskUsage(keys.Start, keys.End)
	j.store.must(err)
	j.noteGarbage(group, keys.Start, keys.End, int64(size)+worthCompacting)
}
