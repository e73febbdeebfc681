package queue

import "slices"

// Receiver is a consumer's far end. Its methods are called under the queue's
// lock, so they must not block or call the queue.
type Receiver interface {
	// Subscribed comes before the first delivery.
	Subscribed(s Subscription)
	// Receive takes a delivery, which is valid only during the call, or
	// returns false; it is then offered no more until Resume. To use a blob
	// later, it must pin it.
	Receive(d *Delivery) bool
	// Cancelled says that the queue was deleted.
	Cancelled()
}

// Subscription is a consumer as its Receiver knows it.
type Subscription interface {
	// Resume offers the consumer deliveries again after it refused one.
	Resume()
	// Cancel ends the subscription, and reports whether it was the queue's
	// last. What the consumer holds stays held.
	Cancel() (last bool)
	// Active reports whether the consumer is served, rather than standing by
	// for a single active one, and whether the queue has that rule.
	Active() (active, single bool)
	// Assume makes the consumer the holder of claimed messages.
	Assume(handles []Handle)
}

// ConsumerOptions says how a consumer is served.
type ConsumerOptions struct {
	NoAck     bool
	Exclusive bool
	Priority  int64
	// Prefetch is the most that it holds, or 0. Its Receiver sees to that: the queue takes it as a hint.
	Prefetch int
	// Relayed has even a NoAck consumer's deliveries held, until they are settled.
	Relayed bool
}

// consumer implements Subscription.
type consumer struct {
	queue    *Queue
	receiver Receiver
	options  ConsumerOptions
	held     int
	stalled  bool
	gone     bool
	offered  Delivery // scratch, so that an offer allocates nothing
	// The ring of consumers of one priority that are in the rotation.
	tier       *tier
	prev, next *consumer
}

// tier is the consumers of one priority.
type tier struct {
	priority int64
	members  int
	turn     *consumer // nil if none is in the rotation
}

// Subscribe adds a consumer.
func (q *Queue) Subscribe(r Receiver, options ConsumerOptions) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.deleted || q.closed:
		return ErrDeleted
	case options.Exclusive && (len(q.consumers) > 0 || q.settings.SingleActive),
		len(q.consumers) > 0 && q.consumers[0].options.Exclusive:
		return ErrExclusive
	}
	c := &consumer{queue: q, receiver: r, options: options, tier: q.tierFor(options.Priority)}
	c.tier.members++
	q.consumers = append(q.consumers, c)
	r.Subscribed(c)
	q.seat(c)
	q.elect()
	q.advance()
	return nil
}

func (c *consumer) Resume() {
	c.queue.update(func() {
		c.stalled = false
		c.queue.seat(c)
	})
}

func (c *consumer) Cancel() (last bool) {
	q := c.queue
	q.update(func() {
		if c.gone {
			return
		}
		c.gone = true
		q.seat(c)
		i := slices.Index(q.consumers, c)
		q.consumers = slices.Delete(q.consumers, i, i+1)
		if c.tier.members--; c.tier.members == 0 {
			q.tiers = slices.DeleteFunc(q.tiers, func(t *tier) bool { return t == c.tier })
		}
		q.elect()
		if last = len(q.consumers) == 0; last {
			q.unusedSince = q.now()
			q.pullMarksBack()
		}
	})
	return last
}

func (q *Queue) dropConsumers() {
	for _, c := range q.consumers {
		c.gone = true
		q.seat(c)
	}
	q.consumers, q.tiers, q.active = nil, nil, nil
	for g := q.getters; g != nil; g = g.next {
		g.answer <- gotten{err: ErrDeleted}
	}
	q.getters = nil
	q.pullMarksBack()
}

func (q *Queue) tierFor(priority int64) *tier {
	i := 0
	for i < len(q.tiers) && q.tiers[i].priority > priority {
		i++
	}
	if i == len(q.tiers) || q.tiers[i].priority != priority {
		q.tiers = slices.Insert(q.tiers, i, &tier{priority: priority})
	}
	return q.tiers[i]
}

// seat puts c at the back of the rotation, or takes it out, as its state asks.
func (q *Queue) seat(c *consumer) {
	belongs := !c.gone && !c.stalled && (!q.single || c == q.active && !q.yielding)
	switch t := c.tier; {
	case belongs == (c.next != nil):
	case belongs && t.turn == nil:
		c.prev, c.next, t.turn = c, c, c
	case belongs:
		c.prev, c.next = t.turn.prev, t.turn
		c.prev.next, c.next.prev = c, c
	default:
		if c.next == c {
			t.turn = nil
		} else if t.turn == c {
			t.turn = c.next
		}
		c.prev.next, c.next.prev = c.next, c.prev
		c.prev, c.next = nil, nil
	}
}

// whoseTurn returns the consumer to offer the next message to, if there is one.
func (q *Queue) whoseTurn() *consumer {
	for _, t := range q.tiers {
		if t.turn != nil {
			return t.turn
		}
	}
	return nil
}

// elect chooses the single active consumer: the earliest, which on a quorum
// queue gives way to one of higher priority once it holds nothing.
func (q *Queue) elect() {
	if q.single != q.settings.SingleActive {
		q.single, q.active, q.yielding = q.settings.SingleActive, nil, false
		for _, c := range q.consumers {
			q.seat(c)
		}
	}
	if !q.single || len(q.consumers) == 0 {
		q.active = nil
		return
	}
	best, was := q.consumers[0], q.active
	if q.settings.Quorum {
		best = q.consumers[slices.IndexFunc(q.consumers, func(c *consumer) bool { return c.tier == q.tiers[0] })]
	}
	q.yielding = was != nil && !was.gone && was != best && was.held > 0
	if !q.yielding {
		q.active = best
	}
	if was != nil {
		q.seat(was)
	}
	q.seat(q.active)
}
