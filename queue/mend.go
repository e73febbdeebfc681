package queue

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

const (
	mendReadSize = 1 << 20
	// indexedAtOnce is how many places of the due index one commit puts back.
	indexedAtOnce = 4096
)

// mending is one pass over all that a queue has stored. It sets aside what is
// unreadable, and makes the counts and the due index anew from the rest.
//
// It has the queue's turn to read, so no run leaves memory or enters it from
// the store. The runs that are not in memory are therefore exactly as stored.
// A purge or a stop makes it worthless, and the damage stands for the next pass.
type mending struct {
	q          *Queue
	generation uint64
	notice     record.Notice
}

// mend needs the turn to read, which it ends, and no lock.
func (q *Queue) mend(generation uint64) {
	defer q.update(q.endRead)
	m := mending{q: q, generation: generation, notice: record.Notice{Queue: q.id, Subject: q.parent.String()}}
	var lanes []*lane
	var cause error
	m.locked(func() {
		q.pace = max(q.pace, 1) // publishers wait, as nothing can leave memory
		lanes = slices.Clone(q.lanes)
		cause = q.damage.cause
	})
	if q.env.Replaced() {
		q.Stop()
		return
	}
	storeDamage := q.env.Store.Damaged(q.id)
	for _, l := range lanes {
		m.mendLane(l)
	}
	m.mendWaiting()
	record.Sync(q.env.Journal)
	finished := m.locked(func() {
		m.notice.Lost += q.damage.missing
		q.bookPassing(Damaged, q.damage.missing)
		q.damage.cause = nil
		q.damage.missing = 0
	})
	if finished {
		q.env.Store.Mended(q.id, storeDamage)
	}
	// That nothing is missing proves nothing, as the count may be lost with the messages.
	if m.notice.Lost > 0 || m.notice.File != "" || finished {
		m.notice.Problem = cmp.Or(storeDamage, cause).Error()
		q.env.Store.Report(m.notice)
	}
}

// locked takes the queue's lock and runs change, unless the pass has become worthless.
func (m *mending) locked(change func()) (ran bool) {
	q := m.q
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.generation != m.generation || q.closed {
		return false
	}
	change()
	return true
}

// stillValid takes the queue's lock.
func (m *mending) stillValid() bool { return m.locked(func() {}) }

// write has the next commit store the records.
func (m *mending) write(records ...func(record.Writer)) {
	m.q.damage.mends = append(m.q.damage.mends, records...)
	m.q.schedule()
}

// setAside needs no lock.
func (m *mending) setAside(lane record.Lane, r record.Run) {
	file := m.q.env.Store.SetAside(lane, r, record.Blob{})
	m.notice.File = cmp.Or(m.notice.File, file)
}

// laneCount is what a pass has found in one lane.
type laneCount struct {
	cold    record.Tally
	known   record.Seq            // where the first cold run starts
	backed  map[*run]bool         // the runs in memory whose messages the store has
	changes []func(record.Writer) // to be committed with the new counts
	indexed int                   // places put back in the due index since the last sync
}

// mendLane needs no lock.
func (m *mending) mendLane(l *lane) {
	m.locked(func() { m.clearIndex(l) })
	count := laneCount{known: endOfLane, backed: map[*run]bool{}}
	for from := record.Seq(0); m.stillValid(); {
		runs := m.q.env.Store.Runs(l.id, from, mendReadSize)
		if len(runs) == 0 {
			break
		}
		for _, r := range runs {
			if r.Damage != nil {
				m.setAside(l.id, r)
			}
			m.locked(func() { m.countRun(l, r, &count) })
		}
		if count.indexed >= indexedAtOnce {
			record.Sync(m.q.env.Journal)
			count.indexed = 0
		}
		from = runs[len(runs)-1].Last() + 1
	}
	m.locked(func() { m.adoptCount(l, &count) })
}

// clearIndex comes first, as the index may list runs that are lost, and lack others.
func (m *mending) clearIndex(l *lane) {
	m.write(func(w record.Writer) { w.ClearIndex(l.id) })
	for _, r := range l.runs {
		if r.indexed != record.Never {
			r.indexed = record.Never
			m.q.runChanged(r)
		}
	}
}

// countRun takes in one stored run.
func (m *mending) countRun(l *lane, stored record.Run, count *laneCount) {
	last := stored.Last()
	if i, found := l.runs.search(last); found {
		r := l.runs[i]
		count.backed[r] = r.isHeldBy(stored)
		m.q.runChanged(r) // its stored marks may be lost
		return
	}
	tally := stored.Tally(l.id.Kind)
	// Below its cold runs the queue has seen every run to its end, and only a deletion is lost.
	if tally.Empty() || last < l.firstCold() {
		count.changes = append(count.changes, func(w record.Writer) { w.Drop(l.id, last, 0) })
		return
	}
	count.cold = count.cold.Plus(tally)
	count.known = min(count.known, stored.Entries[0].Seq)
	due := stored.Due
	if stored.Damage != nil {
		slots := stored.Slots // so that the change does not keep the run's messages in memory
		due = deadAt          // at once, which has the queue find the right place
		count.changes = append(count.changes, func(w record.Writer) { w.Mark(l.id, last, slots, due) })
	}
	if due != record.Never {
		m.write(func(w record.Writer) { w.Index(l.id, last, record.Never, due) })
		count.indexed++
		l.timed = true
		l.nextDue = record.Due{}
	}
}

// adoptCount puts what was found in place of the lane's counts. The changes and the counts share a commit.
func (m *mending) adoptCount(l *lane, count *laneCount) {
	q := m.q
	gone := l.cold.Minus(count.cold)
	m.notice.Lost += max(gone.Count(), 0)
	q.bookRecount(gone.Count())
	q.ready -= gone.Live
	q.readyBytes -= gone.Bytes
	l.ready -= gone.Live
	l.stored = l.stored.Minus(gone)
	l.known = count.known
	l.setCold(count.cold)
	l.marks.repeats = max(l.marks.repeats, l.marks.delivered) // a lost mark brings back what was settled
	for _, r := range slices.Clone(l.runs) {
		if r.entries == nil && !count.backed[r] {
			m.notice.Lost += q.settleLost(r)
		}
	}
	m.write(count.changes...)
	q.laneChanged(l)
}

// waitingCount is what a pass has found in the Waiting lane. It counts the
// messages that were there when it began. Later ones are counted as they come.
type waitingCount struct {
	end     record.Seq   // above those messages
	gone    waitingTally // what was counted, less what is found
	damaged []record.WaitingRun
}

// mendWaiting needs no lock.
func (m *mending) mendWaiting() {
	q := m.q
	var count *waitingCount
	m.locked(func() { count = q.startWaitingCount() })
	if count == nil {
		return
	}
	record.Sync(q.env.Journal)
	for from := (record.Due{}); from.At != record.Never && m.stillValid(); {
		var runs []record.WaitingRun
		runs, from = q.env.Store.WaitingRuns(q.id, from, record.Never, mendReadSize)
		for _, r := range runs {
			count.find(r)
			if r.Damage != nil {
				m.setAside(q.waitingID(r.Transient), r.Run)
				count.damaged = append(count.damaged, r)
			}
		}
	}
	m.locked(func() { m.adoptWaitingCount(count) })
}

// startWaitingCount returns nil if no message has ever waited.
func (q *Queue) startWaitingCount() *waitingCount {
	if q.waiting == nil {
		return nil
	}
	count := &waitingCount{end: q.nextSeq, gone: q.waiting.stored}
	for _, x := range q.waiting.unwritten {
		count.gone.add(x.slot, x.transient)
	}
	return count
}

func (c *waitingCount) find(r record.WaitingRun) {
	for i, e := range r.Entries {
		if e.Seq < c.end {
			c.gone.remove(r.Slots[i], r.Transient)
		}
	}
}

func (m *mending) adoptWaitingCount(count *waitingCount) {
	q, w := m.q, m.q.waiting
	for _, gone := range []record.Tally{count.gone.persistent, count.gone.transient} {
		m.notice.Lost += max(gone.Count(), 0)
		q.bookRecount(gone.Count())
	}
	w.stored.persistent = w.stored.persistent.Minus(count.gone.persistent)
	w.stored.transient = w.stored.transient.Minus(count.gone.transient)
	w.changed = append(w.changed, count.damaged...)
	w.next = record.Due{}
	w.dirty = true
	q.schedule()
}

// settleLost gives up the messages of a run that are neither in memory nor in
// the store. What consumers hold stays theirs, until it comes back.
func (q *Queue) settleLost(r *run) (lost int64) {
	for i := range r.slots {
		if r.slots[i].State == record.Ready {
			q.leave(r, i, Exit{Reason: Damaged})
			lost++
		}
	}
	settleIfOfRun := func(h slotRef) bool {
		if h.run != r {
			return false
		}
		q.leave(r, h.index, Exit{Reason: Damaged})
		lost++
		return true
	}
	dying := len(q.dying)
	waiting := slices.DeleteFunc(q.dying[q.inFlight:], settleIfOfRun)
	q.dying = q.dying[:int(q.inFlight)+len(waiting)]
	q.offeredCount += uint64(dying - len(q.dying))
	q.untaken = slices.DeleteFunc(q.untaken, settleIfOfRun)
	if q.waiting != nil {
		q.waiting.unread = slices.DeleteFunc(q.waiting.unread, settleIfOfRun)
	}
	return lost
}

func (q *Queue) collectMends(w record.Writer) {
	if q.damage == nil {
		return
	}
	for _, write := range q.damage.mends {
		write(w)
	}
	q.damage.mends = nil
}
