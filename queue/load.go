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

// A queue has one read at a time: its turn to read. While that lasts no stored run
// leaves memory, so whatever the read finds out of date is overruled by a run still there.
type loadState struct {
	wanted     *lane // the first thing that this round of advance lacked
	wantedFrom record.Seq
	inLine     bool // for one of the node's readers
	reading    bool
	pace       uint8 // how many reads publishers wait for
	rota       readRota
	extracting bool       // an Extract is under way
	borrowers  uint16     // those that want the turn to read, or have it: an Extract and a Claim
	generation uint64     // rises with each purge, which makes a read in progress worthless
	progress   *sync.Cond // see awaitProgress
}

// readKind is what a turn to read is used for.
type readKind uint8

const (
	noRead      readKind = iota
	mendRead             // all that the queue has stored, after damage
	bodyRead             // a large body that must be checked before its delivery
	releaseRead          // what is due in the Waiting lane
	dueRead              // the runs that a lane's due index lists, for expiry and dead letters
	laneRead             // a lane's next runs, mostly for consumers
)

// readRota keeps one kind of read from starving the others. Releases get every
// second turn, and the due index and the lanes share the rest.
type readRota struct {
	releaseFirst, dueFirst bool
}

// next chooses among the kinds that are needed. At least one must be.
func (r *readRota) next(release, due, lane bool) readKind {
	if release && (r.releaseFirst || !due && !lane) {
		r.releaseFirst = false
		return releaseRead
	}
	r.releaseFirst = true
	r.dueFirst = !r.dueFirst
	if due && (r.dueFirst || !lane) {
		return dueRead
	}
	return laneRead
}

// plannedRead has all that a read needs of the queue, as it runs without the lock.
type plannedRead struct {
	kind       readKind
	generation uint64
	lane       *lane

	// For a laneRead.
	from   record.Seq
	budget int
	// For a dueRead or a releaseRead.
	fromDue record.Due
	until   int64
}

// want asks for a read of a lane, unless this round of advance has asked for one already.
func (q *Queue) want(l *lane, from record.Seq) {
	if q.wanted == nil {
		q.wanted = l
		q.wantedFrom = from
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
	due = q.dueLane(now)
	if q.wanted == nil && due == nil {
		q.readAhead(q.readSize())
	}
	return due, due != nil || q.wanted != nil || q.releaseIsDue(now) || q.isDamaged() || q.doubtsBody()
}

func (q *Queue) askForRead(now int64) {
	if q.readComing() {
		return
	}
	_, q.inLine = q.needsRead(now)
	if q.inLine {
		q.env.Budget.readers.add(q)
	} else {
		q.pace = 0
	}
}

// takeReadTurn is called by one of the node's readers, with no lock held.
func (q *Queue) takeReadTurn() {
	q.mu.Lock()
	read := q.planRead()
	q.mu.Unlock()
	switch read.kind {
	case mendRead:
		go q.mend(read.generation) // it may take long, and the node has few readers
	case bodyRead:
		q.checkBody()
	case releaseRead:
		q.readWaiting(read)
	case dueRead:
		q.readDue(read)
	case laneRead:
		q.readLane(read)
	}
}

// planRead chooses what to read only now, as the wait may have been long, and the queue
// has gone on evicting meanwhile. Unless it returns noRead, endRead must follow.
func (q *Queue) planRead() plannedRead {
	if q.borrowers > 0 {
		q.inLine = false // they call advance when they are done
		return plannedRead{}
	}
	q.advance()
	q.inLine = false
	now := q.now()
	due, needed := q.needsRead(now)
	if !needed {
		q.pace = 0
		q.relieve()
		q.madeProgress()
		return plannedRead{}
	}
	q.reading = true

	read := plannedRead{generation: q.generation}
	switch {
	case q.isDamaged():
		read.kind = mendRead
	case q.doubtsBody():
		read.kind = bodyRead
	default:
		read.kind = q.rota.next(q.releaseIsDue(now), due != nil, q.wanted != nil)
	}
	switch read.kind {
	case releaseRead:
		read.fromDue, read.until = q.waiting.startRead(now)
	case dueRead:
		read.lane = due
		read.fromDue = due.nextDue
		read.until = now
	case laneRead:
		read.lane = q.wanted
		read.from = q.wantedFrom
		read.budget = q.readSize()
	}
	return read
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
		// Only the first lane with ready messages is about to be needed.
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

// readLane needs the turn to read, which it ends, and no lock.
func (q *Queue) readLane(read plannedRead) {
	l, from := read.lane, read.from
	runs := q.env.Store.Runs(l.id, from, read.budget)
	q.finishRead(read.generation, func() {
		contiguous := from <= l.known // no cold run lies before those that were read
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

// readDue needs the turn to read, which it ends, and no lock.
func (q *Queue) readDue(read plannedRead) {
	l := read.lane
	runs, next := q.env.Store.DueRuns(l.id, read.fromDue, read.until, q.env.Budget.readable(dueReadSize))
	q.finishRead(read.generation, func() {
		l.nextDue = next
		for _, r := range runs {
			q.adopt(l, r)
		}
		if l.cold.Dead > 0 && next.At > deadAt {
			q.foundDamage(errors.New("it counted dead letters that the store does not hold"))
		}
	})
}

// finishRead takes the lock and ends the turn to read. First it calls use, unless
// the result is worthless: the queue was purged or closed, or is damaged.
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
	q.reading = false
	if q.pace > 0 {
		q.pace--
	}
	q.tidy()
	q.madeProgress()
}

// adopt brings a run that was read into memory, unless it shows damage.
func (q *Queue) adopt(l *lane, stored record.Run) {
	if i, found := l.runs.search(stored.Last()); found {
		// The run in memory is newer, and can lack only its messages.
		r := l.runs[i]
		if r.lacksEntries() && r.isHeldBy(stored) {
			q.setEntries(r, stored.Entries)
		}
		return
	}
	if err := l.misfit(stored); err != nil {
		q.foundDamage(err)
		return
	}
	q.adoptCold(l, stored)
}

// adoptCold makes a run in memory of one that was only on disk.
func (q *Queue) adoptCold(l *lane, stored record.Run) {
	r := newRun(l, stored.Entries[0])
	r.last = stored.Last()
	r.slots = stored.Slots
	r.written = true
	r.safe = true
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
	r.stored = r.tally
	r.indexed = stored.Due
	q.setDue(r, r.earliest)
	if r.indexed != r.indexAt() {
		q.runChanged(r) // it was indexed for a message that has gone since
	}
}
