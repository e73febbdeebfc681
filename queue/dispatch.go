package queue

import "github.com/leveret/leveret/persist/record"

// dispatchState is who takes a queue's messages.
type dispatchState struct {
	consumers []*consumer // in order of subscription
	tiers     []*tier     // by falling priority
	getters   *getter     // a list, served before any consumer

	active   *consumer // the single active one
	single   bool      // Settings.SingleActive, as the rotation has taken it in
	yielding bool      // active gets no more, and hands over once it holds nothing

	urgentStreak uint8 // how many deliveries in a row had a high priority: see level
	wasPolled    bool  // by Get, so that memory is kept for it as for a consumer
	consumed     bool  // counted in Budget.consumed

	hadDemand     bool
	demandChanged chan struct{} // nil unless Demand was called since the last change
}

// dispatch hands out ready messages until they or the takers run out, or the
// next one has to wait for the disk.
func (q *Queue) dispatch(now int64) {
	if q.overflowed {
		q.trimOverflow()
		if q.overflowed {
			return
		}
	}
	for q.ready > 0 {
		c := q.whoseTurn()
		if c == nil && q.getters == nil {
			return
		}
		r, i := q.next()
		if r == nil {
			return
		}
		e := &r.entries[i]
		if q.endOfLife(e) <= now {
			q.kill(r, i, record.Expired)
			continue
		}
		if r.blob.ID != 0 && !q.trustsBody(r, i) {
			return
		}
		if !q.markCovers(r.lane, e.Seq, c) {
			return
		}
		if q.getters != nil {
			q.serveGetter(r, i)
		} else {
			q.offer(c, r, i)
		}
	}
	q.answerEmpty()
}

func (q *Queue) hasTaker() bool { return q.getters != nil || q.whoseTurn() != nil }

// offer gives a message to a consumer. One that refuses it leaves the rotation.
func (q *Queue) offer(c *consumer, r *run, i int) {
	q.describe(&c.offered, c, r, i)
	taken := c.receiver.Receive(&c.offered)
	c.offered = Delivery{}
	if !taken {
		c.stalled = true
		q.updateRotation(c)
		return
	}
	c.tier.turn = c.next
	if c.options.NoAck {
		q.activity.DeliveredNoAck++
	} else {
		q.activity.Delivered++
	}
	settled := c.options.NoAck && !c.options.Relayed
	if !settled {
		c.credit.Held++
	}
	q.delivered(r, i, settled)
}

// delivered is for a message that a consumer or a getter has taken.
func (q *Queue) delivered(r *run, i int, settled bool) {
	l := r.lane
	if r.isRepeat(i) {
		q.activity.Redelivered++
	}
	l.marks.delivered = max(l.marks.delivered, r.entries[i].Seq+1)
	if l.id.Priority >= quorumHighPriority {
		q.urgentStreak = min(q.urgentStreak+1, quorumUrgentStreak)
	} else {
		q.urgentStreak = 0
	}
	if settled {
		q.leave(r, i, Exit{Reason: SentWithoutAck})
	} else {
		q.setState(r, i, record.Held)
	}
}
