package queue

import (
	"slices"

	"github.com/leveret/leveret/persist/record"
)

// Outcome is a consumer's verdict on a delivery.
type Outcome uint8

// A requeued message regains its place; a discarded one is dead-lettered.
const (
	Ack Outcome = iota
	Requeue
	// Fail is Requeue for a delivery whose consumer failed at it, or went away.
	Fail
	Discard
	// Restore is Requeue for a delivery that was only looked at, or never
	// reached its client. It does not count towards a delivery limit.
	Restore
	// Unseen and Taken are for a Relayed consumer: it surely never got the
	// message, or it got it and needs no acknowledgement.
	Unseen
	Taken
)

// Settle applies an outcome to deliveries from this queue, each of which is
// settled once. It is harmless after the queue has been deleted.
func (q *Queue) Settle(handles []Handle, outcome Outcome) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.deleted || q.closed {
		return
	}
	for _, h := range handles {
		if c := h.Holder.(*consumer); c != nil {
			c.held--
		}
		switch r, i := h.run, int(h.Number); outcome {
		case Ack:
			q.leave(r, i, Exit{Reason: Acknowledged})
		case Taken:
			q.leave(r, i, Exit{Reason: SentWithoutAck})
		case Unseen:
			q.makeReady(r, i)
		case Discard:
			q.kill(r, i, record.Rejected)
		case Requeue:
			q.requeue(r, i, Requeues)
		case Fail:
			q.requeue(r, i, Failures)
		case Restore:
			r.lane.marks.repeats = max(r.lane.marks.repeats, r.lane.marks.delivered) // it may have been seen
			q.makeReady(r, i)
		}
	}
	if q.settings.Quorum && q.settings.Expires != Unlimited {
		q.unusedSince = q.now() // holding a message was a use
	}
	if q.yielding {
		q.elect()
	}
	q.advance()
}

func (q *Queue) requeue(r *run, i int, way Returns) {
	slot := &r.slots[i]
	slot.Returns = max(slot.Returns+1, slot.Returns)
	switch {
	case int64(slot.Returns) > q.settings.DeliveryLimit:
		q.pastLimit(r, i)
	case q.settings.RetryAfter&way == 0:
		q.makeReady(r, i)
	case r.entries == nil || q.waiting.unreadCount() > 0: // it must not overtake those that wait for a read
		q.sendOff(r, i, record.Retrying)
	default:
		q.retryLater(r, i)
	}
}

func (q *Queue) makeReady(r *run, i int) {
	q.setState(r, i, record.Ready)
	q.setDue(r, min(r.due, r.earliest))
	r.lane.oldest = min(r.lane.oldest, r.arrived)
	q.recheckLimits()
}

// Purge discards the ready and the delayed messages, and counts those. The parked
// ones go too, and those that wait for a dead-letter target or for the disk. None is read.
func (q *Queue) Purge() (ready int64, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.deleted || q.closed {
		return 0, ErrDeleted
	}
	q.expire(q.now())
	ready = q.ready + q.waiting.total().Live
	if q.lettersWait() {
		q.untaken = append(q.untaken, q.dying[q.inFlight:]...)
		q.dying = slices.Clone(q.dying[:q.inFlight])
	}
	for _, h := range q.untaken {
		q.leave(h.run, h.index, Exit{Reason: Purged})
	}
	q.untaken = nil
	q.discard(Purged, func(s record.State) bool { return s == record.Ready || s == record.Retrying })
	q.advance()
	return ready, nil
}

// discard settles the messages in memory whose state is chosen, and all that
// are only on disk.
func (q *Queue) discard(reason Reason, chosen func(record.State) bool) {
	exit := Exit{Reason: reason}
	q.generation++
	q.book(exit, q.waiting.total().Count())
	q.discardWaiting()
	for _, l := range q.lanes {
		if !l.cold.Empty() {
			q.book(exit, l.cold.Count())
			q.discardCold(l)
		}
		// Settling a run's last message may remove it from the list.
		for _, r := range append(runList(nil), l.runs...) {
			for i := range r.slots {
				if s := r.slots[i].State; s != record.Settled && chosen(s) {
					q.leave(r, i, exit)
				}
			}
		}
	}
}

// discardCold has the stretches between the runs in memory removed, and the
// due index rebuilt from the runs that stay. The store may wipe such a stretch
// later, so it must not span even an unwritten run, which may yet be spilled.
func (q *Queue) discardCold(l *lane) {
	from := l.firstCold()
	for _, r := range l.runs {
		if r.last >= from && r.first < l.end {
			if from < r.first {
				l.purges = append(l.purges, [2]record.Seq{from, r.first})
			}
			from = r.last + 1
		}
		if r.indexed != record.Never {
			r.indexed = record.Never
			q.runChanged(r)
		}
	}
	if from < l.end {
		l.purges = append(l.purges, [2]record.Seq{from, l.end})
	}
	q.ready -= l.cold.Live
	q.readyBytes -= l.cold.Bytes
	l.ready -= l.cold.Live
	l.stored = l.stored.Minus(l.cold)
	l.setCold(record.Tally{})
	q.purging = true
	q.laneChanged(l)
}
