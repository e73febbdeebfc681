package queue

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

// Browsed is a message as it stood when Browse looked at it. Its blob is not
// pinned, and may be gone.
type Browsed struct {
	record.Entry
	State   record.State
	Returns uint32
	Due     int64 // when its delay ends, or 0 if it has none
	lane    record.Lane
}

// isDelayed reports whether the message is in the Waiting lane.
func (m *Browsed) isDelayed() bool { return m.Due != 0 }

// place is a delayed message's in the Waiting lane.
func (m *Browsed) place() record.Due { return record.Due{At: m.Due, Run: m.Seq} }

// Span returns bounds of the numbers of the messages that Browse shows, and how many those are.
func (q *Queue) Span() (first, end record.Seq, count int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	first = q.nextSeq
	count = q.ready + q.held + q.dead
	for _, l := range q.lanes {
		first = min(first, l.firstCold())
		count += l.cold.Dead
		if len(l.runs) > 0 {
			first = min(first, l.runs[0].first)
		}
	}
	return first, q.nextSeq, count
}

// Browse changes nothing. It returns, in order, all the messages that are not
// delayed and whose numbers lie in [from, next), where next is as close to the
// number to as about budget bytes allow, and above from.
func (q *Queue) Browse(from, to record.Seq, budget int) (seen []Browsed, next record.Seq) {
	views := q.viewLanes(from, to, budget)
	next = to
	for i := range views {
		views[i].read(q.env.Store, budget/len(views))
		next = min(next, views[i].to)
	}
	for i := range views {
		seen = views[i].appendMessages(seen, from, next)
	}
	slices.SortFunc(seen, func(a, b Browsed) int { return cmp.Compare(a.Seq, b.Seq) })
	return seen, next
}

// viewLanes takes the lock.
func (q *Queue) viewLanes(from, to record.Seq, budget int) (views []laneView) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return nil
	}
	for _, l := range q.lanes {
		views = append(views, l.view(from, to, budget/len(q.lanes)))
	}
	return views
}

// laneView is a copy of what a lane has in memory below the number to. It
// overrules the store, which is read afterwards.
type laneView struct {
	id       record.Lane
	runs     map[record.Seq]record.Run // by their last numbers
	known    record.Seq                // no cold run lies below it
	diskFrom record.Seq                // where the store has something that memory lacks
	to       record.Seq                // the view is complete below it
}

func (l *lane) view(from, to record.Seq, budget int) laneView {
	v := laneView{id: l.id, runs: map[record.Seq]record.Run{}, known: l.firstCold(), diskFrom: max(from, l.firstCold()), to: to}
	start, _ := l.runs.search(from)
	for _, r := range l.runs[start:] {
		if r.first >= to || budget <= 0 && len(v.runs) > 0 {
			v.to = min(to, r.first)
			break
		}
		v.runs[r.last] = record.Run{Entries: slices.Clone(r.entries), Slots: slices.Clone(r.slots)}
		budget -= r.size
		if r.lacksEntries() {
			v.diskFrom = min(v.diskFrom, max(from, r.first))
		}
	}
	return v
}

// read adds what the store has. It needs no lock.
func (v *laneView) read(store record.Store, budget int) {
	if v.diskFrom >= v.to {
		return
	}
	stored := store.Runs(v.id, v.diskFrom, budget)
	for _, r := range stored {
		inMemory, found := v.runs[r.Last()]
		switch {
		case inMemory.Entries != nil:
			continue // the store may lack a message that was settled since
		case found && len(r.Entries) != len(inMemory.Slots):
			continue // it is damaged
		case found:
			r.Slots = inMemory.Slots
		case r.Entries[0].Seq < v.known:
			continue // it is settled, and its removal is not committed
		}
		v.runs[r.Last()] = r
	}
	if len(stored) > 0 {
		v.to = min(v.to, stored[len(stored)-1].Last()+1)
	}
}

// appendMessages appends those in [from, to) that are not settled.
func (v *laneView) appendMessages(seen []Browsed, from, to record.Seq) []Browsed {
	for _, r := range v.runs {
		for i, e := range r.Entries {
			slot := r.Slots[i]
			if e.Seq >= from && e.Seq < to && slot.State != record.Settled && e.Message != nil {
				seen = append(seen, Browsed{Entry: e, State: slot.State, Returns: slot.Returns, lane: v.id})
			}
		}
	}
	return seen
}

// BrowseDelayed returns about budget bytes of the delayed messages, in order
// of Due and number, from the given pair on. At the end, next.At is Unlimited.
func (q *Queue) BrowseDelayed(from record.Due, budget int) (seen []Browsed, next record.Due) {
	if q.hasUncommittedWaiters() {
		record.Sync(q.env.Journal) // they can only be read from the store
	}
	start, anyWaits := q.firstWaiting()
	if !anyWaits {
		return nil, nothingWaits
	}
	if start.Before(from) {
		start = from
	}
	runs, next := q.env.Store.WaitingRuns(q.id, start, record.Never, budget)
	for _, r := range runs {
		for i, e := range r.Entries {
			slot := r.Slots[i]
			place := record.Due{At: r.Due, Run: e.Seq}
			if slot.State != record.Settled && !place.Before(from) {
				seen = append(seen, Browsed{Entry: e, State: slot.State, Returns: slot.Returns, Due: r.Due})
			}
		}
	}
	if next.At != record.Never {
		next = runs[len(runs)-1].Place() // a run goes by its last number, which would skip the others
		next.Run++
	}
	return seen, next
}

// hasUncommittedWaiters takes the lock.
func (q *Queue) hasUncommittedWaiters() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	w := q.waiting
	return w != nil && !q.closed && min(w.unwrittenDue, w.committingDue) != record.Never
}

// firstWaiting takes the lock, and returns a lower bound of the Waiting lane's runs.
func (q *Queue) firstWaiting() (_ record.Due, anyWaits bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.waiting.total().Empty() {
		return nothingWaits, false
	}
	return q.waiting.next, true
}
