package queue

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

var nothingWaits = record.Due{At: record.Never}

// waitingLane holds the messages that wait for a time. They all go to the
// store, which sorts them, and are read back from there when they are due.
type waitingLane struct {
	stored   waitingTally // as handed to the journal
	end      record.Seq   // above every persistent one; 0 if no state is stored
	dirty    bool         // its state is to be written
	clearing bool         // the next commit holds a purge

	unread         []slotRef // retries whose messages must be read before they can join
	unwritten      []waiter  // in order of arrival
	unwrittenTally record.Tally
	unwrittenBytes int
	receipts       []Receipt
	changed        []record.WaitingRun // read, and then released or thinned out
	pinned         []record.Blob       // by the commit in progress

	// next is a lower bound of the stored runs that are not released. Nothing is
	// released beyond a run that cannot be read yet, so it never moves back over one.
	next record.Due
	// The earliest of the waiters that are not collected, of those in the commit
	// in progress, and of those committed since the last read began.
	unwrittenDue, committingDue, arrivedDue int64
}

// waitingTally counts messages of the Waiting lane.
type waitingTally struct{ persistent, transient record.Tally }

func (t *waitingTally) sum() record.Tally { return t.persistent.Plus(t.transient) }

func (t *waitingTally) part(transient bool) *record.Tally {
	if transient {
		return &t.transient
	}
	return &t.persistent
}

func (t *waitingTally) add(slot record.Slot, transient bool) {
	part := t.part(transient)
	*part = part.Plus(slot.Tally(record.Waiting))
}

func (t *waitingTally) remove(slot record.Slot, transient bool) {
	part := t.part(transient)
	*part = part.Minus(slot.Tally(record.Waiting))
}

// waiter is a message of the Waiting lane that is not written yet.
type waiter struct {
	due       int64
	entry     record.Entry
	slot      record.Slot
	transient bool
}

func (q *Queue) openWaiting() *waitingLane {
	if q.waiting == nil {
		q.waiting = &waitingLane{next: nothingWaits, unwrittenDue: record.Never, committingDue: record.Never}
	}
	return q.waiting
}

func (w *waitingLane) restore(s record.LaneState) {
	w.stored.persistent = s.Tally
	w.end = s.End
	if !s.Tally.Empty() {
		w.next.At = int64(s.Head)
	}
}

// total also answers for the nil lane.
func (w *waitingLane) total() record.Tally {
	if w == nil {
		return record.Tally{}
	}
	return w.stored.sum().Plus(w.unwrittenTally)
}

// unreadCount also answers for the nil lane.
func (w *waitingLane) unreadCount() int {
	if w == nil {
		return 0
	}
	return len(w.unread)
}

// Delay keeps each message for its number of milliseconds, and then gives it
// to the Parent as a Letter whose reason is Released. receipt may be nil.
func (q *Queue) Delay(messages []record.Message, delay func(record.Message) int64, receipt Receipt) (Appended, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.deleted {
		return Appended{}, ErrDeleted
	}
	now := q.now()
	for _, m := range messages {
		lasts := q.lasts(m)
		q.postpone(waiter{
			due:       record.Deadline(now, max(delay(m), 1)),
			entry:     record.Entry{Arrived: now, Message: m},
			slot:      record.Slot{BodySize: uint32(m.BodySize()), State: record.Released},
			transient: !lasts,
		})
		if lasts {
			q.waiting.receipts = hold(q.waiting.receipts, receipt)
		}
	}
	q.activity.Published += int64(len(messages))
	q.advance()
	return Appended{Congested: q.congestion()}, nil
}

// retryLater moves a message, which is in memory, to the Waiting lane. It takes
// its time of expiry along, and waits no longer than that.
func (q *Queue) retryLater(r *run, i int) {
	now := q.now()
	e := r.entries[i]
	slot := r.slots[i]
	if q.settings.MessageTTL < e.Message.TTL() {
		e.Message = e.Message.WithTTL(q.settings.MessageTTL)
	}
	slot.State = record.Ready
	due := min(record.Deadline(now, q.settings.Retry.delay(slot.Returns)), deadline(&e))
	q.postpone(waiter{due: max(due, now+1), entry: e, slot: slot, transient: r.lane.id.Transient})
	q.setState(r, i, record.Settled)
	q.whole = true
}

// postponeRetries moves on the retries that had to wait for a read, in order, as far as they are in memory.
func (q *Queue) postponeRetries() {
	for w := q.waiting; w.unreadCount() > 0; {
		h := w.unread[0]
		if h.run.entries == nil {
			q.want(h.run.lane, h.run.first)
			return
		}
		w.unread[0] = slotRef{}
		w.unread = w.unread[1:]
		q.retryLater(h.run, h.index)
	}
}

// postpone adds a message to the Waiting lane. Its due time must lie ahead, and so beyond all that is released.
func (q *Queue) postpone(x waiter) {
	w := q.openWaiting()
	x.due = min(x.due, record.Never-1)
	x.entry.Seq = q.nextSeq
	q.nextSeq++
	if q.settings.KnowsKeys && x.slot.State == record.Ready {
		q.noteKey(x.entry.Message, spot{lane: q.waitingID(x.transient), seq: x.entry.Seq, due: x.due}, false)
	}
	if blob := x.entry.Message.Blob(); blob.ID != 0 {
		q.env.Store.Pin(blob)
	}
	w.unwritten = append(w.unwritten, x)
	w.unwrittenTally = w.unwrittenTally.Plus(x.slot.Tally(record.Waiting))
	w.unwrittenDue = min(w.unwrittenDue, x.due)
	q.countUnwritten(len(x.entry.Message) + 2*entryOverhead)
	q.schedule()
	q.hurry()
}

func (q *Queue) countUnwritten(size int) {
	q.waiting.unwrittenBytes += size
	q.unwrittenBytes += size
	q.resident += size
}

func (q *Queue) waitingID(transient bool) record.Lane {
	return record.Lane{Queue: q.id, Kind: record.Waiting, Transient: transient}
}

// collectWaiting writes all that has changed. Back-pressure bounds that.
func (q *Queue) collectWaiting(to record.Writer) {
	w := q.waiting
	if w.clearing {
		to.ClearIndex(q.waitingID(true))
		if w.end != 0 {
			to.ClearIndex(q.waitingID(false))
		}
		w.clearing = false
		q.committingPurge = true
	}
	for _, r := range w.changed {
		if r.Tally(record.Waiting).Empty() {
			to.Release(q.waitingID(r.Transient), r.Place(), r.EntriesSize())
		} else {
			to.Postpone(q.waitingID(r.Transient), r.Run)
		}
	}
	w.changed = nil
	q.collectWaiters(to)

	switch {
	case !w.dirty || w.end == 0:
	case q.deleted:
		to.DropLane(q.waitingID(false))
	default:
		head := record.Seq(min(w.next.At, w.committingDue))
		to.SetLane(record.LaneState{Lane: q.waitingID(false), Head: head, End: w.end, Tally: w.stored.persistent})
	}
	w.dirty = false
}

// collectWaiters writes the new messages, in runs of those that are due together.
func (q *Queue) collectWaiters(to record.Writer) {
	w := q.waiting
	slices.SortStableFunc(w.unwritten, func(a, b waiter) int { return cmp.Compare(a.due, b.due) })
	var r record.Run
	for rest := w.unwritten; len(rest) > 0; rest = rest[len(r.Entries):] {
		transient := rest[0].transient
		r = w.gather(rest, r)
		to.Postpone(q.waitingID(transient), r)
		if !transient {
			w.end = max(w.end, r.Last()+1)
			w.dirty = true
		}
	}
	q.activity.Written += w.unwrittenTally.Count()
	q.countUnwritten(-w.unwrittenBytes)
	q.receipts = append(q.receipts, w.receipts...)
	w.receipts = nil
	w.committingDue = w.unwrittenDue
	w.unwritten = nil
	w.unwrittenTally = record.Tally{}
	w.unwrittenDue = record.Never
}

// gather makes a run of the first waiters, in the memory of the last run, and
// counts them as stored. A message with a large body has a run to itself.
func (w *waitingLane) gather(waiters []waiter, last record.Run) record.Run {
	first := waiters[0]
	r := record.Run{Entries: last.Entries[:0], Slots: last.Slots[:0], Due: first.due}
	size := 0
	for i, x := range waiters {
		size += len(x.entry.Message)
		blob := x.entry.Message.Blob()
		joins := x.due == first.due && x.transient == first.transient && size <= maxRunSize && blob.ID == 0
		if i > 0 && !joins {
			break
		}
		r.Entries = append(r.Entries, x.entry)
		r.Slots = append(r.Slots, x.slot)
		w.stored.add(x.slot, x.transient)
		if blob.ID != 0 {
			w.pinned = append(w.pinned, blob)
			break
		}
	}
	return r
}

// noteCommitted lets a release find what the commit has stored.
func (w *waitingLane) noteCommitted(store record.Store) {
	for _, blob := range w.pinned {
		store.Unpin(blob)
	}
	w.pinned = nil
	w.next = w.next.Min(record.Due{At: w.committingDue})
	w.arrivedDue = min(w.arrivedDue, w.committingDue)
	w.committingDue = record.Never
}

// takeFromWaiting settles a message of a run that was read. waitingChanged must follow for the run.
func (q *Queue) takeFromWaiting(r record.WaitingRun, i int) {
	if q.settings.KnowsKeys && r.Slots[i].State == record.Ready {
		q.forgetRetryKey(r.Entries[i])
	}
	q.waiting.stored.remove(r.Slots[i], r.Transient)
	r.Slots[i].State = record.Settled
}

func (q *Queue) waitingChanged(r record.WaitingRun) {
	w := q.waiting
	w.changed = append(w.changed, r)
	w.dirty = w.dirty || !r.Transient
	q.whole = true
	q.schedule()
}

// discardWaiting leaves the receipts to wait for the commit that holds the purge.
func (q *Queue) discardWaiting() {
	w := q.waiting
	if w == nil {
		return
	}
	for _, x := range w.unwritten {
		if blob := x.entry.Message.Blob(); blob.ID != 0 {
			q.env.Store.Unpin(blob)
		}
	}
	q.forgetWaitingKeys()
	q.countUnwritten(-w.unwrittenBytes)
	*w = waitingLane{
		end: w.end, dirty: true, clearing: true, receipts: w.receipts, pinned: w.pinned,
		next: nothingWaits, unwrittenDue: record.Never, committingDue: record.Never,
	}
	q.purging = true
	q.schedule()
}
