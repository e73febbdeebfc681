package audit

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// queueAudit is an audit's pass over one queue, whose keys come in the order
// states, runs, due index, tables.
type queueAudit struct {
	*audit
	id      uint64
	name    string
	defined bool
	lanes   map[record.Lane]*laneAudit
	// withoutKeys says that the counts by which its deduplication keys go are unreadable.
	withoutKeys bool
}

type laneAudit struct {
	lane   record.Lane
	stored *record.LaneState // nil if it is missing or unreadable
	// found is the state that the whole messages add up to.
	found   record.LaneState
	dropped int64 // messages that are there but not whole
	// The runs whose place in the due index is there, and all its places.
	indexed, places int
}

// auditQueue reads the queue that it stands in, and moves past it.
func (a *audit) auditQueue(it *cursor, id uint64) {
	name, defined := a.names[id]
	if !defined {
		name = fmt.Sprintf("queue number %d", id)
		a.report.problem("%s has stored data and no definition", name)
	}
	q := queueAudit{audit: a, id: id, name: name, defined: defined, lanes: map[record.Lane]*laneAudit{}}
	for a.seekLaneKey(it) && layout.ID(it.Key()) == id {
		key := it.Key()
		switch {
		case layout.Section(key) == layout.RunSection:
			q.readRun(q.lane(key), it)
			continue
		case layout.Section(key) == layout.AppliedSection: // of use only in the cluster
		case layout.Section(key) == layout.LaneSection:
			q.readState(q.lane(key), a.value(it))
		case layout.Section(key) == layout.TableSection:
			q.keepEntry(key, a.value(it))
		case layout.LaneOf(key).Kind == record.Waiting:
			q.readWaiting(q.lane(key), key, a.value(it))
		default:
			q.lane(key).places++
		}
		it.Next()
	}
	q.conclude()
}

// conclude compares what was found with what the lanes had counted.
func (q *queueAudit) conclude() {
	loss := Loss{Queue: q.name}
	changed := false
	for _, lane := range slices.SortedFunc(maps.Keys(q.lanes), compareLanes) {
		l := q.lanes[lane]
		kept := l.found.Tally.Count()
		counted := kept + l.dropped
		if l.stored != nil {
			counted = l.stored.Tally.Count()
		}
		lost := max(counted-kept, l.dropped)
		loss.Kept += kept
		loss.Lost += lost
		loss.Extra += kept + lost - counted
		agreed := q.finish(l)
		changed = changed || !agreed
	}
	q.report.Messages += loss.Kept
	if !q.defined && loss.Kept > 0 && q.keep != nil {
		loss.Queue = q.catalog.Adopt(q.id)
		loss.Adopted = true
		q.report.Queues++
	}
	if q.defined || loss.Kept+loss.Lost > 0 {
		q.noteLoss(q.id, loss, changed || loss.Adopted || loss.Lost > 0)
	}
}

func (a *audit) queueAtRisk(id uint64) bool {
	return a.atRisk(layout.QueuePrefix(nil, id, false))
}

func (a *audit) noteLoss(id uint64, loss Loss, changed bool) {
	if a.keep != nil && (changed || a.queueAtRisk(id)) {
		a.report.Losses = append(a.report.Losses, loss)
	}
}

func compareLanes(a, b record.Lane) int {
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Kind, b.Kind))
}

func (q *queueAudit) lane(key []byte) *laneAudit {
	lane := layout.LaneOf(key)
	if q.lanes[lane] == nil {
		q.lanes[lane] = &laneAudit{lane: lane, found: record.LaneState{Lane: lane}}
	}
	return q.lanes[lane]
}

// keepEntry drops deduplication keys after any damage, so that a publisher can
// send again what was lost. Nor does it leave an offset beyond a lost end.
func (q *queueAudit) keepEntry(key, value []byte) {
	name, entry := layout.TableOf(key)
	if name == record.QueuedKeys && q.keep != nil && q.defined {
		q.keep(key, value) // each is checked against its message when it is used
	}
	if name > record.ConsumerOffsets {
		return // the others are of use only in the cluster, which a salvage leaves
	}
	if !name.Takes(entry, value) {
		q.report.problem("%s: the record %02x%x of its keys or offsets is unreadable", q.name, byte(name), entry)
		q.withoutKeys = q.withoutKeys || name == record.KeyCounts
		return
	}
	if q.keep == nil || !q.defined {
		return
	}
	isOffset := name == record.ConsumerOffsets
	damaged := len(q.lost) > 0
	if !isOffset && (damaged || q.withoutKeys) {
		return
	}
	if isOffset && damaged {
		next, _ := binary.Uvarint(value)
		end := max(q.lanes[record.Lane{Queue: q.id}].end(), 1)
		value = binary.AppendUvarint(nil, min(next, uint64(end)))
	}
	q.keep(key, value)
}

// end also answers for the nil lane.
func (l *laneAudit) end() record.Seq {
	switch {
	case l == nil:
		return 0
	case l.stored == nil:
		return l.found.End
	}
	return max(l.found.End, l.stored.End)
}

// revive makes ready what was on its way out of a queue or an exchange whose
// definition is lost. The queue that adopts it would drop it for want of a target.
func (q *queueAudit) revive(l *laneAudit, slots []record.Slot) {
	if q.defined {
		return
	}
	for i := range slots {
		isParked := l.lane.Kind == record.Waiting && slots[i].State == record.OverDelivered
		if isParked || !slots[i].State.Dead() {
			continue
		}
		slots[i].State = record.Ready
		if l.stored != nil && l.lane.Kind != record.Waiting {
			l.stored.Tally = l.stored.Tally.Plus(record.Tally{Live: 1, Bytes: int64(slots[i].BodySize), Dead: -1})
		}
	}
}

func (q *queueAudit) readWaiting(l *laneAudit, key, value []byte) {
	place := layout.ParseDueKey(key)
	run, err := record.ParseWholeRun(value)
	switch {
	case err != nil:
		q.problem(l, "run %d: %v", place.Run, err)
		return
	case place != record.Due{At: run.Due, Run: run.Last()}:
		q.problem(l, "run %d holds messages that do not belong there", place.Run)
		return
	case l.stored != nil && (place.At < int64(l.stored.Head) || place.Run >= l.stored.End):
		q.problem(l, "run %d lies outside the lane's bounds", place.Run)
	}
	q.revive(l, run.Slots)
	before := l.found.Tally
	for i, e := range run.Entries {
		slot := &run.Slots[i]
		switch {
		case slot.State == record.Settled:
		case !q.hasBody(l, e, key):
			slot.State = record.Settled
			l.dropped++
		default:
			l.found.Tally = l.found.Tally.Plus(slot.Tally(record.Waiting))
		}
	}
	l.found.End = max(l.found.End, place.Run+1)
	if q.keep != nil && l.found.Tally != before {
		q.keep(key, run.AppendWhole(nil))
	}
}

func (q *queueAudit) problem(l *laneAudit, format string, args ...any) {
	where := fmt.Sprintf("priority %d", l.lane.Priority)
	switch l.lane.Kind {
	case record.Retried:
		where = "retries of " + where
	case record.Waiting:
		where = "delayed messages"
	}
	q.report.problem("%s, %s: %s", q.name, where, fmt.Sprintf(format, args...))
}

func (q *queueAudit) readState(l *laneAudit, value []byte) {
	state, err := record.ParseLaneState(l.lane, value)
	if err != nil {
		q.problem(l, "%v", err)
		return
	}
	l.stored = &state
}

// readRun reads the run that it stands on, with its marks, and moves past it.
func (q *queueAudit) readRun(l *laneAudit, it *cursor) {
	last := layout.RunOf(it.Key())
	marksKey := layout.RunKey(nil, l.lane, last, layout.MarksPart)
	var entries, marks []byte
	if !bytes.Equal(it.Key(), marksKey) {
		entries = bytes.Clone(q.value(it))
		it.Next()
	}
	marked := it.Valid() && bytes.Equal(it.Key(), marksKey)
	if marked {
		marks = bytes.Clone(q.value(it))
		it.Next()
	}

	if l.stored != nil && (last < l.stored.Head || last >= l.stored.End) {
		if last < l.stored.Head && len(q.lost) > 0 {
			return // it is settled, and the damage took its deletion
		}
		q.problem(l, "run %d lies outside the lane's bounds, %d to %d", last, l.stored.Head, l.stored.End)
	}
	run, err := record.ParseRun(entries)
	switch {
	case entries == nil:
		q.problem(l, "run %d has marks and no messages", last)
		return
	case err != nil:
		q.problem(l, "run %d: %v", last, err)
		return
	case run.Last() != last || run.Entries[0].Seq < l.found.End:
		q.problem(l, "run %d holds the messages %d to %d, which do not belong there", last, run.Entries[0].Seq, run.Last())
		return
	}
	if marked {
		if err := run.ApplyMarks(marks); err != nil {
			q.problem(l, "run %d: %v", last, err)
			run, _ = record.ParseRun(entries)
		}
	}
	q.revive(l, run.Slots)
	q.addRun(l, run, entries)
}

// addRun counts a run that parses, checks its place in the due index, and keeps it.
func (q *queueAudit) addRun(l *laneAudit, run record.Run, entries []byte) {
	key := layout.RunKey(nil, l.lane, run.Last(), layout.EntriesPart)
	var tally record.Tally
	due := record.Never
	for i, e := range run.Entries {
		slot := &run.Slots[i]
		switch {
		case slot.State == record.Settled:
		case !q.hasBody(l, e, key):
			slot.State = record.Settled
			l.dropped++
		case slot.State.Dead():
			tally.Dead++
			due = 1 // at once
		default:
			tally.Live++
			tally.Bytes += int64(slot.BodySize)
			due = min(due, record.Deadline(e.Arrived, e.Message.TTL()))
		}
	}
	if run.Due > due {
		q.problem(l, "run %d is due sooner than it says", run.Last())
	}
	if run.Due != record.Never {
		if q.has(layout.DueKey(nil, l.lane, record.Due{At: run.Due, Run: run.Last()})) {
			l.indexed++
		} else {
			q.problem(l, "run %d is missing from the due index", run.Last())
		}
	}
	if tally.Empty() {
		return
	}
	if l.found.Tally.Empty() {
		l.found.Head = run.Entries[0].Seq
	}
	l.found.End = run.Last() + 1
	l.found.Tally = l.found.Tally.Plus(tally)
	l.found.Timed = l.found.Timed || due != record.Never
	if q.keep == nil {
		return
	}
	q.keep(key, entries)
	q.keep(layout.RunKey(nil, l.lane, run.Last(), layout.MarksPart), record.AppendMarks(nil, run.Slots, due))
	if due != record.Never {
		q.keep(layout.DueKey(nil, l.lane, record.Due{At: due, Run: run.Last()}), nil)
	}
}

// hasBody is true of a message that has no large body. It keeps the one that it finds.
func (q *queueAudit) hasBody(l *laneAudit, e record.Entry, run []byte) bool {
	blob := e.Message.Blob()
	if blob.ID == 0 {
		return true
	}
	referrer := append(layout.ReferrerPrefix(nil, blob.ID), run...)
	if !q.hasReferrer(referrer) || !q.blobIsWhole(blob) {
		q.problem(l, "the body of message %d, of %d bytes, is not whole", e.Seq, blob.Size)
		return false
	}
	if q.keep != nil {
		q.keep(referrer, nil)
	}
	return true
}

// finish keeps the lane's state, and reports whether the stored one was right.
func (q *queueAudit) finish(l *laneAudit) (agreed bool) {
	stored := l.stored
	switch {
	case stored == nil:
		q.problem(l, "the lane's counts are missing")
	case stored.Tally != l.found.Tally:
		q.problem(l, "the lane counts %s and holds %s", describeTally(stored.Tally), describeTally(l.found.Tally))
	default:
		agreed = true
	}
	if l.places > l.indexed {
		q.problem(l, "the due index has %d places that no run claims", l.places-l.indexed)
	} else if l.places > 0 && stored != nil && !stored.Timed {
		q.problem(l, "the lane does not know that it has a due index")
	}
	l.found.End = l.end() // a stream's offsets are never given out again
	if q.keep == nil || l.found.End == 0 || l.found.Tally.Empty() && !q.defined {
		return agreed
	}
	if l.found.Tally.Empty() && l.lane.Kind != record.Waiting {
		l.found.Head = l.found.End
	}
	// After a loss, any message may be a repeat.
	l.found.Delivered = l.found.End
	if agreed && !q.queueAtRisk(q.id) {
		l.found.Delivered = min(stored.Delivered, l.found.End)
	}
	q.keep(layout.LanePrefix(nil, l.lane, layout.LaneSection), l.found.Append(nil))
	return agreed
}

func describeTally(t record.Tally) string {
	return fmt.Sprintf("%d messages (%d bytes, and %d dead letters)", t.Live, t.Bytes, t.Dead)
}
