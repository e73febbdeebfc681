package dedup

import (
	"bytes"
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

// A sweep takes the oldest pages of which no key counts any more. One runs
// between two commits.
type sweepState struct {
	sweeping    bool
	idle        sync.Cond
	sweepAt     int64 // no page has expired before it
	removals    [][]byte
	pages       []uint64
	cancelTimer func() bool
	timerAt     int64
	// outrunning says that more are left than at the last sweep. A filter that
	// was made much smaller holds no one up while it catches up.
	outrunning bool
	unswept    uint64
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
	if min(f.floor, f.committed)-f.swept >= sweepKeys || f.sweepAt <= now && f.cancelTimer == nil {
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
	f.cancelTimer = f.env.Clock.AfterFunc(time.UnixMilli(now), time.Duration(wait)*time.Millisecond, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.stopTimer()
		f.advance()
	})
}

func (f *Filter) stopTimer() {
	if f.cancelTimer != nil {
		f.cancelTimer()
		f.cancelTimer = nil
	}
}

func (f *Filter) sweep(now int64) {
	f.mu.Lock()
	from, floor, committed, sweepAt := f.swept, f.floor, f.committed, f.sweepAt
	f.rely(committed)
	f.mu.Unlock()

	keys, pages, end, nextAt := f.readPages(from, floor, committed, now)
	stored := f.find(keys)

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.swept == from { // or else all was forgotten meanwhile
		for i, key := range keys {
			if again := f.recent[string(key)]; stored[i].number < end && (again.number < end || !again.written) {
				f.removals = append(f.removals, key)
			}
		}
		if f.sweepAt == sweepAt && f.written == committed {
			f.sweepAt = nextAt
		} else {
			f.sweepAt = min(max(f.sweepAt, now+minTimerMillis), nextAt)
		}
		f.pages, f.swept, f.floor = pages, end, max(f.floor, end)
		f.outrunning, f.unswept = f.floor-f.swept > f.unswept, f.floor-f.swept
		if len(pages) > 0 {
			f.schedule()
		}
	}
	f.release(committed)
	f.sweeping = false
	f.idle.Broadcast()
	f.advance()
}

// readPages returns what can be swept, the number above all of that, and when to look again.
func (f *Filter) readPages(from, floor, committed uint64, now int64) (keys [][]byte, pages []uint64, end uint64, nextAt int64) {
	end, nextAt = committed, record.Never
	damaged := false
	f.env.Store.Scan(f.table(record.KeyOrder), pageKey(from+1), func(key, value []byte) bool {
		if len(key) != 8 {
			damaged = true
			return true
		}
		pageEnd := binary.BigEndian.Uint64(key)
		if pageEnd > committed {
			return false
		}
		expires, listed, readable := parsePage(value)
		if len(keys)+len(pages) >= sweepKeys || pageEnd > floor && expires > now {
			// Keys that were pushed out before their commit are on no page.
			end, nextAt = max(from, pageEnd-min(pageEnd, pageKeys)), expires
			if len(pages) > 0 {
				end = pages[len(pages)-1]
			}
			return false
		}
		damaged = damaged || !readable
		pages = append(pages, pageEnd)
		keys = append(keys, listed...)
		return true
	})
	if damaged {
		f.foundDamage("a list of old deduplication keys was unreadable, so those keys keep their disk space")
	}
	return keys, pages, end, nextAt
}

// parsePage takes an unreadable page never to expire, so that none of its keys is forgotten early.
func parsePage(value []byte) (expires int64, keys [][]byte, ok bool) {
	var number [1]uint64
	list, ok := parse(bytes.Clone(value), number[:])
	expires = int64(number[0])
	for ok && len(list) > 0 {
		list, ok = parse(list, number[:])
		ok = ok && number[0] <= uint64(len(list))
		if ok {
			keys = append(keys, list[:number[0]])
			list = list[number[0]:]
		}
	}
	if !ok {
		return record.Never, nil, false
	}
	return expires, keys, true
}

func (f *Filter) collectSweep(w record.Writer) {
	for _, key := range f.removals {
		w.Put(f.table(record.Keys), key, nil)
	}
	for _, page := range f.pages {
		w.Put(f.table(record.KeyOrder), pageKey(page), nil)
	}
	f.removals, f.pages = nil, nil
}
