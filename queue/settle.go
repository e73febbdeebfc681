package queue

import (
	"math"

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
	if q.stopped() {
		return
	}
	for _, h := range handles {
		if c := h.Holder.(*consumer); c != nil {
			c.credit.Held--
		}
		r, i := h.run, int(h.Number)
		switch outcome {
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
		q.chooseActive()
	}
	q.advance()
}

// requeue counts a return, after which the message is past its limit, ready, or waits for a retry.
func (q *Queue) requeue(r *run, i int, way Returns) {
	slot := &r.slots[i]
	if slot.Returns < math.MaxUint32 {
		slot.Returns++
	}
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

// makeReady gives a message its place back. Expiry and the length limits have passed it over meanwhile.
func (q *Queue) makeReady(r *run, i int) {
	q.setState(r, i, record.Ready)
	q.setDue(r, min(r.due, r.earliest))
	r.lane.oldest = min(r.lane.oldest, r.arrived)
	q.recheckLimits()
}
