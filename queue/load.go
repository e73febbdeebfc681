package queue

import (
	"fmt"
	"sync"

	"github.com/leveret/leveret/persist/record"
)

// maxDirtyRuns stops reads for expiry from outrunning the commits that let
// the runs leave memory again.
const maxDirtyRuns = 1024

// maxLateMillis is how far expiry may fall behind before publishers yield to it.
const maxLateMillis = 100

// A queue has one read at a time. While it lasts no stored run leaves memory,
// so whatever the read finds out of date is overruled by a run still there.
type loadState struct {
	wanted     *lane // the first thing that this round of advance lacked
	wantedFrom record.Seq
	reading    bool
	// paced has publishers wait for this one read. Waiting until expiry had
	// caught up could take minutes, as after a long stop.
	paced      bool
	dueFirst   bool   // the due index and the other reads take turns
	generation uint64 // a purge makes a read in progress worthless
	progress   *sync.Cond
}

func (q *Queue) want(l *lane, from record.Seq) {
	if q.wanted == nil {
		q.wanted, q.wantedFrom = l, from
	}
}

func (q *Queue) startRead(now int64) {
	// What a purge removed is in the store until its commit.
	if q.reading || q.purging {
		return
	}
	if q.deathsBehind() && q.deadLettering {
		return // a read would only find more to kill
	}
	budget, due := q.readSize(), q.dueLane(now)
	if q.wanted == nil && due == nil {
		q.readAhead(budget)
	}
	q.dueFirst = !q.dueFirst
	switch generation := q.generation; {
	case due != nil && (q.dueFirst || q.wanted == nil):
		q.reading = true
		l, from := due, due.nextDue
		q.env.Budget.readers.start(func() { q.readDue(l, from, now, generation) })
	case q.wanted != nil:
		q.reading = true
		l, from := q.wanted, q.wantedFrom
		q.env.Budget.readers.start(func() { q.read(l, from, budget, generation) })
	}
}

// dueLane returns the lane whose runs on disk are most overdue, if any are.
func (q *Queue) dueLane(now int64) (due *lane) {
	if len(q.dirty) > maxDirtyRuns || q.deathsBehind() {
		return nil
	}
	for _, l := range q.lanes {
		if l.nextDue.At <= now && (due == nil || l.nextDue.At < due.nextDue.At) {
			due = l
		}
	}
	return due
}

// readAhead asks for the next runs while the consumers still have some.
func (q *Queue) readAhead(budget int) {
	if len(q.consumers) == 0 || budget < maxRunSize || q.window+budget+maxRunSize > q.windowLimit() {
		return
	}
	for _, l := range q.lanes {
		if l.ready == 0 {
			continue
		}
		loaded := 0
		for _, r := range l.withReady {
			if r.first >= l.known || loaded >= budget {
				break
			}
			loaded += r.size
		}
		if l.cold.Live > 0 && loaded < budget {
			q.want(l, l.known)
		}
		return
	}
}

func (q *Queue) read(l *lane, from record.Seq, budget int, generation uint64) {
	runs := q.env.Store.Runs(l.id, from, budget)
	q.finishRead(generation, func() {
		if len(runs) == 0 {
			q.env.Store.Fail(fmt.Errorf("queue %d counts messages from number %d on that the store does not hold", q.id, from))
		}
		contiguous := from <= l.known
		for _, r := range runs {
			q.adopt(l, r)
		}
		if contiguous {
			l.known = max(l.known, runs[len(runs)-1].Last()+1)
		}
	})
}

func (q *Queue) readDue(l *lane, from record.Due, now int64, generation uint64) {
	runs, next := q.env.Store.DueRuns(l.id, from, now, int(min(dueReadSize, q.env.Budget.headroom()/4)))
	q.finishRead(generation, func() {
		l.nextDue = next
		for _, r := range runs {
			q.adopt(l, r)
		}
	})
}

func (q *Queue) finishRead(generation uint64, use func()) {
	q.update(func() {
		if generation == q.generation && !q.closed {
			use()
		}
		q.reading, q.paced = false, false
		q.tidy()
		q.madeProgress()
	})
}

// adopt brings a run that was read into memory.
func (q *Queue) adopt(l *lane, stored record.Run) {
	if i, found := l.runs.search(stored.Last()); found {
		if r := l.runs[i]; r.entries == nil && !r.tally.Empty() {
			q.setEntries(r, stored.Entries)
		}
		return
	}
	r := newRun(l, stored.Entries[0])
	r.last, r.slots, r.written = stored.Last(), stored.Slots, true
	for i := range stored.Entries {
		e := &stored.Entries[i]
		r.size += len(e.Message) + entryOverhead
		if r.slots[i].State == record.Ready {
			r.earliest = min(r.earliest, deadline(e))
		}
	}
	if m := stored.Entries[0].Message; m != nil && m.Blob().ID != 0 {
		r.blob = m.Blob()
		q.env.Store.Pin(r.blob)
	}
	l.runs.add(r)
	q.setEntries(r, stored.Entries)
	for i := range r.slots {
		q.count(r, &r.slots[i], +1)
		if r.slots[i].State.Dead() {
			q.dying = append(q.dying, Handle{run: r, index: int32(i)})
		}
	}
	// The ready messages were counted already, as cold ones.
	q.ready -= r.tally.Live
	q.readyBytes -= r.tally.Bytes
	l.ready -= r.tally.Live
	l.setCold(l.cold.Minus(r.tally))
	r.stored, r.indexed = r.tally, stored.Due
	q.setDue(r, r.earliest)
	if r.indexed != r.indexAt() {
		q.runChanged(r) // it was indexed for a message that has gone since
	}
}
