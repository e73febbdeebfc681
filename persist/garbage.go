package persist

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// Less garbage than this is left to lie, unless the disk is short.
	worthAFlush = 16 << 20
	// maxHeaps bounds the list of where garbage lies.
	maxHeaps = 1 << 15
)

// heap is a range of keys in which about size bytes have been deleted.
type heap struct {
	first, last []byte
	size        int64
}

// garbage says where deleted data may still take space, by lane. Pebble
// compacts only under the pressure of new writes, so what was drained last
// would stay for good, and a disk alarm with it.
type garbage map[string]*heap

func (g garbage) add(group, first, last []byte, size int64) {
	h := g[string(group)]
	if h == nil {
		h = &heap{first: bytes.Clone(first), last: bytes.Clone(last)}
		g[string(group)] = h
	}
	if bytes.Compare(first, h.first) < 0 {
		h.first = append(h.first[:0], first...)
	}
	if bytes.Compare(last, h.last) > 0 {
		h.last = append(h.last[:0], last...)
	}
	h.size += size
}

// noteGarbage records a deletion of about size bytes, from first to last.
func (j *janitor) noteGarbage(group, first, last []byte, size int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.garbage.add(group, first, last, size)
	if j.garbageSize += size; j.garbageSize >= worthAFlush || len(j.garbage) > maxHeaps {
		j.wake()
	}
}

// compactGarbage waits for a pause in the deletions: while they go on, so do
// Pebble's own compactions.
func (j *janitor) compactGarbage(ctx context.Context) {
	j.mu.Lock()
	size, growth := j.garbageSize, j.garbageSize-j.garbageSeen
	due := size >= worthAFlush && growth < worthAFlush/64 || size > 0 && j.store.space.short.Load() || len(j.garbage) > maxHeaps
	heaps := j.garbage
	if j.garbageSeen = size; due {
		j.garbage, j.garbageSize, j.garbageSeen = garbage{}, 0, 0
	} else if size >= worthAFlush {
		j.wake()
	}
	j.mu.Unlock()
	if !due || !j.flush(ctx) {
		return
	}
	for _, group := range slices.Sorted(maps.Keys(heaps)) {
		h := heaps[group]
		end := append(h.last, 0xFF)
		used, err := j.store.db.EstimateDiskUsage(h.first, end)
		j.store.must(err)
		// Rewriting a range that is mostly alive would cost more than it frees.
		if used < leastHeap || int64(used) > 3*h.size {
			continue
		}
		if err := j.store.db.Compact(ctx, h.first, end, false); err != nil {
			return // Pebble has logged it, or the store is closing
		}
	}
}

const leastHeap = 32 << 10

func (j *janitor) flush(ctx context.Context) bool {
	flushed, err := j.store.db.AsyncFlush()
	j.store.must(err)
	select {
	case <-flushed:
		return true
	case <-ctx.Done():
		return false
	}
}

// noteDeletedRange is noteGarbage for keys whose size only the tables know.
func (j *janitor) noteDeletedRange(group []byte, keys pebble.KeyRange) {
	size, err := j.store.db.EstimateDiskUsage(keys.Start, keys.End)
	j.store.must(err)
	j.noteGarbage(group, keys.Start, keys.End, int64(size)+leastHeap)
}
