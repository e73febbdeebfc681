package queue

import (
	"bytes"
	"iter"

	"github.com/leveret/leveret/persist/record"
)

// maxLookupRounds bounds a chase after messages that keep moving. One that is not found lets its repeat in.
const maxLookupRounds = 8

// maxFurtherRead bounds the entries of one key that a lookup reads, the newest first.
// It lets a repeat in only if the messages of all those have left, and no sweep has come since.
const maxFurtherRead = 2 * staleKeys

// AppendUnique is Append, but drops each message whose key belongs to one that is
// ready, unacknowledged or waiting for a retry. A message that would last is not
// dropped for one that would not, and a dead letter never is. receipt also waits
// for the originals of the repeats.
func (q *Queue) AppendUnique(messages []record.Message, receipt Receipt) (Appended, error) {
	return q.withOriginals(messages, func(originals *lookup) (Appended, error) {
		return q.append(messages, receipt, admission{originals: originals})
	})
}

// withOriginals takes the queue's lock and calls use. It gives it nil if no message could be a repeat.
func (q *Queue) withOriginals(messages []record.Message, use func(*lookup) (Appended, error)) (Appended, error) {
	var look *lookup
	for i, m := range messages {
		key := q.parent.KeyOf(m)
		if key == nil || m.DeadLetter() {
			continue
		}
		if look == nil {
			look = &lookup{q: q, messages: messages, keys: make([][]byte, len(messages))}
		}
		look.keys[i] = key
	}
	if look != nil {
		endTurn := q.takeKeyTurn()
		defer endTurn()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if look != nil && !q.stopped() {
		look.readTable()
		look.readMessages()
	}
	return use(look)
}

// lookup finds the originals of one batch. It has the turn at the key table,
// and its methods need the queue's lock.
type lookup struct {
	q        *Queue
	messages []record.Message
	keys     [][]byte          // nil for a message that cannot be a repeat
	stored   map[string][]hint // what the table has for each key
	further  int               // how many of those are further entries
	found    map[spot]storedMessage
}

// storedMessage is what the store had at a spot. A message that was queued then
// was queued during this call, so dropping its repeat is right whatever it has done since.
type storedMessage struct {
	key    []byte // nil if there was none
	index  int
	queued bool
	// wasCold says that queued is true to life. Otherwise the run in memory had a say.
	wasCold bool
}

// readTable lets go of the lock while it reads.
func (l *lookup) readTable() {
	q := l.q
	l.stored = make(map[string][]hint, len(l.keys))
	l.found = map[spot]storedMessage{}
	hasFurther := q.keys.mayHaveFurther
	q.whileUnlocked(func() {
		l.readMain()
		hasFurther = hasFurther && l.tableHasFurther()
		if hasFurther {
			l.further = l.readFurther()
		}
	})
	q.keys.mayHaveFurther = hasFurther || q.keys.hasRecentFurther()
}

// readMain needs no lock.
func (l *lookup) readMain() {
	l.q.env.Store.Find(l.q.keyTable(), l.keys, func(i int, value []byte) {
		l.stored[string(l.keys[i])] = []hint{{id: mainEntry, at: l.q.parseSpot(value)}}
	})
}

// readMessages lets go of the lock while it reads. Messages can move meanwhile, so it then looks again.
func (l *lookup) readMessages() {
	// A round rules out one entry of each key.
	for range maxLookupRounds + l.further {
		unread := l.unread()
		if len(unread) == 0 {
			return
		}
		l.q.whileUnlocked(func() {
			var last record.Run // neighbours often share it
			for _, want := range unread {
				l.found[want.spot] = l.readSpot(want, &last)
			}
		})
	}
}

// tableHasFurther needs no lock.
func (l *lookup) tableHasFurther() (has bool) {
	l.q.env.Store.Scan(l.q.keyTable(), []byte{furtherMark}, func(_, _ []byte) bool {
		has = true
		return false
	})
	return has
}

// readFurther needs no lock. It returns how many entries it has added to stored.
func (l *lookup) readFurther() (count int) {
	done := map[string]bool{}
	for _, key := range l.keys {
		if key == nil || done[string(key)] {
			continue
		}
		done[string(key)] = true
		hints := l.stored[string(key)]
		prefix := furtherPrefix(key)
		l.q.env.Store.Scan(l.q.keyTable(), prefix, func(name, value []byte) bool {
			if len(hints) >= maxFurtherRead || !bytes.HasPrefix(name, prefix) {
				return false
			}
			_, id := parseEntryName(name)
			hints = append(hints, hint{id: id, at: l.q.parseSpot(value)})
			count++
			return true
		})
		l.stored[string(key)] = hints
	}
	return count
}

// entries yields those of a message's key. isRecent says that one is not from the table.
func (l *lookup) entries(i int) iter.Seq2[hint, bool] {
	return func(yield func(h hint, isRecent bool) bool) {
		overruled := map[record.Seq]bool{}
		for h := range l.q.keys.recent(l.keys[i]) {
			if !overruled[h.id] && !yield(h, true) {
				return
			}
			overruled[h.id] = true
		}
		for _, h := range l.stored[string(l.keys[i])] {
			if !overruled[h.id] && !yield(h, false) {
				return
			}
		}
	}
}

// outlasts reports whether a message would survive a restart, and one at that spot would not.
func (l *lookup) outlasts(i int, at spot) bool { return at.lane.Transient && l.q.lasts(l.messages[i]) }

type unreadSpot struct {
	spot
	cold bool
}

// unread returns, for each message with no known original, the next spot at which only the store can tell.
func (l *lookup) unread() (all []unreadSpot) {
	for i, key := range l.keys {
		if key == nil {
			continue
		}
		for h, isRecent := range l.entries(i) {
			if want, needed := l.needsRead(h.at, isRecent); needed {
				all = append(all, want)
				break
			}
			_, queued := l.original(h.at, isRecent, key)
			if queued && !l.outlasts(i, h.at) {
				break
			}
		}
	}
	return all
}

func (l *lookup) needsRead(at spot, isRecent bool) (unreadSpot, bool) {
	q := l.q
	found, wasRead := l.found[at]
	r, cold := q.runAt(at)
	if at.due != 0 {
		cold = !isRecent && !q.isVacant(at)
	}
	// What a purge has removed is in the store until its commit.
	needsState := cold && !found.wasCold && !q.purging
	needsKey := r != nil && r.lacksEntries() && !wasRead
	return unreadSpot{at, cold}, needsState || needsKey
}

// readSpot needs no lock. last is the run that was read before, and becomes this one.
func (l *lookup) readSpot(want unreadSpot, last *record.Run) storedMessage {
	index := indexOf(last.Entries, want.seq)
	if index < 0 || want.due != 0 {
		*last = l.readRun(want.spot)
		index = indexOf(last.Entries, want.seq)
	}
	found := storedMessage{index: index, wasCold: want.cold}
	if index >= 0 && last.Damage == nil && last.Entries[index].Message != nil {
		found.key = l.q.parent.KeyOf(last.Entries[index].Message)
		found.queued = last.Slots[index].State == record.Ready
	}
	return found
}

// readRun needs no lock. It returns the first run that can have a spot, or the zero Run.
func (l *lookup) readRun(at spot) record.Run {
	store := l.q.env.Store
	if at.due != 0 {
		runs, _ := store.WaitingRuns(l.q.id, record.Due{At: at.due, Run: at.seq}, at.due, 1)
		if len(runs) > 0 {
			return runs[0].Run
		}
		return record.Run{}
	}
	if runs := store.Runs(at.lane, at.seq, 1); len(runs) > 0 {
		return runs[0]
	}
	return record.Run{}
}

// isQueued reports whether a message in this state keeps its key known.
func isQueued(state record.State) bool {
	return state == record.Ready || state == record.Held || state == record.Retrying
}

// verdict is what a lookup makes of a message.
type verdict struct {
	isRepeat bool
	// Of a repeat's original: where it is, its run if that is in memory, and whether its entry is not from the table.
	at       spot
	run      *run
	isRecent bool
	// mainIsFree says of any other that no queued message has its key's main entry.
	mainIsFree bool
}

func (l *lookup) judge(i int) verdict {
	if l.keys[i] == nil {
		return verdict{}
	}
	mainIsFree := true
	for h, isRecent := range l.entries(i) {
		r, queued := l.original(h.at, isRecent, l.keys[i])
		if queued && !l.outlasts(i, h.at) {
			return verdict{isRepeat: true, at: h.at, run: r, isRecent: isRecent}
		}
		if queued && h.id == mainEntry {
			mainIsFree = false
		}
	}
	return verdict{mainIsFree: mainIsFree}
}

// dropRepeat books a repeat, and has its receipt wait for the original.
func (q *Queue) dropRepeat(m record.Message, v verdict, receipt Receipt) {
	r := v.run
	q.bookPassing(Duplicate, 1)
	// The repeat is confirmed only when its original is safe.
	switch {
	case !q.lasts(m):
	case r != nil && r.unwritten:
		r.receipts = hold(r.receipts, receipt)
	case r != nil && !r.safe:
		q.receipts = hold(q.receipts, receipt) // the commit in progress has it
	case v.at.due != 0 && v.isRecent:
		q.waiting.receipts = hold(q.waiting.receipts, receipt)
		q.schedule()
		q.hurry()
	}
}

// original reports whether a spot has a queued message with the key, and gives its run if that is in memory.
func (l *lookup) original(at spot, isRecent bool, key []byte) (_ *run, queued bool) {
	q := l.q
	found := l.found[at]
	isStored := bytes.Equal(found.key, key)
	if at.due != 0 {
		return nil, isRecent || isStored && found.queued
	}
	r, cold := q.runAt(at)
	switch {
	case r == nil:
		return nil, cold && isStored && found.wasCold && found.queued
	case r.entries == nil:
		return r, isStored && found.index < len(r.slots) && isQueued(r.slots[found.index].State)
	}
	i := indexOf(r.entries, at.seq)
	if i < 0 || !isQueued(r.slots[i].State) {
		return r, false
	}
	return r, bytes.Equal(q.parent.KeyOf(r.entries[i].Message), key)
}
