package queue

import (
	"math"

	"github.com/leveret/leveret/persist/record"
)

// reclaimStep is how much a lane drops before it tells the store where.
const reclaimStep = 16 << 20

// commitState is what a queue has for its journal. A change only schedules the
// queue. The journal then calls Collect for the records, and Committed once they are safe.
type commitState struct {
	dirty           []*run // written runs that have changed since
	unwrittenBytes  int
	scheduled       bool          // the journal has been told, since the last Collect
	hurried         bool          // likewise
	purging         bool          // a purge of cold runs is not yet committed
	committingPurge bool          // the commit in progress holds a purge
	whole           bool          // a message has changed lanes, so the next commit must take all
	relief          chan struct{} // see congestion

	// What the commit in progress holds.
	committing []*run
	receipts   []Receipt
	// committed waits for tidy.
	committed []*run
}

func (q *Queue) schedule() {
	if !q.scheduled {
		q.scheduled = true
		q.env.Journal.Schedule((*source)(q))
	}
}

// hurry is for a scheduled change that someone waits for.
func (q *Queue) hurry() {
	if !q.hurried {
		q.hurried = true
		q.env.Journal.Hurry()
	}
}

// write has a run stored by a coming commit.
func (q *Queue) write(r *run) {
	r.unwritten = true
	r.lane.unwritten.add(r)
	q.unwrittenBytes += r.size
	q.schedule()
	q.hurry()
}

// laneChanged has a lane's state stored, unless nothing of the lane ever was.
func (q *Queue) laneChanged(l *lane) {
	if l.end != 0 {
		l.dirty = true
		q.schedule()
	}
}

// runChanged notes a change to a run that must last, and lets go of a run
// that has nothing left.
func (q *Queue) runChanged(r *run) {
	if r.written && !r.dirty {
		r.dirty = true
		q.dirty = append(q.dirty, r)
		q.schedule()
	}
	if !r.tally.Empty() || r.gone {
		return
	}
	r.open = false
	if r.written {
		q.dropEntries(r) // the rest stays until the store has dropped it too
	} else {
		q.remove(r) // its receipts still wait for the commit that holds its disposal
	}
}

// source is a Queue as its journal sees it.
type source Queue

// Collect implements record.Source.
func (s *source) Collect(w record.Writer, budget int) {
	q := (*Queue)(s)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.scheduled = false
	q.hurried = false
	if q.whole {
		q.whole = false
		budget = math.MaxInt
	}
	q.collectMends(w)
	if q.keys != nil {
		q.collectKeys(w)
	}
	for _, l := range q.lanes {
		q.collectPurges(w, l)
	}
	if q.waiting != nil {
		q.collectWaiting(w)
	}
	q.collectChangedRuns(w)

	oldEnds := make([]record.Seq, 0, 8) // on the stack, for all but a queue of many priorities
	for _, l := range q.lanes {
		oldEnds = append(oldEnds, l.end)
	}
	q.collectNewRuns(w, budget)
	for i, l := range q.lanes {
		q.collectLane(w, l, oldEnds[i])
	}
	q.relieve()
}

func (q *Queue) collectChangedRuns(w record.Writer) {
	for _, r := range q.dirty {
		r.dirty = false
		if r.tally.Empty() {
			w.Drop(r.lane.id, r.last, r.size)
		} else {
			w.Mark(r.lane.id, r.last, r.slots, r.indexAt())
		}
		q.collected(w, r)
	}
	q.dirty = emptied(q.dirty)
}

// collectNewRuns leaves those beyond the budget to the next commit.
func (q *Queue) collectNewRuns(w record.Writer, budget int) {
	for l := q.oldestUnwritten(); l != nil; l = q.oldestUnwritten() {
		if budget <= 0 {
			q.schedule()
			q.hurry()
			return
		}
		budget -= q.collectRun(w, l.unwritten[0])
	}
}

// oldestUnwritten keeps the writes of all lanes close to the order of arrival.
func (q *Queue) oldestUnwritten() (oldest *lane) {
	for _, l := range q.lanes {
		if len(l.unwritten) > 0 && (oldest == nil || l.unwritten[0].first < oldest.unwritten[0].first) {
			oldest = l
		}
	}
	return oldest
}

func (q *Queue) collectPurges(w record.Writer, l *lane) {
	if len(l.purges) == 0 {
		return
	}
	for _, p := range l.purges {
		w.Purge(l.id, p.from, p.to)
	}
	if l.timed {
		w.ClearIndex(l.id)
	}
	l.purges = nil
	l.timed = false
	q.committingPurge = true
}

// collectRun writes a new run, less what is settled by now, and returns its size.
func (q *Queue) collectRun(w record.Writer, r *run) int {
	l := r.lane
	l.unwritten.remove(r)
	q.unwrittenBytes -= r.size
	q.receipts = append(q.receipts, r.receipts...)
	r.receipts = nil
	r.open = false
	r.unwritten = false
	if r.gone {
		return 0
	}
	r.earliest = record.Never
	for i := range r.entries {
		e := &r.entries[i]
		switch r.slots[i].State {
		case record.Settled:
			e.Message = nil
		case record.Ready, record.Held:
			r.earliest = min(r.earliest, deadline(e))
		}
	}
	w.Append(l.id, record.Run{Entries: r.entries, Slots: r.slots, Due: r.indexAt()})
	q.activity.Written += r.tally.Count()
	r.written = true
	l.end = max(l.end, r.last+1)
	q.collected(w, r)
	return r.size
}

// collected brings the index and the lane's counts into line with a run just written.
func (q *Queue) collected(w record.Writer, r *run) {
	l := r.lane
	if at := r.indexAt(); at != r.indexed {
		w.Index(l.id, r.last, r.indexed, at)
		r.indexed = at
		l.timed = l.timed || at != record.Never
	}
	l.stored = l.stored.Plus(r.tally).Minus(r.stored)
	r.stored = r.tally
	l.dirty = true
	r.openCommits++
	q.committing = append(q.committing, r)
}

// collectLane writes a lane's state. oldEnd is its end before this commit's new runs.
func (q *Queue) collectLane(w record.Writer, l *lane, oldEnd record.Seq) {
	if !l.dirty {
		return
	}
	l.dirty = false
	l.timed = l.timed && !l.stored.Empty()
	if l.id.Transient {
		return
	}
	if q.deleted {
		w.DropLane(l.id)
		return
	}
	m := &l.marks
	m.written = min(max(m.delivered, m.wanted)+m.ahead, l.end)
	// If only the new runs need the new mark, it is as good as safe: a crash
	// keeps both or neither.
	if m.safe >= oldEnd || m.safe > m.written {
		m.safe = m.written
	}
	head := min(l.firstCold(), l.end)
	if len(l.runs) > 0 {
		head = min(head, l.runs[0].first)
	}
	w.SetLane(record.LaneState{Lane: l.id, Head: head, End: l.end, Delivered: m.written, Tally: l.stored, Timed: l.timed})
}

// Committed implements record.Source. It releases the receipts outside the lock.
func (s *source) Committed() {
	q := (*Queue)(s)
	q.mu.Lock()
	receipts := q.receipts
	q.receipts = nil
	q.noteCommitted()
	q.advance()
	q.mu.Unlock()
	for _, r := range receipts {
		r.Release()
	}
}

func (q *Queue) noteCommitted() {
	if q.keys != nil {
		q.keys.noteCommitted()
	}
	purgesLeft := false // those that came after Collect
	if q.waiting != nil {
		q.waiting.noteCommitted(q.env.Store)
		purgesLeft = q.waiting.clearing
	}
	for _, l := range q.lanes {
		l.marks.safe = l.marks.written
		purgesLeft = purgesLeft || len(l.purges) > 0
	}
	if q.committingPurge {
		q.committingPurge = false
		q.purging = purgesLeft
	}
	q.madeProgress()
	for _, r := range q.committing {
		r.safe = true
	}
	q.committed = append(q.committed, q.committing...)
	q.committing = emptied(q.committing)
	q.tidy()
}

// tidy removes the runs whose drop is committed, unless a read might bring them back.
func (q *Queue) tidy() {
	if q.reading {
		return
	}
	for _, r := range q.committed {
		r.openCommits--
		if r.clean() && r.tally.Empty() {
			q.remove(r)
			q.reclaimAround(r)
		}
	}
	q.committed = emptied(q.committed)
	q.mayShelve = true
}

// reclaimAround tells the store, now and then, of the gap that a run has left.
func (q *Queue) reclaimAround(r *run) {
	l := r.lane
	l.vacated += r.size
	drained := len(l.runs) == 0 && l.cold.Empty()
	worthTelling := l.vacated >= reclaimStep || drained && l.vacated >= reclaimStep/4
	// Until a purge is committed, the gap may hold runs that the stored counts include.
	if !worthTelling || q.purging || r.last >= l.firstCold() {
		return
	}
	var from record.Seq
	to := min(l.firstCold(), l.end)
	i, _ := l.runs.search(r.last)
	if i > 0 {
		from = l.runs[i-1].last + 1
	}
	if i < len(l.runs) {
		to = min(to, l.runs[i].first)
	}
	l.vacated = 0
	q.env.Store.Reclaim(l.id, from, to)
}

// emptied returns runs with no elements, keeping a small array for reuse.
func emptied(runs []*run) []*run {
	if cap(runs) > 4*maxKeptRuns {
		return nil
	}
	clear(runs)
	return runs[:0]
}
