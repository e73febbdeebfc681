package queue

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

const (
	releaseReadSize = 256 << 10
	// maxUntaken stops the release of messages while no target takes those before them.
	maxUntaken = 1 << 16
)

var nothingWaits = record.Due{At: record.Never}

// waitingLane holds the messages that wait for a time. They all go to the
// store, which sorts them, and are read back from there when they are due.
type waitingLane struct {
	persistent, transient record.Tally // as handed to the journal
	end                   record.Seq   // above every persistent one; 0 if no state is stored
	dirty, clearing       bool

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
	if w.persistent, w.end = s.Tally, s.End; !s.Tally.Empty() {
		w.next.At = int64(s.Head)
	}
}

// total also answers for the nil lane.
func (w *waitingLane) total() record.Tally {
	if w == nil {
		return record.Tally{}
	}
	return w.persistent.Plus(w.transient).Plus(w.unwrittenTally)
}

// unreadCount also answers for the nil lane.
func (w *waitingLane) unreadCount() int {
	if w == nil {
		return 0
	}
	return len(w.unread)
}

func (w *waitingLane) stored(transient bool) *record.Tally {
	if transient {
		return &w.transient
	}
	return &w.persistent
}

func one(s record.Slot) record.Tally { return s.Tally(record.Waiting) }

// Delay keeps each message for its number of milliseconds, and then gives it
// to the Owner as a Letter whose reason is Released. receipt may be nil.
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
			due: record.Deadline(now, max(delay(m), 1)), entry: record.Entry{Arrived: now, Message: m},
			slot: record.Slot{BodySize: uint32(m.BodySize()), State: record.Released}, transient: !lasts,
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
	e, slot, now := r.entries[i], r.slots[i], q.now()
	if q.settings.MessageTTL < e.Message.TTL() {
		e.Message = e.Message.WithTTL(q.settings.MessageTTL)
	}
	slot.State = record.Ready
	due := min(record.Deadline(now, q.settings.Retry.delay(slot.Returns)), deadline(&e))
	q.postpone(waiter{due: max(due, now+1), entry: e, slot: slot, transient: r.lane.id.Transient})
	q.setState(r, i, record.Settled)
	q.whole = true
}

// postpone needs a due time that lies ahead, and so beyond all that is released.
func (q *Queue) postpone(x waiter) {
	w, size := q.openWaiting(), len(x.entry.Message)+2*entryOverhead
	x.entry.Seq, x.due = q.nextSeq, min(x.due, record.Never-1)
	q.nextSeq++
	if q.settings.KnowsKeys && x.slot.State == record.Ready {
		q.noteKey(x.entry.Message, spot{lane: q.waitingID(x.transient), seq: x.entry.Seq, due: x.due}, false)
	}
	if blob := x.entry.Message.Blob(); blob.ID != 0 {
		q.env.Store.Pin(blob)
	}
	w.unwritten, w.unwrittenTally, w.unwrittenDue = append(w.unwritten, x), w.unwrittenTally.Plus(one(x.slot)), min(w.unwrittenDue, x.due)
	q.countUnwritten(size)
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
		w.clearing, q.committingPurge = false, true
	}
	for _, r := range w.changed {
		if slices.ContainsFunc(r.Slots, func(s record.Slot) bool { return s.State != record.Settled }) {
			to.Postpone(q.waitingID(r.Transient), r.Run)
		} else {
			to.Release(q.waitingID(r.Transient), r.Place(), r.EntriesSize())
		}
	}
	slices.SortStableFunc(w.unwritten, func(a, b waiter) int { return cmp.Compare(a.due, b.due) })
	var r record.Run
	for rest := w.unwritten; len(rest) > 0; rest = rest[len(r.Entries):] {
		r = w.gather(rest, r)
		if to.Postpone(q.waitingID(rest[0].transient), r); !rest[0].transient {
			w.end, w.dirty = max(w.end, r.Last()+1), true
		}
	}
	q.activity.Written += w.unwrittenTally.Count()
	q.countUnwritten(-w.unwrittenBytes)
	q.receipts = append(q.receipts, w.receipts...)
	w.committingDue, w.unwrittenDue = w.unwrittenDue, record.Never
	w.changed, w.unwritten, w.unwrittenTally, w.receipts = nil, nil, record.Tally{}, nil
	switch {
	case !w.dirty || w.end == 0:
	case q.deleted:
		to.DropLane(q.waitingID(false))
	default:
		to.SetLane(record.LaneState{Lane: q.waitingID(false), Head: record.Seq(min(w.next.At, w.committingDue)), End: w.end, Tally: w.persistent})
	}
	w.dirty = false
}

// gather makes a run of the first waiters, in the memory of the last run.
func (w *waitingLane) gather(waiters []waiter, r record.Run) record.Run {
	first, size := waiters[0], 0
	r = record.Run{Entries: r.Entries[:0], Slots: r.Slots[:0], Due: first.due}
	for i, x := range waiters {
		blob := x.entry.Message.Blob()
		if size += len(x.entry.Message); i > 0 && (x.due != first.due || x.transient != first.transient || size > maxRunSize || blob.ID != 0) {
			break
		}
		r.Entries, r.Slots = append(r.Entries, x.entry), append(r.Slots, x.slot)
		tally := w.stored(x.transient)
		if *tally = tally.Plus(one(x.slot)); blob.ID != 0 {
			w.pinned = append(w.pinned, blob)
			break
		}
	}
	return r
}

// committed reports whether a purge is still to be collected.
func (w *waitingLane) committed(store record.Store) (clearing bool) {
	for _, blob := range w.pinned {
		store.Unpin(blob)
	}
	if arrived := (record.Due{At: w.committingDue}); arrived.Before(w.next) {
		w.next = arrived
	}
	w.pinned, w.arrivedDue, w.committingDue = nil, min(w.arrivedDue, w.committingDue), record.Never
	return w.clearing
}

// horizon returns the time up to which the store holds all that is due.
func (w *waitingLane) horizon(now int64) int64 { return min(now, w.unwrittenDue-1, w.committingDue-1) }

func (q *Queue) releaseIsDue(now int64) bool {
	w := q.waiting
	return w != nil && !q.extracting && w.next.At <= w.horizon(now) && q.unwrittenBytes-w.unwrittenBytes < maxUnwrittenBytes/2 &&
		len(w.changed) < maxDirtyRuns && !q.releasesBehind() && !q.releasesRefused()
}

// releasesBehind holds a release back while the last ones are not dealt with.
// Those that a crash left on disk keep their turn that way.
func (q *Queue) releasesBehind() bool {
	if len(q.dying) > 0 {
		disk, _ := q.env.Budget.Disk()
		switch delayed := q.dying[0].state() == record.Released; {
		case delayed && disk != DiskAmple:
			return true // a release writes the messages anew
		case !delayed && q.lettersWait():
			return false // a retry stays in its queue, and need not wait for dead letters
		}
	}
	return q.deathsBehind() || q.hasColdDead()
}

// releasesRefused is false of untaken dead letters, which must hold up no retry.
func (q *Queue) releasesRefused() bool {
	return len(q.untaken) >= maxUntaken && q.untaken[0].state() == record.Released
}

func (w *waitingLane) startRead(now int64) (from record.Due, until int64) {
	w.arrivedDue = record.Never
	return w.next, w.horizon(now)
}

func (q *Queue) readWaiting(from record.Due, until int64, generation uint64) {
	runs, next := q.env.Store.WaitingRuns(q.id, from, until, int(min(releaseReadSize, q.env.Budget.headroom()/4)))
	q.finishRead(generation, func() {
		q.foundDamage(q.waiting.misfit(runs, next))
		if q.isDamaged() {
			return
		}
		w, now := q.waiting, q.now()
		if w.next = (record.Due{At: w.arrivedDue}); next.Before(w.next) {
			w.next = next
		}
		q.expire(now)
		var priority uint8
		for n, r := range runs {
			for i, slot := range r.Slots {
				if slot.State == record.Settled {
					continue
				}
				if p := r.Entries[i].Message.Priority(); p != priority {
					priority = p
					q.catchUp(now)
				}
				e := r.Entries[i]
				if r.Due <= q.openedAt { // see mayHaveLeft
					e.Message = e.Message.AsRepeat()
				}
				q.release(e, slot, r.Transient, now, max(len(runs)-n, len(r.Slots)-i))
				q.takeFromWaiting(r, i)
			}
			q.waitingChanged(r)
		}
	})
}

func (q *Queue) release(e record.Entry, slot record.Slot, transient bool, now int64, coming int) {
	if slot.State == record.Released {
		r := q.add(q.laneFor(0, record.Published, transient), e.Message, now, coming)
		q.sendOff(r, len(r.slots)-1, record.Released)
		return
	}
	// It arrives anew, as a lane's times must ascend, with the life that it has left.
	ends := q.endOfLife(&e)
	if ends > now && ends != record.Never {
		e.Message = e.Message.WithTTL(max(ends-now-1, 1))
	}
	r := q.add(q.laneFor(e.Message.Priority(), record.Retried, transient), e.Message, now, coming)
	q.noteLastKey(r, false)
	if r.slots[len(r.slots)-1].Returns = slot.Returns; ends <= now {
		q.kill(r, len(r.slots)-1, record.Expired)
	}
}

func (q *Queue) takeFromWaiting(r record.WaitingRun, i int) {
	if q.settings.KnowsKeys && r.Slots[i].State == record.Ready {
		q.forgetRetryKey(r.Entries[i])
	}
	tally := q.waiting.stored(r.Transient)
	*tally, r.Slots[i].State = tally.Minus(one(r.Slots[i])), record.Settled
}

func (q *Queue) waitingChanged(r record.WaitingRun) {
	w := q.waiting
	w.changed, w.dirty, q.whole = append(w.changed, r), w.dirty || !r.Transient, true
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
