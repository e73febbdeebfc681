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
	m := mending{q: q, generation: generation, notice: record.Notice{Queue: q.id, Subject: q.owner.String()}}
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

// locked runs change under the queue's lock, unless the pass has become worthless.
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

// write has the next commit store the records. It needs the queue's lock.
func (m *mending) write(records ...func(record.Writer)) {
	m.q.damage.mends = append(m.q.damage.mends, records...)
	m.q.schedule()
}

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

// clearIndex needs the queue's lock. The index may list runs that are lost, and lack others.
func (m *mending) clearIndex(l *lane) {
	m.write(func(w record.Writer) { w.ClearIndex(l.id) })
	for _, r := range l.runs {
		if r.indexed != record.Never {
			r.indexed = record.Never
			m.q.runChanged(r)
		}
	}
}

// countRun needs the queue's lock.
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

// adoptCount needs the queue's lock. The changes and the counts share a commit.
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

// mendWaiting counts the messages that were there when it began. Later ones are counted as they come.
func (m *mending) mendWaiting() {
	q := m.q
	var end record.Seq
	// What was counted, less what is found, by whether it is transient.
	gone := map[bool]record.Tally{}
	m.locked(func() {
		if q.waiting == nil {
			return
		}
		end = q.nextSeq
		gone[false] = q.waiting.persistent
		gone[true] = q.waiting.transient
		for _, x := range q.waiting.unwritten {
			gone[x.transient] = gone[x.transient].Plus(one(x.slot))
		}
	})
	if end == 0 {
		return
	}
	record.Sync(q.env.Journal)
	var damaged []record.WaitingRun
	for from := (record.Due{}); from.At != record.Never && m.stillValid(); {
		var runs []record.WaitingRun
		runs, from = q.env.Store.WaitingRuns(q.id, from, record.Never, mendReadSize)
		for _, r := range runs {
			for i, e := range r.Entries {
				if e.Seq < end && r.Slots[i].State != record.Settled {
					gone[r.Transient] = gone[r.Transient].Minus(one(r.Slots[i]))
				}
			}
			if r.Damage != nil {
				m.setAside(q.waitingID(r.Transient), r.Run)
				damaged = append(damaged, r)
			}
		}
	}
	m.locked(func() {
		w := q.waiting
		for _, tally := range gone {
			m.notice.Lost += max(tally.Count(), 0)
			q.bookRecount(tally.Count())
		}
		w.persistent = w.persistent.Minus(gone[false])
		w.transient = w.transient.Minus(gone[true])
		w.changed = append(w.changed, damaged...)
		w.next = record.Due{}
		w.dirty = true
		q.schedule()
	})
}
