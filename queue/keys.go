package queue

import (
	"encoding/binary"
	"iter"
	"slices"

	"github.com/leveret/leveret/internal/longlock"
	"github.com/leveret/leveret/persist/record"
)

// A queue with Settings.KnowsKeys has a table that says where each message with a
// key was put. An entry is only a hint, which AppendUnique checks against the
// message. So nothing is written when a message leaves, and a sweep removes the
// entries later.
//
// A publish takes its key's main entry, if the message that had it is gone. A dead
// letter, a moved message and a retry come with no such look, and may find their
// key in use. Each of them has a further entry of its own.
type keyIndex struct {
	// turn is held by whoever reads the table. Lock order: the journal's Atomically, turn, the queue's lock.
	turn    longlock.Mutex
	reading bool
	// These overrule the table, the first one first. committed is kept only while someone reads.
	unwritten, committing, committed keyChanges
	clearing                         bool
	// mayHaveFurther is false if there is surely no further entry. Most queues have none, and need no scan for them.
	mayHaveFurther bool

	sweeping bool
	// stored is about how many entries the table has.
	stored int64
}

// hint is one entry of a key. With the zero spot it is a removal.
type hint struct {
	id record.Seq // mainEntry, or the number of a further entry's message
	at spot
}

const (
	mainEntry record.Seq = 0
	// furtherMark starts the names of further entries, and no key.
	furtherMark = 0xff
)

// keyChanges has the changes to each key's entries, in order.
type keyChanges struct {
	byKey      map[string][]hint
	count      int
	hasFurther bool
}

func (c *keyChanges) add(key string, h hint) {
	if c.byKey == nil {
		c.byKey = map[string][]hint{}
	}
	c.byKey[key] = append(c.byKey[key], h)
	c.count++
	c.hasFurther = c.hasFurther || h.id != mainEntry
}

// furtherPrefix starts the names of a key's further entries.
func furtherPrefix(key []byte) []byte { return append([]byte{furtherMark, byte(len(key))}, key...) }

// entryName sorts a key's further entries with the newest first, which is the likeliest to be queued.
func entryName(key []byte, id record.Seq) []byte {
	if id == mainEntry {
		return key
	}
	return binary.BigEndian.AppendUint64(furtherPrefix(key), ^uint64(id))
}

func parseEntryName(name []byte) (key []byte, id record.Seq) {
	const head, tail = 2, 8
	if len(name) < head+tail || name[0] != furtherMark {
		return name, mainEntry
	}
	end := len(name) - tail
	return name[head:end], record.Seq(^binary.BigEndian.Uint64(name[end:]))
}

// spot is where a message is. The zero spot is nowhere.
type spot struct {
	lane record.Lane
	seq  record.Seq
	due  int64 // in the Waiting lane
}

// maxUnwrittenKeys holds publishers back, as transient messages wait for no commit.
const maxUnwrittenKeys = 1 << 14

func (q *Queue) keyTable() record.Table {
	return record.Table{Queue: q.id, Name: record.QueuedKeys, Transient: !q.durable}
}

func (q *Queue) openKeys() *keyIndex {
	if q.keys == nil {
		q.keys = &keyIndex{stored: q.queued(), mayHaveFurther: true}
	}
	return q.keys
}

// noteKey says where a message is now, if it has a key. isMain has it take the key's main entry.
func (q *Queue) noteKey(m record.Message, at spot, isMain bool) {
	key := q.parent.KeyOf(m)
	if key == nil {
		return
	}
	h := hint{id: at.seq, at: at}
	if isMain {
		h.id = mainEntry
	}
	q.putKey(key, h)
	q.keys.stored++
}

// noteLastKey is noteKey for the message that has just been added to a run.
func (q *Queue) noteLastKey(r *run, isMain bool) {
	if q.settings.KnowsKeys {
		q.noteKey(r.entries[len(r.entries)-1].Message, spot{lane: r.lane.id, seq: r.last}, isMain)
	}
}

// forgetRetryKey is for a retry that leaves the Waiting lane, where the store shows it until the next commit.
func (q *Queue) forgetRetryKey(e record.Entry) {
	if key := q.parent.KeyOf(e.Message); key != nil {
		q.putKey(key, hint{id: e.Seq})
	}
}

func (q *Queue) putKey(key []byte, h hint) {
	keys := q.openKeys()
	keys.unwritten.add(string(key), h)
	keys.mayHaveFurther = keys.mayHaveFurther || h.id != mainEntry
	q.schedule()
}

// layers returns what overrules the table, the newest first.
func (k *keyIndex) layers() [3]*keyChanges {
	return [...]*keyChanges{&k.unwritten, &k.committing, &k.committed}
}

// recent yields the changes to a key's entries, the newest first.
func (k *keyIndex) recent(key []byte) iter.Seq[hint] {
	return func(yield func(hint) bool) {
		for _, changes := range k.layers() {
			for _, h := range slices.Backward(changes.byKey[string(key)]) {
				if !yield(h) {
					return
				}
			}
		}
	}
}

func (k *keyIndex) hasChanged(key []byte, id record.Seq) bool {
	for h := range k.recent(key) {
		if h.id == id {
			return true
		}
	}
	return false
}

func (k *keyIndex) hasRecentFurther() bool {
	return k.unwritten.hasFurther || k.committing.hasFurther || k.committed.hasFurther
}

// forgetWaitingKeys is for a purge. Those in the table are checked against the store.
func (q *Queue) forgetWaitingKeys() {
	if q.keys == nil {
		return
	}
	for _, changes := range q.keys.layers() {
		for _, hints := range changes.byKey {
			for i := range hints {
				if hints[i].at.due != 0 {
					hints[i].at = spot{}
				}
			}
		}
	}
}

func (q *Queue) clearKeys() {
	keys := q.openKeys()
	keys.unwritten = keyChanges{}
	keys.clearing = true
	keys.stored = 0
	q.schedule()
}

// congested also answers for the nil index.
func (k *keyIndex) congested() bool { return k != nil && k.unwritten.count > maxUnwrittenKeys }

// collectKeys writes all entries, so none is committed later than its message.
func (q *Queue) collectKeys(w record.Writer) {
	keys := q.keys
	if keys.clearing {
		w.Clear(q.keyTable())
		keys.clearing = false
	}
	for key, hints := range keys.unwritten.byKey {
		for _, h := range hints {
			w.Put(q.keyTable(), entryName([]byte(key), h.id), h.at.encode())
		}
	}
	keys.committing = keys.unwritten
	keys.unwritten = keyChanges{}
}

func (k *keyIndex) noteCommitted() {
	if k.reading {
		for key, hints := range k.committing.byKey {
			for _, h := range hints {
				k.committed.add(key, h)
			}
		}
	}
	k.committing = keyChanges{}
}

// takeKeyTurn waits for the turn to read the table, and needs no lock. Until end, every change to the table is also in memory.
func (q *Queue) takeKeyTurn() (end func()) {
	q.mu.Lock()
	keys := q.openKeys()
	q.mu.Unlock()

	keys.turn.Lock()
	q.mu.Lock()
	keys.reading = true
	q.mu.Unlock()
	return func() {
		q.mu.Lock()
		keys.reading = false
		keys.committed = keyChanges{}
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
		if r := l.runWith(at.seq); r != nil {
			return r, false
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

// inUse also answers for the nil index.
func (k *keyIndex) inUse() bool { return k != nil && (k.sweeping || k.reading) }
