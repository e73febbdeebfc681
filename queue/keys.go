package queue

import (
	"encoding/binary"
	"maps"
	"sync"

	"github.com/leveret/leveret/persist/record"
)

// A queue with Settings.KnowsKeys has a table that says, for each key, where the
// last message with it was put. An entry is only a hint, which AppendUnique checks
// against the message. So nothing is written when a message leaves, and a
// sweep removes the entries later.
//
// The queue's lock guards this, and the functions here need it unless they say otherwise.
type keyIndex struct {
	// turn is held by whoever reads the table. Lock order: the journal's Atomically, turn, the queue's lock.
	turn    sync.Mutex
	reading bool
	// These overrule the table, the first one first. committed is kept only while someone reads.
	unwritten, committing, committed map[string]spot
	clearing                         bool

	sweeping bool
	// stored is about how many entries the table has.
	stored int64
}

// spot is where a message is. The zero spot is nowhere.
type spot struct {
	lane record.Lane
	seq  record.Seq
	due  int64 // in the Waiting lane
}

const (
	// maxUnwrittenKeys holds publishers back, as transient messages wait for no commit.
	maxUnwrittenKeys = 1 << 14
	// staleKeys is the least that is worth a sweep.
	staleKeys = 4096
	sweepPage = 1024
)

func (q *Queue) keyTable() record.Table {
	return record.Table{Queue: q.id, Name: record.QueuedKeys, Transient: !q.durable}
}

func (q *Queue) openKeys() *keyIndex {
	if q.keys == nil {
		q.keys = &keyIndex{stored: q.queued()}
	}
	return q.keys
}

// noteKey says where a message is now, if it has a key.
func (q *Queue) noteKey(m record.Message, at spot) {
	if key := q.owner.KeyOf(m); key != nil {
		q.putKey(string(key), at)
		q.keys.stored++
	}
}

func (q *Queue) putKey(key string, at spot) {
	keys := q.openKeys()
	if keys.unwritten == nil {
		keys.unwritten = map[string]spot{}
	}
	keys.unwritten[key] = at
	q.schedule()
}

// recent returns what overrules the table.
func (k *keyIndex) recent(key []byte) (at spot, found bool) {
	for _, entries := range [...]map[string]spot{k.unwritten, k.committing, k.committed} {
		if at, found = entries[string(key)]; found {
			return at, true
		}
	}
	return spot{}, false
}

// forgetWaitingKeys is for a purge. Those in the table are checked against the store.
func (q *Queue) forgetWaitingKeys() {
	if q.keys == nil {
		return
	}
	for _, entries := range [...]map[string]spot{q.keys.unwritten, q.keys.committing, q.keys.committed} {
		for key, at := range entries {
			if at.due != 0 {
				entries[key] = spot{}
			}
		}
	}
}

func (q *Queue) clearKeys() {
	keys := q.openKeys()
	keys.unwritten = nil
	keys.clearing = true
	keys.stored = 0
	q.schedule()
}

// congested also answers for the nil index.
func (k *keyIndex) congested() bool { return k != nil && len(k.unwritten) > maxUnwrittenKeys }

// collectKeys writes all entries, so none is committed later than its message.
func (q *Queue) collectKeys(w record.Writer) {
	keys := q.keys
	if keys.clearing {
		w.Clear(q.keyTable())
		keys.clearing = false
	}
	for key, at := range keys.unwritten {
		w.Put(q.keyTable(), []byte(key), at.encode())
	}
	keys.committing = keys.unwritten
	keys.unwritten = nil
}

func (k *keyIndex) noteCommitted() {
	if k.reading {
		maps.Copy(k.committed, k.committing)
	}
	k.committing = nil
}

// takeKeyTurn needs no lock. Until end, every change to the table is also in memory.
func (q *Queue) takeKeyTurn() (end func()) {
	q.mu.Lock()
	keys := q.openKeys()
	q.mu.Unlock()

	keys.turn.Lock()
	q.mu.Lock()
	keys.reading = true
	keys.committed = map[string]spot{}
	q.mu.Unlock()
	return func() {
		q.mu.Lock()
		keys.reading = false
		keys.committed = nil
		q.madeProgress()
		q.mu.Unlock()
		keys.turn.Unlock()
	}
}

// encode returns nil for the zero spot, which removes the entry.
func (s spot) encode() (value []byte) {
	if s == (spot{}) {
		return nil
	}
	var transient uint64
	if s.lane.Transient {
		transient = 1
	}
	for _, field := range [...]uint64{uint64(s.lane.Priority), uint64(s.lane.Kind), transient, uint64(s.seq), uint64(s.due)} {
		value = binary.AppendUvarint(value, field)
	}
	return value
}

// parseSpot needs no lock. It takes an unreadable entry for none, which can only let a repeat in.
func (q *Queue) parseSpot(value []byte) spot {
	var fields [5]uint64
	for i := range fields {
		field, size := binary.Uvarint(value)
		if size <= 0 {
			return spot{}
		}
		fields[i] = field
		value = value[size:]
	}
	lane := record.Lane{Queue: q.id, Priority: uint8(fields[0]), Kind: record.LaneKind(fields[1]), Transient: fields[2] != 0}
	return spot{lane: lane, seq: record.Seq(fields[3]), due: int64(fields[4])}
}

// runAt returns the run in memory that has a spot. Without one, cold says whether the store may have it.
func (q *Queue) runAt(at spot) (r *run, cold bool) {
	for _, l := range q.lanes {
		if l.id != at.lane {
			continue
		}
		i, _ := l.runs.search(at.seq)
		if i < len(l.runs) && l.runs[i].first <= at.seq {
			return l.runs[i], false
		}
		return nil, at.seq >= l.firstCold() && at.seq < l.end
	}
	return nil, false
}

// isVacant reports whether a spot surely has no message any more. It reads nothing.
func (q *Queue) isVacant(at spot) bool {
	if at.due != 0 {
		return q.waiting.total().Live == 0 || at.due < q.waiting.next.At
	}
	r, cold := q.runAt(at)
	return r == nil && !cold
}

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
	defer q.takeKeyTurn()()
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
	for key, at := range page {
		if _, changed := q.keys.recent([]byte(key)); !changed && q.isVacant(at) {
			q.putKey(key, spot{})
		}
	}
	return next, next != nil
}

// inUse also answers for the nil index.
func (k *keyIndex) inUse() bool { return k != nil && (k.sweeping || k.reading) }
