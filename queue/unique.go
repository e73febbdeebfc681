package queue

import (
	"bytes"

	"github.com/leveret/leveret/persist/record"
)

// maxLookupRounds bounds a chase after messages that keep moving. One that is not found lets its repeat in.
const maxLookupRounds = 8

// AppendUnique is Append, but drops each message whose key belongs to one that is
// ready, unacknowledged or waiting for a retry. A message that would last is not
// dropped for one that would not. receipt also waits for the originals of the repeats.
func (q *Queue) AppendUnique(messages []record.Message, receipt Receipt) (Appended, error) {
	look := lookup{q: q, keys: make([][]byte, len(messages))}
	hasKeys := false
	for i, m := range messages {
		look.keys[i] = q.owner.KeyOf(m)
		hasKeys = hasKeys || look.keys[i] != nil
	}
	if !hasKeys {
		return q.Append(messages, receipt)
	}

	defer q.takeKeyTurn()()
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.stopped() {
		look.read()
	}
	return q.append(messages, receipt, admission{originals: &look})
}

// lookup finds the originals of one batch. It has the turn at the key table,
// and its methods need the queue's lock.
type lookup struct {
	q      *Queue
	keys   [][]byte // nil for a message that has none
	stored []spot   // what the table says of each
	found  map[spot]storedMessage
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

// read releases the lock for as long as it needs the store.
func (l *lookup) read() {
	q := l.q
	l.stored = make([]spot, len(l.keys))
	l.found = map[spot]storedMessage{}
	q.mu.Unlock()
	q.env.Store.Find(q.keyTable(), l.keys, func(i int, value []byte) { l.stored[i] = q.parseSpot(value) })
	q.mu.Lock()

	for range maxLookupRounds {
		unread := l.unread()
		if len(unread) == 0 {
			return
		}
		q.mu.Unlock()
		var last record.Run // neighbours often share it
		for _, want := range unread {
			l.found[want.spot] = l.readSpot(want, &last)
		}
		q.mu.Lock()
	}
}

// spotOf returns where the last message with a key was put. isRecent says that this is not from the table.
func (l *lookup) spotOf(i int) (at spot, isRecent bool) {
	if at, isRecent = l.q.keys.recent(l.keys[i]); isRecent || l.stored == nil {
		return at, isRecent
	}
	return l.stored[i], false
}

type unreadSpot struct {
	spot
	cold bool
}

func (l *lookup) unread() (all []unreadSpot) {
	q := l.q
	for i, key := range l.keys {
		if key == nil {
			continue
		}
		at, isRecent := l.spotOf(i)
		found, wasRead := l.found[at]
		r, cold := q.runAt(at)
		if at.due != 0 {
			cold = !isRecent && !q.isVacant(at)
		}
		// What a purge has removed is in the store until its commit.
		needsState := cold && !found.wasCold && !q.purging
		needsKey := r != nil && r.entries == nil && !r.tally.Empty() && !wasRead
		if needsState || needsKey {
			all = append(all, unreadSpot{at, cold})
		}
	}
	return all
}

// readSpot needs no lock. last is the run that was read before, and becomes this one.
func (l *lookup) readSpot(want unreadSpot, last *record.Run) storedMessage {
	store := l.q.env.Store
	index := indexOf(last.Entries, want.seq)
	if index < 0 || want.due != 0 {
		*last = record.Run{}
		if want.due != 0 {
			runs, _ := store.WaitingRuns(l.q.id, record.Due{At: want.due, Run: want.seq}, want.due, 1)
			if len(runs) > 0 {
				*last = runs[0].Run
			}
		} else if runs := store.Runs(want.lane, want.seq, 1); len(runs) > 0 {
			*last = runs[0]
		}
		index = indexOf(last.Entries, want.seq)
	}
	found := storedMessage{index: index, wasCold: want.cold}
	if index >= 0 && last.Damage == nil && last.Entries[index].Message != nil {
		found.key = l.q.owner.KeyOf(last.Entries[index].Message)
		found.queued = last.Slots[index].State == record.Ready
	}
	return found
}

// isQueued reports whether a message in this state keeps its key known.
func isQueued(state record.State) bool {
	return state == record.Ready || state == record.Held || state == record.Retrying
}

// dropsRepeat reports whether the message of that index is a repeat, and if so books it.
func (l *lookup) dropsRepeat(i int, m record.Message, receipt Receipt) bool {
	q := l.q
	if l.keys[i] == nil {
		return false
	}
	at, isRecent := l.spotOf(i)
	r, queued := l.original(at, isRecent, l.keys[i])
	if !queued || q.lasts(m) && at.lane.Transient {
		return false
	}
	q.bookPassing(Duplicate, 1)
	switch {
	case !q.lasts(m):
	case r != nil && r.unwritten:
		r.receipts = hold(r.receipts, receipt)
	case r != nil && !r.safe:
		q.receipts = hold(q.receipts, receipt) // the commit in progress has it
	case at.due != 0 && isRecent:
		q.waiting.receipts = hold(q.waiting.receipts, receipt)
		q.schedule()
		q.hurry()
	}
	return true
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
	return r, bytes.Equal(q.owner.KeyOf(r.entries[i].Message), key)
}
