package queue

import (
	"math"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

const endOfLane record.Seq = math.MaxUint64

// seqRange is the numbers in [from, to).
type seqRange struct{ from, to record.Seq }

// lane is a FIFO of the messages that share a priority and a durability.
// Lanes go by the messages' own priorities, not by the queue's levels, so a
// change of levels moves nothing.
type lane struct {
	id record.Lane

	runs      runList // all that are in memory
	withReady runList // those with a ready message
	resident  runList // those with their entries
	unwritten runList // those that wait to be written

	// cold counts the messages of the runs that are only on disk. All of those
	// lie at or beyond known, which is endOfLane if there are none; but one that
	// has only dead messages may instead lie at or beyond shelvedFrom.
	cold               record.Tally
	known, shelvedFrom record.Seq
	shelvedBytes       int64 // about the bodies of the dead ones
	// nextDue is a lower bound of the cold runs' places in the due index.
	nextDue  record.Due
	coldHead coldHead

	ready  int64
	oldest int64 // a lower bound of the ready messages' arrival

	stored  record.Tally // as handed to the journal
	end     record.Seq   // above every number handed to the journal
	timed   bool         // the due index may have entries
	dirty   bool         // its state is to be written
	purges  []seqRange   // ranges that the next commit removes
	vacated int          // bytes dropped since the store was last told

	marks deliveryMarks
}

// laneFor makes the lane if there is none.
func (q *Queue) laneFor(priority uint8, kind record.LaneKind, transient bool) *lane {
	i := 0
	for ; i < len(q.lanes) && q.lanes[i].id.Priority >= priority; i++ {
		if l := q.lanes[i]; l.id.Priority == priority && l.id.Kind == kind && l.id.Transient == transient {
			return l
		}
	}
	l := &lane{
		id:    record.Lane{Queue: q.id, Priority: priority, Kind: kind, Transient: transient},
		known: endOfLane, shelvedFrom: endOfLane, nextDue: record.Due{At: record.Never},
	}
	q.lanes = slices.Insert(q.lanes, i, l)
	return l
}

func (l *lane) restore(s record.LaneState) {
	l.stored = s.Tally
	l.ready = s.Tally.Live
	l.end = s.End
	l.timed = s.Timed
	l.marks = deliveryMarks{repeats: s.Delivered, delivered: s.Delivered, written: s.Delivered, safe: s.Delivered}
	if s.Tally.Empty() {
		return
	}
	l.cold = s.Tally
	l.known = s.Head
	if s.Timed {
		l.nextDue.At = 0 // only a read of the index can tell
	}
}

func (l *lane) hasCold() bool { return !l.cold.Empty() }

// setCold also lifts the bounds that no cold run needs any more.
func (l *lane) setCold(cold record.Tally) {
	l.cold = cold
	if cold.Live == 0 {
		l.shelvedFrom = l.firstCold()
		l.known = endOfLane
	}
	if cold.Dead == 0 {
		l.shelvedFrom = endOfLane
		l.shelvedBytes = 0
	}
	if cold.Empty() {
		l.nextDue = record.Due{At: record.Never}
	}
}

// firstCold is a lower bound of all of a lane's cold runs, the shelved ones too.
func (l *lane) firstCold() record.Seq { return min(l.known, l.shelvedFrom) }

// headIsCold is for a lane with ready messages. It reports whether the first may be in a cold run.
func (l *lane) headIsCold() bool { return len(l.withReady) == 0 || l.withReady[0].first >= l.known }

// runWith returns the run in memory that spans seq, or nil.
func (l *lane) runWith(seq record.Seq) *run {
	i, _ := l.runs.search(seq)
	if i < len(l.runs) && l.runs[i].first <= seq {
		return l.runs[i]
	}
	return nil
}

// head returns the lane's first ready message, which it must have. If that is
// not in memory, head asks for it and returns a nil run.
func (q *Queue) head(l *lane) (*run, int) {
	if l.headIsCold() {
		q.want(l, l.known)
		return nil, 0
	}
	r := l.withReady[0]
	if r.entries == nil {
		q.want(l, r.first)
		return nil, 0
	}
	return r, r.firstReady()
}

// next returns the queue's first ready message, or a nil run if there is none
// or it must be read first. Within a level, retries come first.
func (q *Queue) next() (best *run, at int) {
	for _, l := range q.lanes {
		if l.ready == 0 {
			continue
		}
		if best != nil && q.level(l.id.Priority) < q.level(best.lane.id.Priority) {
			break
		}
		if best != nil && l.id.Kind < best.lane.id.Kind {
			continue
		}
		r, i := q.head(l)
		if r == nil {
			return nil, 0
		}
		if best == nil || l.id.Kind > best.lane.id.Kind || r.entries[i].Seq < best.entries[at].Seq {
			best, at = r, i
		}
	}
	return best, at
}

// setState moves a message to another state. Every count is kept here.
func (q *Queue) setState(r *run, i int, to record.State) {
	slot := &r.slots[i]
	q.count(r, slot, -1)
	slot.State = to
	q.count(r, slot, +1)
	if to == record.Ready {
		r.scan = min(r.scan, i)
	}
	if to != record.Held {
		q.runChanged(r)
	}
}

// count adds a slot to the counts, or with a sign of -1 takes it out.
func (q *Queue) count(r *run, slot *record.Slot, sign int64) {
	bytes := sign * int64(slot.BodySize)
	switch slot.State {
	case record.Settled:
		return
	case record.Ready:
		q.ready += sign
		q.readyBytes += bytes
		r.lane.ready += sign
		r.ready += int(sign)
		if r.ready == 0 {
			r.lane.withReady.remove(r)
			q.window -= r.size
		} else if r.ready == 1 && sign > 0 {
			r.lane.withReady.add(r)
			q.window += r.size
		}
	case record.Held:
		q.held += sign
		q.heldBytes += bytes
	default: // it is dead
		q.dead += sign
		q.deadBytes += bytes
		r.tally.Dead += sign
		return
	}
	r.tally.Live += sign
	r.tally.Bytes += bytes
}

// remove takes a run out of memory.
func (q *Queue) remove(r *run) {
	q.dropEntries(r)
	q.setDue(r, record.Never)
	if r.ready > 0 {
		r.lane.withReady.remove(r)
		q.window -= r.size
	}
	r.lane.runs.remove(r)
	r.gone = true
	if r.blob.ID != 0 {
		q.env.Store.Unpin(r.blob)
	}
}
