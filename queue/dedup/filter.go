// Package dedup remembers the keys of the last messages that a queue or an
// exchange took, so that a repeat can be dropped.
//
// Keys are numbered in order of arrival, and a key counts while its number is
// among the last Size and its time has not run out. So forgetting one writes
// nothing, and a sweep removes it later. Memory holds only the newest keys.
package dedup

import (
	"encoding/binary"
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
	// pageKeys is how many keys one record of their order lists.
	pageKeys = 512
)

// Filter is safe for concurrent use.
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
	loaded bool
	closed bool
	// Those that count are numbered in [floor, next). Numbers below swept are
	// gone from the store, and those below committed have reached it.
	swept, floor, committed, written, next uint64
	// opened is the first number of this run. Transient keys below it went with their messages.
	opened uint64

	// recent has each key of order, which lists the numbers from next-len(order) on.
	recent map[string]entry
	order  []string
	// reading counts the readers of the store by the number from which they rely on recent.
	reading map[uint64]int

	scheduled, clearing bool
	waiting, committing []queue.Receipt
	relief              chan struct{}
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
	f.idle.L, f.sweepAt = &f.mu, record.Never
	return f
}

func (f *Filter) table(name record.TableName) record.Table {
	return record.Table{Queue: f.id, Name: name, Transient: f.transient}
}

// Resize says how many keys count. With 0 the filter forgets all, and takes no more.
func (f *Filter) Resize(size int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if size == 0 && f.size != 0 {
		f.next = max(f.next, 1)
		f.swept, f.floor, f.committed, f.written, f.opened = f.next, f.next, f.next, f.next, f.next
		f.loaded, f.clearing, f.order, f.removals, f.pages, f.sweepAt = true, true, nil, nil, nil, record.Never
		clear(f.recent)
		f.schedule()
	}
	floor := f.floor
	if f.size = uint64(size); f.loaded && size > 0 && f.raiseFloor() != floor {
		f.schedule()
	}
	f.advance()
}

func (f *Filter) raiseFloor() uint64 {
	f.floor = max(f.floor, f.next-min(f.size, f.next))
	return f.floor
}

// Close returns when the filter will read no more.
func (f *Filter) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	for f.advance(); f.sweeping; {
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

// countRepeats must not be called under mu.
func (f *Filter) countRepeats(count int64) {
	if count > 0 {
		f.onRepeats(count)
	}
}

// load releases the lock to read the counts, the first time.
func (f *Filter) load() {
	if f.loaded || f.closed {
		return
	}
	counts := [...]uint64{1, 1, 1}
	f.mu.Unlock()
	readable := true
	f.env.Store.Find(f.table(record.KeyCounts), [][]byte{nil}, func(_ int, value []byte) {
		_, readable = parse(value, counts[:])
	})
	if !readable {
		counts = [...]uint64{1, 1, 1}
		f.foundDamage("the counts of its deduplication keys were unreadable, so all keys are forgotten")
	}
	f.mu.Lock()
	if !f.loaded && !readable {
		f.clearing = true
		f.schedule()
	}
	if !f.loaded {
		f.loaded, f.swept, f.floor, f.next = true, counts[0], counts[1], counts[2]
		if f.committed, f.written, f.opened = f.next, f.next, f.next; f.swept < f.next {
			f.sweepAt = 0
		}
		f.raiseFloor()
	}
}

// parse reads varints, and returns what follows them.
func parse(value []byte, numbers []uint64) (rest []byte, ok bool) {
	for i := range numbers {
		var n int
		numbers[i], n = binary.Uvarint(value)
		if n <= 0 {
			return nil, false
		}
		value = value[n:]
	}
	return value, true
}

// foundDamage is called with no lock held. Going on without a key can only let
// a repeat through. If a good replica takes over, what follows here is never committed.
func (f *Filter) foundDamage(problem string) {
	if !f.env.Replaced() {
		f.env.Store.Report(record.Notice{Queue: f.id, Problem: problem})
	}
}

func encode(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

func (f *Filter) find(keys [][]byte) []entry {
	found := make([]entry, len(keys))
	damaged := false
	f.env.Store.Find(f.table(record.Keys), keys, func(i int, value []byte) {
		var fields [3]uint64
		if _, readable := parse(value, fields[:]); !readable {
			damaged = true
			return
		}
		found[i] = entry{number: fields[0], expires: int64(fields[1]-1) & record.Never, lasting: fields[2] != 0}
	})
	if damaged {
		f.foundDamage("a deduplication key was unreadable, and is forgotten")
	}
	return found
}

func (e entry) encode(dst []byte) []byte {
	var lasting uint64
	if e.lasting {
		lasting = 1
	}
	return encode(dst, e.number, uint64((e.expires+1)&record.Never), lasting)
}

// rely keeps the keys from a number on in memory, until release.
func (f *Filter) rely(from uint64) { f.reading[from]++ }

func (f *Filter) release(from uint64) {
	if f.reading[from]--; f.reading[from] == 0 {
		delete(f.reading, from)
	}
}

func (f *Filter) firstRecent() uint64 { return f.next - uint64(len(f.order)) }

func (f *Filter) advance() {
	keep := min(f.committed, max(f.floor, f.next-min(keptKeys, f.next)))
	for from := range f.reading {
		keep = min(keep, from)
	}
	for ; f.firstRecent() < keep; f.order = f.order[1:] {
		if key := f.order[0]; f.recent[key].number == f.firstRecent() {
			delete(f.recent, key)
		}
		f.order[0] = ""
	}
	f.startSweep()
	if f.relief != nil && !f.congested() {
		close(f.relief)
		f.relief = nil
	}
}

func (f *Filter) congested() bool {
	return !f.closed && (f.next-f.committed > maxUnwritten || f.floor-f.swept > maxUnswept && f.outrunning)
}

func (f *Filter) schedule() {
	if !f.scheduled {
		f.scheduled = true
		f.env.Journal.Schedule((*source)(f))
	}
}

// source is a Filter as its journal sees it.
type source Filter

func (s *source) Collect(w record.Writer, _ int) {
	f := (*Filter)(s)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.scheduled, f.committing, f.waiting = false, f.waiting, nil
	if f.clearing {
		for _, name := range []record.TableName{record.KeyCounts, record.Keys, record.KeyOrder} {
			w.Clear(f.table(name))
		}
		f.clearing = false
	}
	f.collectSweep(w) // first, as a swept key may have come again since
	for from := max(f.written, f.floor); from < f.next; from += pageKeys {
		f.collectPage(w, from, min(from+pageKeys, f.next))
	}
	if f.written = f.next; f.size > 0 {
		w.Put(f.table(record.KeyCounts), nil, encode(nil, f.swept, f.floor, f.next))
	}
}

// collectPage stores keys, and lists them after the time when the last expires.
func (f *Filter) collectPage(w record.Writer, from, to uint64) {
	var list, value []byte
	var expires int64
	for number := from; number < to; number++ {
		key := f.order[number-f.firstRecent()]
		if e := f.recent[key]; e.number == number {
			e.written = true
			f.recent[key] = e
			list = append(encode(list, uint64(len(key))), key...)
			value, expires = e.encode(value[:0]), max(expires, e.expires)
			w.Put(f.table(record.Keys), list[len(list)-len(key):], value)
		}
	}
	w.Put(f.table(record.KeyOrder), pageKey(to), append(encode(nil, uint64(expires)), list...))
	f.sweepAt = min(f.sweepAt, expires)
}

// A page goes by the number after its last.
func pageKey(end uint64) []byte { return binary.BigEndian.AppendUint64(nil, end) }

func (s *source) Committed() {
	f := (*Filter)(s)
	f.mu.Lock()
	receipts := f.committing
	f.committing, f.committed = nil, f.written
	f.advance()
	f.mu.Unlock()
	for _, r := range receipts {
		r.Release()
	}
}
