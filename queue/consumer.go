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
	// Grant is Resume for a consumer whose Credit is ByGrants, and says how many it takes from now on.
	Grant(count int)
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

// consumer implements Subscription. The queue's lock guards it.
type consumer struct {
	queue    *Queue
	receiver Receiver
	options  ConsumerOptions
	credit   Credit // it knows of no grants, which only its Receiver counts
	stalled  bool   // it has refused a delivery, and has not resumed
	gone     bool
	offered  Delivery // scratch, so that an offer allocates nothing

	tier *tier
	// Its neighbours in the tier's ring. They are nil while it is out of the rotation.
	prev, next *consumer
}

// Subscribe adds a consumer.
func (q *Queue) Subscribe(r Receiver, options ConsumerOptions) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped() {
		return ErrDeleted
	}
	if q.excludes(options) {
		return ErrExclusive
	}
	c := &consumer{queue: q, receiver: r, options: options, tier: q.tierFor(options.Priority)}
	c.credit.Prefetch = PrefetchOf(options.Prefetch, options.NoAck)
	c.tier.members++
	q.consumers = append(q.consumers, c)
	r.Subscribed(c)
	q.updateRotation(c)
	q.chooseActive()
	q.advance()
	return nil
}

// excludes reports whether exclusive use, by a new consumer or a present one, keeps the new one out.
func (q *Queue) excludes(options ConsumerOptions) bool {
	if len(q.consumers) == 0 {
		return options.Exclusive && q.settings.SingleActive
	}
	return options.Exclusive || q.consumers[0].options.Exclusive
}

func (c *consumer) Resume() {
	c.queue.update(func() {
		c.stalled = false
		c.queue.updateRotation(c)
	})
}

func (c *consumer) Grant(int) { c.Resume() }

func (c *consumer) Cancel() (last bool) {
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if !c.gone {
		q.removeConsumer(c)
		last = len(q.consumers) == 0
	}
	q.advance()
	return last
}

func (c *consumer) Active() (active, single bool) {
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	return !q.single || q.active == c, q.single
}

func (c *consumer) Assume(handles []Handle) {
	c.queue.update(func() {
		for i := range handles {
			handles[i].Holder = c
		}
		c.credit.Held += len(handles)
	})
}

func (q *Queue) removeConsumer(c *consumer) {
	c.gone = true
	q.updateRotation(c)
	i := slices.Index(q.consumers, c)
	q.consumers = slices.Delete(q.consumers, i, i+1)
	c.tier.members--
	if c.tier.members == 0 {
		q.tiers = slices.DeleteFunc(q.tiers, func(t *tier) bool { return t == c.tier })
	}
	q.chooseActive()
	if len(q.consumers) == 0 {
		q.unusedSince = q.now()
		q.pullMarksBack()
	}
}

// dropConsumers is for a queue that stops.
func (q *Queue) dropConsumers() {
	for _, c := range q.consumers {
		c.gone = true
		q.updateRotation(c)
	}
	q.consumers = nil
	q.tiers = nil
	q.active = nil
	for g := q.getters; g != nil; g = g.next {
		g.answer <- getResult{err: ErrDeleted}
	}
	q.getters = nil
	q.pullMarksBack()
}
