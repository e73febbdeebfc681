package queue

import (
	"sort"

	"github.com/leveret/leveret/persist/record"
)

// Extract takes out messages that one Browse or BrowseDelayed returned, in the
// order given there. Those that are still ready or delayed are offered to
// move, by their indexes. Unless Env.Replicated, that is inside Journal.Atomically, so what
// it does with them is in the commit that removes them. Those for which it returns false
// stay as they were, and the others leave for the given reason.
// Extract returns when that commit is safe.
func (q *Queue) Extract(chosen []Browsed, reason Reason, move func(found []int) (gone []bool)) error {
	x := extraction{q: q, chosen: chosen}
	x.begin()
	defer x.end()
	if !x.borrowTurn() {
		return ErrDeleted
	}
	x.read()
	q.update(x.hold)
	// The move may wait for a target that waits for a read of this queue, such as the queue itself.
	x.returnTurn()
	if len(x.found) > 0 {
		q.env.handOver(func() {
			gone := move(x.found)
			q.update(func() { x.settle(gone, Exit{Reason: reason}) })
		})
		record.Sync(q.env.Journal) // until then, a release would read what was taken out
	}
	return nil
}

// extraction has the queue's turn to read until it holds its messages, so no stored
// run leaves memory. A delayed one cannot be held, so nothing is released until its end.
type extraction struct {
	q          *Queue
	chosen     []Browsed
	generation uint64
	onDisk     []Browsed // those of chosen that must be read

	stored  map[record.Lane][]record.Run
	waiting []record.WaitingRun
	damage  error

	found  []int     // indexes in chosen
	places []slotRef // for each of found; a delayed message has no run
	pinned []record.Blob
}

// begin takes the lock, and waits for any other Extract to end.
func (x *extraction) begin() {
	q := x.q
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.extracting {
		q.awaitProgress()
	}
	q.extracting = true
}

// end takes the lock.
func (x *extraction) end() {
	for _, blob := range x.pinned {
		x.q.env.Store.Unpin(blob)
	}
	x.q.update(func() {
		x.q.extracting = false
		x.q.madeProgress()
	})
}

// borrowTurn takes the lock, and waits for the turn to read. It returns false if the queue has stopped.
func (x *extraction) borrowTurn() bool {
	q := x.q
	q.mu.Lock()
	defer q.mu.Unlock()
	q.borrowers++
	for q.reading || q.purging && !q.closed {
		q.awaitProgress()
	}
	if q.stopped() {
		q.borrowers--
		return false
	}
	q.reading = true
	x.generation = q.generation
	for _, m := range x.chosen {
		if m.isDelayed() || q.laneOf(m.lane).mustRead(m.Seq) {
			x.onDisk = append(x.onDisk, m)
		}
	}
	return true
}

func (q *Queue) laneOf(id record.Lane) *lane { return q.laneFor(id.Priority, id.Kind, id.Transient) }

// mustRead reports whether a message, if it is still ready, is only on disk.
func (l *lane) mustRead(seq record.Seq) bool {
	if r := l.runWith(seq); r != nil {
		return r.entries == nil
	}
	return seq >= l.known
}

// returnTurn takes the lock.
func (x *extraction) returnTurn() {
	x.q.update(func() {
		x.q.borrowers--
		x.q.endRead()
	})
}

// read needs no lock. The messages come in order, so one is in the run that was read last, or a later one.
func (x *extraction) read() {
	store := x.q.env.Store
	x.stored = map[record.Lane][]record.Run{}
	for _, m := range x.onDisk {
		if m.isDelayed() {
			if n := len(x.waiting); n == 0 || x.waiting[n-1].Place().Before(m.place()) {
				runs, _ := store.WaitingRuns(x.q.id, m.place(), m.Due, 1)
				x.waiting = append(x.waiting, runs...)
			}
			continue
		}
		runs := x.stored[m.lane]
		if n := len(runs); n == 0 || runs[n-1].Last() < m.Seq {
			x.stored[m.lane] = append(runs, store.Runs(m.lane, m.Seq, 1)...)
		}
	}
	x.damage = store.Damaged(x.q.id)
}

// hold finds those of the chosen that are still there, and keeps them from consumers.
func (x *extraction) hold() {
	q := x.q
	q.foundDamage(x.damage)
	for _, r := range x.waiting {
		if r.Damage != nil {
			q.foundDamage(r.Damage.Cause)
		}
	}
	if x.generation != q.generation || q.closed || q.isDamaged() {
		return
	}
	for id, runs := range x.stored {
		for _, r := range runs {
			q.adopt(q.laneOf(id), r)
		}
	}
	for n, m := range x.chosen {
		place, found := x.find(m)
		if !found {
			continue
		}
		if place.run != nil {
			q.setState(place.run, place.index, record.Held)
		}
		x.found = append(x.found, n)
		x.places = append(x.places, place)
		if m.Message != nil && m.Message.Blob().ID != 0 {
			q.env.Store.Pin(m.Message.Blob())
			x.pinned = append(x.pinned, m.Message.Blob())
		}
	}
}

// find reports whether a message is still ready or delayed.
func (x *extraction) find(m Browsed) (place slotRef, found bool) {
	if m.isDelayed() {
		_, index := x.findWaiting(m)
		return slotRef{index: index}, index >= 0
	}
	r := x.q.laneOf(m.lane).runWith(m.Seq)
	if r == nil {
		return slotRef{}, false
	}
	place = slotRef{r, indexOf(r.entries, m.Seq)}
	return place, place.index >= 0 && place.state() == record.Ready
}

// findWaiting returns a position in x.waiting and an index in that run. The index is -1 if the message waits no longer.
func (x *extraction) findWaiting(m Browsed) (run, index int) {
	run = sort.Search(len(x.waiting), func(i int) bool { return !x.waiting[i].Place().Before(m.place()) })
	if run == len(x.waiting) {
		return run, -1
	}
	r := x.waiting[run]
	isReleased := r.Place().Before(x.q.waiting.next)
	index = indexOf(r.Entries, m.Seq)
	if isReleased || index < 0 || r.Slots[index].State == record.Settled {
		return run, -1
	}
	return run, index
}

// settle books the messages that are gone, and gives the others back.
func (x *extraction) settle(gone []bool, exit Exit) {
	q := x.q
	if q.deleted {
		return
	}
	purged := x.generation != q.generation // which has taken the delayed ones
	lastChanged := -1
	for n, place := range x.places {
		switch {
		case place.run != nil && gone[n]:
			q.leave(place.run, place.index, exit)
		case place.run != nil:
			q.makeReady(place.run, place.index)
		case gone[n] && !purged:
			run := x.takeDelayed(x.chosen[x.found[n]], place.index, exit)
			if run != lastChanged {
				q.waitingChanged(x.waiting[run])
				lastChanged = run
			}
		}
	}
}

// takeDelayed returns the position of the message's run in x.waiting.
func (x *extraction) takeDelayed(m Browsed, index int, exit Exit) (run int) {
	q := x.q
	run, _ = x.findWaiting(m)
	q.takeFromWaiting(x.waiting[run], index)
	x.waiting[run].Entries[index].Message = nil
	q.book(exit, 1)
	return run
}
