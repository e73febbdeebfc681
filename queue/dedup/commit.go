package dedup

import (
	"github.com/leveret/leveret/persist/record"
)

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
	f.scheduled = false
	f.committing = f.waiting
	f.waiting = nil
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
	f.written = f.next
	if f.size > 0 {
		w.Put(f.table(record.KeyCounts), nil, appendVarints(nil, f.swept, f.floor, f.next))
	}
}

// collectPage stores the keys with the numbers in [from, to), and their page.
func (f *Filter) collectPage(w record.Writer, from, to uint64) {
	var list, value []byte
	var expires int64
	for number := from; number < to; number++ {
		key := f.order[number-f.firstRecent()]
		e := f.recent[key]
		if e.number != number {
			continue // it has come again since
		}
		e.written = true
		f.recent[key] = e
		expires = max(expires, e.expires)
		list = appendVarints(list, uint64(len(key)))
		list = append(list, key...)
		value = e.encode(value[:0])
		w.Put(f.table(record.Keys), list[len(list)-len(key):], value)
	}
	w.Put(f.table(record.KeyOrder), pageKey(to), append(appendVarints(nil, uint64(expires)), list...))
	f.sweepAt = min(f.sweepAt, expires)
}

func (s *source) Committed() {
	f := (*Filter)(s)
	f.mu.Lock()
	receipts := f.committing
	f.committing = nil
	f.committed = f.written
	f.advance()
	f.mu.Unlock()
	for _, r := range receipts {
		r.Release()
	}
}
