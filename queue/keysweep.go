package queue

import "github.com/leveret/leveret/persist/record"

const (
	// staleKeys is the least that is worth a sweep.
	staleKeys = 4096
	sweepPage = 1024
)

// startKeySweep does so once more than half of the entries may be stale.
func (q *Queue) startKeySweep() {
	keys := q.keys
	if keys.sweeping || keys.stored < 2*q.queued()+staleKeys {
		return
	}
	keys.sweeping = true
	keys.stored = q.queued()
	go q.sweepKeys()
}

// sweepKeys needs no lock.
func (q *Queue) sweepKeys() {
	from, more := q.sweepKeysFrom(nil)
	for more {
		record.Sync(q.env.Journal) // so that removals do not pile up
		from, more = q.sweepKeysFrom(from)
	}
	q.update(func() {
		q.keys.sweeping = false
		q.madeProgress()
	})
}

// sweepKeysFrom does one page, and needs no lock.
func (q *Queue) sweepKeysFrom(from []byte) (next []byte, more bool) {
	endTurn := q.takeKeyTurn()
	defer endTurn()
	page := map[string]spot{}
	q.env.Store.Scan(q.keyTable(), from, func(key, value []byte) bool {
		if len(page) == sweepPage {
			next = append(next, key...)
			return false
		}
		page[string(key)] = q.parseSpot(value)
		return true
	})
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped() {
		return nil, false
	}
	for name, at := range page {
		key, id := parseEntryName([]byte(name))
		if q.isVacant(at) && !q.keys.hasChanged(key, id) {
			q.putKey(key, hint{id: id})
		}
	}
	return next, next != nil
}
