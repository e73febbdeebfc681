package queue

import "github.com/leveret/leveret/persist/record"

type dispatchState struct {
	consumers []*consumer // in order of subscription
	tiers     []*tier     // by falling priority
	getters   *getter     // a list, served before any consumer

	active   *consumer
	single   bool
	yielding bool // active gets no more, and hands over once it holds nothing

	urgentStreak uint8
	wasPolled    bool // by Get, which stands in for a consumer
	consumed     bool // counted in Budget.consumed

	hadDemand     bool
	demandChanged chan struct{} // nil unless Demand was called since the last change
}

// Handle stands for a delivered message until it is settled.
type Handle struct {
	run *run
	// These mean what the maker of the handle likes. For a Queue they are the
	// consumer, or nil after Get, and the index in the run.
	Holder any
	Number uint64
}

// Delivery is a message on its way to a consumer.
type Delivery struct {
	Handle      Handle
	Message     record.Message
	Redelivered bool
	safe        bool
	step        record.Seq // from the first of its run
	// Count is how often the message has come back, on a queue that shows it.
	Count uint32
	At    int64 // Unix milliseconds
	// Seq is set by a stream, whose offsets are one less.
	Seq record.Seq
}

// Place names a message to whoever leads its queue next.
type Place struct {
	Seq      record.Seq
	Priority uint8
	Kind     record.LaneKind
}

// Place returns where the message is. safe says that the message's commit has ended.
func (d *Delivery) Place() (p Place, safe bool) {
	r := d.Handle.run
	if r == nil {
		return Place{Seq: d.Seq}, true
	}
	return Place{r.first + d.step, r.lane.id.Priority, r.lane.id.Kind}, d.safe
}

type getter struct {
	noAck, relayed bool
	answer         chan gotten
	next           *getter
}

type gotten struct {
	delivery Delivery
	left     int64
	err      error
}

// Get takes the first ready message and says how many are left, waiting for
// the disk if it must. The Message is nil if there is none. If it has a blob,
// that is pinned for the caller.
func (q *Queue) Get(noAck bool) (d Delivery, left int64, err error) { return q.get(noAck, false) }

// GetRelayed is Get, but holds the message even with noAck.
func (q *Queue) GetRelayed(noAck bool) (d Delivery, left int64, err error) { return q.get(noAck, true) }

func (q *Queue) get(noAck, relayed bool) (d Delivery, left int64, err error) {
	g := &getter{noAck: noAck, relayed: relayed, answer: make(chan gotten, 1)}
	q.update(func() {
		if q.deleted || q.closed {
			g.answer <- gotten{err: ErrDeleted}
			return
		}
		q.unusedSince, q.wasPolled = q.now(), true
		last := &q.getters
		for *last != nil {
			last = &(*last).next
		}
		*last = g
	})
	got := <-g.answer
	return got.delivery, got.left, got.err
}

// dispatch hands out ready messages until they or the takers run out, or the
// next one has to wait for the disk.
func (q *Queue) dispatch(now int64) {
	if q.overflowed {
		if q.trimOverflow(); q.overflowed {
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
	for g := q.getters; g != nil; g = g.next {
		q.activity.GotEmpty++
		g.answer <- gotten{}
	}
	q.getters = nil
}

func (q *Queue) hasTaker() bool { return q.getters != nil || q.whoseTurn() != nil }

func (q *Queue) offer(c *consumer, r *run, i int) {
	q.describe(&c.offered, c, r, i)
	taken := c.receiver.Receive(&c.offered)
	c.offered = Delivery{}
	if !taken {
		c.stalled = true
		q.seat(c)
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
		c.held++
	}
	q.delivered(r, i, settled)
}

func (q *Queue) serveGetter(r *run, i int) {
	g := q.getters
	q.getters = g.next
	var d Delivery
	q.describe(&d, nil, r, i)
	if r.blob.ID != 0 {
		q.env.Store.Pin(r.blob)
	}
	if g.noAck {
		q.activity.GotNoAck++
	} else {
		q.activity.Got++
	}
	q.delivered(r, i, g.noAck && !g.relayed)
	g.answer <- gotten{delivery: d, left: q.ready}
}

// describe fills in a zero Delivery. It does so in place, as a copy for each message is dear.
func (q *Queue) describe(d *Delivery, c *consumer, r *run, i int) {
	e := &r.entries[i]
	d.Handle.run = r
	d.Handle.Holder = c
	d.Handle.Number = uint64(i)
	d.Message = e.Message
	d.Redelivered = r.isRepeat(i)
	d.At = q.lastNow
	d.safe = r.safe
	d.step = e.Seq - r.first
	if q.settings.Quorum || q.settings.DeliveryLimit != Unlimited || q.settings.RetryAfter != 0 {
		d.Count = r.slots[i].Returns
	}
}

func (q *Queue) delivered(r *run, i int, noAck bool) {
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
	if noAck {
		q.leave(r, i, Exit{Reason: SentWithoutAck})
	} else {
		q.setState(r, i, record.Held)
	}
}

// markCovers reports whether seq may be delivered now, and has the mark moved
// on before or when it is in the way. c may be nil. See deliveryMarks.
func (q *Queue) markCovers(l *lane, seq record.Seq, c *consumer) bool {
	m := &l.marks
	if l.id.Transient || seq >= l.end {
		return true // if it is ever stored, a mark above it goes with it
	}
	covered := seq < m.safe
	if !covered && seq >= m.wanted {
		m.wanted, m.ahead = seq+1, min(max(2*m.ahead+1, c.appetite()), maxMarkAhead)
	}
	if m.written < l.end && seq+m.ahead/2 >= m.written && !l.dirty {
		q.laneChanged(l)
		q.hurry()
	} else if !covered && seq >= m.written {
		q.hurry()
	}
	return covered
}

// appetite is how many messages c is likely to take at once. The nil consumer is a get.
func (c *consumer) appetite() record.Seq {
	switch {
	case c == nil:
		return 1
	case c.options.NoAck || c.options.Prefetch == 0:
		return maxAppetite
	}
	return record.Seq(min(c.options.Prefetch, maxAppetite))
}

// pullMarksBack makes the marks exact, for when no delivery is expected.
func (q *Queue) pullMarksBack() {
	for _, l := range q.lanes {
		if l.marks.ahead, l.marks.wanted = 0, 0; l.marks.written > l.marks.delivered {
			q.laneChanged(l)
		}
	}
}
