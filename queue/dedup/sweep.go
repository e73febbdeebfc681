package dedup

import (
	"encoding/binary"
	"sync"
	"time"

	"github.com/leveret/leveret/persist/record"
)

const (
	sweepKeys = 2 * pageKeys // the least that is worth a sweep, and about the most in one
	// The shortest wait lets a steady trickle of expiries share sweeps.
	minTimerMillis = 1000
	maxTimerMillis = 60 * 60 * 1000
)

// A sweep takes the oldest pages of which no key counts any more. At most one
// runs between two commits.
type sweepState struct {
	sweeping bool
	idle     sync.Cond // tells of a sweep's end
	sweepAt  int64     // no page has expired before it
	// The keys and the pages that the next commit is to remove.
	removals [][]byte
	pages    []uint64

	cancelTimer func() bool
	timerAt     int64
	// outrunning says that more are left than at the last sweep. A filter that
	// was made much smaller holds no one up while it catches up.
	outrunning bool
	unswept    uint64 // how many the last sweep left
}

func (f *Filter) startSweep() {
	if f.closed || f.size == 0 {
		f.stopTimer()
		return
	}
	if f.sweeping || len(f.pages) > 0 || f.swept >= f.committed {
		return
	}
	now := f.env.Clock.Now().UnixMilli()
	pushedOut := min(f.floor, f.committed) - f.swept
	isDue := f.sweepAt <= now && f.cancelTimer == nil
	if pushedOut >= sweepKeys || isDue {
		f.sweeping = true
		go f.sweep(now)
		return
	}
	f.wakeAt(f.sweepAt, now)
}

func (f *Filter) wakeAt(at, now int64) {
	wait := max(min(at-now, maxTimerMillis), minTimerMillis)
	if at == record.Never || f.cancelTimer != nil && f.timerAt <= now+wait {
		return
	}
	f.stopTimer()
	f.timerAt = now + wait
	f.cancelTimer = f.env.Clock.AfterFunc(time.UnixMilli(now), time.Duration(wait)*time.Millisecond, f.wake)
}

// wake takes the lock.
func (f *Filter) wake() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopTimer()
	f.advance()
}

func (f *Filter) stopTimer() {
	if f.cancelTimer != nil {
		f.cancelTimer()
		f.cancelTimer = nil
	}
}

// sweep is one pass over the oldest pages.
type sweep struct {
	now int64
	// The filter as it stood at the start.
	from, floor, committed uint64
	sweepAt                int64

	keys   [][]byte
	pages  []uint64
	end    uint64 // above the numbers on those pages
	nextAt int64  // when the first page that is left expires
}

// sweep runs on a goroutine of its own, and takes the lock.
func (f *Filter) sweep(now int64) {
	f.mu.Lock()
	s := sweep{now: now, from: f.swept, floor: f.floor, committed: f.committed, sweepAt: f.sweepAt}
	f.rely(s.committed)
	f.mu.Unlock()

	f.readPages(&s)
	stored := f.find(s.keys)

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.swept == s.from { // or else all was forgotten meanwhile
		f.finishSweep(&s, stored)
	}
	f.release(s.committed)
	f.sweeping = false
	f.idle.Broadcast()
	f.advance()
}

// readPages finds what can be swept. It needs no lock.
func (f *Filter) readPages(s *sweep) {
	s.end = s.committed
	s.nextAt = record.Never
	damaged := false
	f.env.Store.Scan(f.table(record.KeyOrder), pageKey(s.from+1), func(key, value []byte) bool {
		if len(key) != 8 {
			damaged = true
			return true
		}
		pageEnd := binary.BigEndian.Uint64(key)
		if pageEnd > s.committed {
			return false
		}
		expires, listed, readable := parsePage(value)
		stillCounts := pageEnd > s.floor && expires > s.now
		if stillCounts || len(s.keys)+len(s.pages) >= sweepKeys {
			s.stopAt(pageEnd, expires)
			return false
		}
		damaged = damaged || !readable
		s.pages = append(s.pages, pageEnd)
		s.keys = append(s.keys, listed...)
		return true
	})
	if damaged {
		f.foundDamage("a list of old deduplication keys was unreadable, so those keys keep their disk space")
	}
}

// stopAt is given the first page that is left.
func (s *sweep) stopAt(pageEnd uint64, expires int64) {
	s.nextAt = expires
	if len(s.pages) > 0 {
		s.end = s.pages[len(s.pages)-1]
		return
	}
	// Keys that were pushed out before their commit are on no page.
	s.end = max(s.from, pageEnd-min(pageEnd, pageKeys))
}

// finishSweep is given what the store had for each of the sweep's keys.
func (f *Filter) finishSweep(s *sweep, stored []entry) {
	for i, key := range s.keys {
		recent := f.recent[string(key)]
		isStoredAnew := stored[i].number >= s.end || recent.number >= s.end && recent.written
		if !isStoredAnew {
			f.removals = append(f.removals, key)
		}
	}
	if hasNewPages := f.sweepAt != s.sweepAt || f.written != s.committed; hasNewPages {
		f.sweepAt = min(max(f.sweepAt, s.now+minTimerMillis), s.nextAt)
	} else {
		f.sweepAt = s.nextAt
	}
	f.pages = s.pages
	f.swept = s.end
	f.floor = max(f.floor, s.end)
	left := f.floor - f.swept
	f.outrunning = left > f.unswept
	f.unswept = left
	if len(f.pages) > 0 {
		f.schedule()
	}
}

func (f *Filter) collectSweep(w record.Writer) {
	for _, key := range f.removals {
		w.Put(f.table(record.Keys), key, nil)
	}
	for _, page := range f.pages {
		w.Put(f.table(record.KeyOrder), pageKey(page), nil)
	}
	f.removals = nil
	f.pages = nil
}
