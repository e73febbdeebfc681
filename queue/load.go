package queue

import (
	"errors"
	"fmt"
	"sync"

	"github.com/leveret/leveret/persist/record"
)

// maxDirtyRuns stops reads for expiry from outrunning the commits that let
// the runs leave memory again.
const maxDirtyRuns = 1024

// Publishers yield to expiry: they wait for one read for each lateMillis that
// it is behind. The most is a bound, as after a long stop it is minutes behind.
const (
	lateMillis = 100
	maxPace    = 16
)

// A queue has one read at a time. While it lasts no stored run leaves memory,
// so whatever the read finds out of date is overruled by a run still there.
type loadState struct {
	wanted       *lane // the first thing that this round of advance lacked
	wantedFrom   record.Seq
	inLine       bool // for one of the node's readers
	reading      bool
	pace         uint8  // how many reads publishers wait for
	dueFirst     bool   // the due index and the other reads take turns
	releaseFirst bool   // as do the Waiting lane and all of those
	extracting   bool   // an Extract is under way
	borrowers    uint16 // those that want the turn to read, or have it: an Extract and a Claim
	generation   uint64 // a purge makes a read in progress worthless
	progress     *sync.Cond
}

func (q *Queue) want(l *lane, from record.Seq) {
	if q.wanted == nil {
		q.wanted, q.wantedFrom = l, from
	}
}

// readComing reports whether a read is under way, or the queue waits for a reader.
func (q *Queue) readComing() bool { return q.reading || q.inLine || q.borrowers > 0 }

// needsRead also returns the lane whose due index is to be read, if there is one.
func (q *Queue) needsRead(now int64) (due *lane, needed bool) {
	// What a purge removed is in the store until its commit. While deaths are
	// behind, a read would only find more to kill.
	if q.stopped() || q.purging || q.deathsBehind() && q.deadLettering {
		return nil, false
	}
	if due = q.dueLane(now); q.wanted == nil && due == nil {
		q.readAhead(q.readSize())
	}
	return due, due != nil || q.wanted != nil || q.releaseIsDue(now) || q.isDamaged() || q.doubtsBody()
}

func (q *Queue) askForRead(now int64) {
	if q.readComing() {
		return
	}
	if _, q.inLine = q.needsRead(now); q.inLine {
		q.env.Budget.readers.add(q)
	} else {
		q.pace = 0
	}
}

// takeTurn chooses what to read only now, as the wait may have been long, and
// the queue has gone on evicting meanwhile.
func (q *Queue) takeTurn() {
	q.mu.Lock()
	if q.borrowers > 0 {
		q.inLine = false
		q.mu.Unlock()
		return
	}
	q.advance()
	now := q.now()
	due, needed := q.needsRead(now)
	releases := q.releaseIsDue(now) && (q.releaseFirst || due == nil && q.wanted == nil)
	q.inLine, q.reading, q.releaseFirst = false, needed, !releases
	q.dueFirst = q.dueFirst == releases
	switch generation := q.generation; {
	case !needed:
		q.pace = 0
		q.relieve()
		q.madeProgress()
		q.mu.Unlock()
	case q.isDamaged():
		q.mu.Unlock()
		go q.mend(generation) // it may take long, and the node has few readers
	case q.doubtsBody():
		q.mu.Unlock()
		q.checkBody()
	case releases:
		from, until := q.waiting.startRead(now)
		q.mu.Unlock()
		q.readWaiting(from, until, generation)
	case due != nil && (q.dueFirst || q.wanted == nil):
		from := due.nextDue
		q.mu.Unlock()
		q.readDue(due, from, now, generation)
	default:
		l, from, budget := q.wanted, q.wantedFrom, q.readSize()
		q.mu.Unlock()
		q.read(l, from, budget, generation)
	}
}

// dueLane returns the lane whose runs on disk are most overdue, if any are.
func (q *Queue) dueLane(now int64) (due *lane) {
	if len(q.dirty) > maxDirtyRuns || q.deathsBehind() {
		return nil
	}
	for _, l := range q.lanes {
		if l.nextDue.At <= now && (due == nil || l.nextDue.Before(due.nextDue)) {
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
		contiguous := from <= l.known
		for _, r := range runs {
			q.adopt(l, r)
		}
		if len(runs) == 0 || l.lacksEntriesAt(from) {
			q.foundDamage(fmt.Errorf("it counted messages from number %d on that the store does not hold", from))
		}
		if contiguous && !q.isDamaged() {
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
		if l.cold.Dead > 0 && next.At > deadAt {
			q.foundDamage(errors.New("it counted dead letters that the store does not hold"))
		}
	})
}

func (q *Queue) finishRead(generation uint64, use func()) {
	damage := q.env.Store.Damaged(q.id)
	q.update(func() {
		q.foundDamage(damage)
		if generation == q.generation && !q.closed && !q.isDamaged() {
			use()
		}
		q.endRead()
	})
}

func (q *Queue) endRead() {
	q.reading, q.pace = false, max(q.pace, 1)-1
	q.tidy()
	q.madeProgress()
}

// adopt brings a run that was read into memory, unless it shows damage.
func (q *Queue) adopt(l *lane, stored record.Run) {
	if i, found := l.runs.search(stored.Last()); found {
		if r := l.runs[i]; r.entries == nil && !r.tally.Empty() && r.isHeldBy(stored) {
			q.setEntries(r, stored.Entries)
		}
		return
	}
	if err := l.misfit(stored); err != nil {
		q.foundDamage(err)
		return
	}
	r := newRun(l, stored.Entries[0])
	r.last, r.slots, r.written, r.safe = stored.Last(), stored.Slots, true, true
	for i := range stored.Entries {
		e := &stored.Entries[i]
		r.size += len(e.Message) + entryOverhead
		if r.slots[i].State == record.Ready {
			r.earliest = min(r.earliest, deadline(e))
		}
	}
	if m := stored.Entries[0].Message; m != nil && m.Blob().ID != 0 {
		r.blob = m.Blob()
		r.body = storedBody
		q.env.Store.Pin(r.blob)
	}
	l.runs.add(r)
	q.setEntries(r, stored.Entries)
	for i := range r.slots {
		q.count(r, &r.slots[i], +1)
		if r.slots[i].State.Dead() {
			q.adoptDeath(slotRef{r, i})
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
