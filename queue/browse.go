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

// Span returns bounds of the numbers of the messages that Browse shows, and how many those are.
func (q *Queue) Span() (first, end record.Seq, count int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	first, count = q.nextSeq, q.ready+q.held+q.dead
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
	q.mu.Lock()
	var views []laneView
	for i := 0; i < len(q.lanes) && !q.closed; i++ {
		views = append(views, q.lanes[i].view(from, to, budget/len(q.lanes)))
	}
	q.mu.Unlock()
	next = to
	for i := range views {
		views[i].read(q.env.Store, budget/len(views))
		next = min(next, views[i].to)
	}
	for _, v := range views {
		for _, r := range v.runs {
			for i, e := range r.Entries {
				if slot := r.Slots[i]; e.Seq >= from && e.Seq < next && slot.State != record.Settled && e.Message != nil {
					seen = append(seen, Browsed{Entry: e, State: slot.State, Returns: slot.Returns, lane: v.id})
				}
			}
		}
	}
	slices.SortFunc(seen, func(a, b Browsed) int { return cmp.Compare(a.Seq, b.Seq) })
	return seen, next
}

// laneView is a copy of what a lane has in memory below the number to. It
// overrules the store, which is read afterwards.
type laneView struct {
	id                  record.Lane
	runs                map[record.Seq]record.Run // by their last numbers
	known, diskFrom, to record.Seq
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
		if budget -= r.size; r.entries == nil && !r.tally.Empty() {
			v.diskFrom = min(v.diskFrom, max(from, r.first))
		}
	}
	return v
}

func (v *laneView) read(store record.Store, budget int) {
	if v.diskFrom >= v.to {
		return
	}
	stored := store.Runs(v.id, v.diskFrom, budget)
	for _, r := range stored {
		if inMemory, found := v.runs[r.Last()]; inMemory.Entries != nil {
			continue // the store may lack a message that was settled since
		} else if found && len(r.Entries) != len(inMemory.Slots) {
			continue // it is damaged
		} else if found {
			r.Slots = inMemory.Slots
		} else if r.Entries[0].Seq < v.known {
			continue // it is settled, and its removal is not committed
		}
		v.runs[r.Last()] = r
	}
	if len(stored) > 0 {
		v.to = min(v.to, stored[len(stored)-1].Last()+1)
	}
}

// BrowseDelayed returns about budget bytes of the delayed messages, in order
// of Due and number, from the given pair on. At the end, next.At is Unlimited.
func (q *Queue) BrowseDelayed(from record.Due, budget int) (seen []Browsed, next record.Due) {
	q.mu.Lock()
	if w := q.waiting; w != nil && w.horizon(record.Never) < record.Never-1 && !q.closed {
		q.mu.Unlock()
		record.Sync(q.env.Journal)
		q.mu.Lock()
	}
	if q.waiting.total().Empty() || q.closed {
		q.mu.Unlock()
		return nil, nothingWaits
	}
	start := from
	if start.Before(q.waiting.next) {
		start = q.waiting.next
	}
	q.mu.Unlock()
	runs, next := q.env.Store.WaitingRuns(q.id, start, record.Never, budget)
	for _, r := range runs {
		for i, e := range r.Entries {
			if slot := r.Slots[i]; slot.State != record.Settled && !(record.Due{At: r.Due, Run: e.Seq}).Before(from) {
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
