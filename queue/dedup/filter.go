// Package dedup remembers the keys of the last messages that a queue or an
// exchange took, so that a repeat can be dropped.
//
// Keys are numbered in order of arrival, and a key counts while its number is
// among the last few and its time has not run out. So forgetting one writes
// nothing, and a sweep removes it later. Memory holds only the newest keys.
package dedup

import (
	"sync"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

const (
	// keptKeys is the largest filter that needs no reads.
	keptKeys = 1024
	// Publishers wait while so many keys are not written, or not swept.
	maxUnwritten = 1 << 14
	maxUnswept   = 1 << 18
)

// Filter is safe for concurrent use. Its unexported methods need mu, unless they say otherwise.
type Filter struct {
	env       *queue.Env
	id        uint64
	transient bool
	// onRepeats is told how many were dropped. It may take the queue's lock.
	onRepeats func(count int64)

	// turn is held from a Check's Begin to its End.
	// Lock order: the journal's Atomically, turn, a queue's lock, mu.
	turn sync.Mutex

	mu     sync.Mutex
	size   uint64 // 0 while it is switched off
	loaded bool   // the numbers below have been read from the store
	closed bool

	swept     uint64 // the keys below it are gone from the store
	floor     uint64 // those below it no longer count
	committed uint64 // those below it have reached the store
	written   uint64 // those below it have been handed to the journal
	next      uint64
	// opened is the first number of this run. Transient keys below it went with their messages.
	opened uint64

	// order lists the newest keys, from firstRecent on, and recent has the last entry of each.
	order  []string
	recent map[string]entry
	// reading counts the readers of the store by the number from which they rely on recent.
	reading map[uint64]int

	scheduled bool
	clearing  bool // the next commit is to remove all that is stored
	// The publishers of repeats, who wait for the next commit and for the one in progress.
	waiting    []queue.Receipt
	committing []queue.Receipt
	relief     chan struct{} // nil unless a publisher has been told of congestion
	sweepState
}

type entry struct {
	number  uint64 // 0 is none
	expires int64
	lasting bool
	written bool // one that is pushed out before its commit never is
}

// Open returns a filter that is switched off, and stored under a queue's id.
func Open(env *queue.Env, id uint64, durable bool, onRepeats func(count int64)) *Filter {
	f := &Filter{env: env, id: id, transient: !durable, onRepeats: onRepeats, recent: map[string]entry{}, reading: map[uint64]int{}}
	f.idle.L = &f.mu
	f.sweepAt = record.Never
	return f
}

// Resize says how many keys count. With 0 the filter forgets all, and takes no more.
func (f *Filter) Resize(size int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if size == 0 && f.size != 0 {
		f.forgetAll()
	}
	f.size = uint64(size)
	if floor := f.floorAt(f.next); f.loaded && size > 0 && floor != f.floor {
		f.floor = floor
		f.schedule()
	}
	f.advance()
}

func (f *Filter) forgetAll() {
	next := max(f.next, 1)
	f.startAt(next, next, next)
	f.order = nil
	clear(f.recent)
	f.removals = nil
	f.pages = nil
	f.sweepAt = record.Never
	f.clearing = true
	f.schedule()
}

// startAt is for a filter of which all is committed.
func (f *Filter) startAt(swept, floor, next uint64) {
	f.loaded = true
	f.swept = swept
	f.floor = floor
	f.committed = next
	f.written = next
	f.next = next
	f.opened = next
}

// floorAt returns the floor for when the numbers have reached next.
func (f *Filter) floorAt(next uint64) uint64 { return max(f.floor, next-min(f.size, next)) }

// Close returns when the filter will read no more.
func (f *Filter) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.advance()
	for f.sweeping {
		f.idle.Wait()
	}
}

// Keys returns at most how many keys count, as some may have expired.
func (f *Filter) Keys() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.load()
	return int64(f.next - f.floor)
}

// keep takes the lock.
func (f *Filter) keep(bytes []byte, expires int64, lasting bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.size == 0 || !f.loaded {
		return
	}
	key := string(bytes)
	f.recent[key] = entry{number: f.next, expires: expires, lasting: lasting}
	f.order = append(f.order, key)
	f.next++
	f.floor = f.floorAt(f.next)
	f.schedule()
}

// countRepeats must not be called under mu.
func (f *Filter) countRepeats(count int64) {
	if count > 0 {
		f.onRepeats(count)
	}
}

// load releases the lock to read the numbers, the first time.
func (f *Filter) load() {
	if f.loaded || f.closed {
		return
	}
	f.mu.Unlock()
	stored, readable := f.readNumbers()
	f.mu.Lock()
	if f.loaded {
		return // another has been quicker
	}
	f.startAt(stored.swept, stored.floor, stored.next)
	f.floor = f.floorAt(f.next)
	if f.swept < f.next {
		f.sweepAt = 0
	}
	if !readable {
		f.clearing = true
		f.schedule()
	}
}

// rely keeps the keys from a number on in memory, until release.
func (f *Filter) rely(from uint64) { f.reading[from]++ }

func (f *Filter) release(from uint64) {
	f.reading[from]--
	if f.reading[from] == 0 {
		delete(f.reading, from)
	}
}

func (f *Filter) firstRecent() uint64 { return f.next - uint64(len(f.order)) }

// advance does whatever a change has made possible.
func (f *Filter) advance() {
	f.evict()
	f.startSweep()
	if f.relief != nil && !f.congested() {
		close(f.relief)
		f.relief = nil
	}
}

// evict drops from memory the committed keys that are not among the newest, and that no reader relies on.
func (f *Filter) evict() {
	newest := max(f.floor, f.next-min(keptKeys, f.next))
	keepFrom := min(f.committed, newest)
	for from := range f.reading {
		keepFrom = min(keepFrom, from)
	}
	for f.firstRecent() < keepFrom {
		if key := f.order[0]; f.recent[key].number == f.firstRecent() {
			delete(f.recent, key)
		}
		f.order[0] = ""
		f.order = f.order[1:]
	}
}

func (f *Filter) congested() bool {
	if f.closed {
		return false
	}
	return f.next-f.committed > maxUnwritten || f.outrunning && f.floor-f.swept > maxUnswept
}
