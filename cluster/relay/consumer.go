package relay

import (
	"time"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
)

// stallLimit is how long a consumer whose client takes no more keeps its buffer from the other consumers.
const stallLimit = 100 * time.Millisecond

// consumer is a subscription on its client's node, and the other half of a
// remoteConsumer. It implements queue.Subscription. Its proxy's lock guards it.
type consumer struct {
	consumerState
	proxy    *proxy
	receiver queue.Receiver
	isStream bool

	// buffer has what the leader has sent ahead, and the client has not taken. The blobs are pinned.
	buffer []*event
	// stalled says that the receiver has refused a delivery, and is offered none until Resume.
	stalled    bool
	stallTimer *time.Timer // gives the buffer back
}

func (p *proxy) Subscribe(receiver queue.Receiver, asked backend.Consume) error {
	// A leader at the first level knows no grants. It sends ahead, and the consumer gives back what its client refuses.
	asked.ByGrants = asked.ByGrants && !p.relay.atFirstLevel()
	c := &consumer{proxy: p, receiver: receiver}
	c.ID = p.relay.lastNumber.Add(1)
	c.Consume = asked
	o := &subscribeOp{consumer: c.ID, consume: asked}
	o.onReply = c.subscribed
	_, err := p.submitEngaging(o).wait()
	return err
}

// submitEngaging is submit for an op that leaves something of this node with the leader.
func (p *proxy) submitEngaging(o op) pending {
	p.mu.Lock()
	defer p.actAndUnlock()
	p.engaged = true
	return p.enqueueAwaited(o)
}

// subscribed takes the leader's reply, which comes ahead of the first delivery. It needs the proxy's lock.
func (c *consumer) subscribed(e *event) {
	stamp, start := e.Reply.subscribed()
	c.Stamp = stamp
	c.isStream = start != 0
	c.Consume.Resume = start

	p := c.proxy
	if p.consumers == nil {
		p.consumers = map[uint64]*consumer{}
	}
	p.consumers[c.ID] = c
	c.receiver.Subscribed(c)
}

// feed takes an event that is no reply, and returns the consumer that has buffered it, or nil. It needs p.mu.
func (p *proxy) feed(e *event) *consumer {
	c := p.consumers[e.Consumer]
	if e.Message == nil {
		if c != nil {
			c.remove()
			c.receiver.Cancelled()
		}
		return nil
	}
	if c == nil || e.Epoch != c.Epoch {
		p.unpinBody(e) // it has crossed a cancel or a pause, at which the leader takes it back
		return nil
	}
	c.buffer = append(c.buffer, e)
	return c
}

// drain hands the client as much of the buffer as it takes, and tells the leader. It needs the proxy's lock.
func (c *consumer) drain() {
	p := c.proxy
	taken, autoAcked := c.handOver()
	if taken > 0 {
		c.stopStallTimer()
		c.Granted = max(c.Granted-taken, 0)
		p.enqueue(&takenOp{consumer: c.ID, count: taken})
		p.settle(autoAcked, queue.Taken)
	}
	switch {
	case len(c.buffer) == 0:
		c.buffer = nil // an idle consumer keeps no memory
	case c.Consume.SharedPrefetch > 0:
		c.giveBack() // it was only an offer, and its channel has no room
	case c.stallTimer == nil && c.canGiveBack():
		c.stallTimer = time.AfterFunc(stallLimit, c.stalledTooLong)
	}
}

// handOver returns how many deliveries the client took, and those that it will not acknowledge. It needs the proxy's lock.
func (c *consumer) handOver() (taken int, autoAcked []queue.Handle) {
	p := c.proxy
	// A leader that has given this node up has requeued these, which a stream does not.
	mayBeRequeued := !c.isStream && p.relay.mayBeGivenUp()
	d := new(queue.Delivery)
	for len(c.buffer) > 0 && !c.stalled {
		e := c.buffer[0]
		*d = p.delivery(e, mayBeRequeued)
		if c.isStream {
			d.Seq = e.Place.Seq
		}
		if !c.receiver.Receive(d) {
			c.stalled = true
			break
		}
		c.buffer[0] = nil
		c.buffer = c.buffer[1:]
		taken++

		p.unpinBody(e)
		p.hold(e)
		if c.isStream {
			c.Consume.Resume = e.Place.Seq + 1
		} else if c.Consume.NoAck {
			autoAcked = append(autoAcked, d.Handle)
		}
	}
	return taken, autoAcked
}

// canGiveBack is false where the leader may not know how to take a stream's reader back.
func (c *consumer) canGiveBack() bool { return !c.isStream || !c.proxy.relay.atFirstLevel() }

func (c *consumer) stalledTooLong() {
	c.proxy.mu.Lock()
	defer c.proxy.actAndUnlock()
	c.giveBack()
}

// giveBack pauses the consumer, and has the leader requeue the buffer and all that is on its way. It needs the proxy's lock.
func (c *consumer) giveBack() {
	c.stopStallTimer()
	if len(c.buffer) == 0 {
		return
	}
	c.dropBuffer()
	c.Paused = true
	c.Epoch++
	c.proxy.enqueue(&pauseOp{consumer: c.ID})
}

// stopStallTimer needs the proxy's lock.
func (c *consumer) stopStallTimer() {
	if c.stallTimer != nil {
		c.stallTimer.Stop()
		c.stallTimer = nil
	}
}

// dropBuffer needs the proxy's lock.
func (c *consumer) dropBuffer() {
	c.stopStallTimer()
	for _, e := range c.buffer {
		c.proxy.unpinBody(e)
	}
	c.buffer = nil
}

// remove needs the proxy's lock.
func (c *consumer) remove() {
	c.dropBuffer()
	delete(c.proxy.consumers, c.ID)
}

// Resume says that the client has room again.
func (c *consumer) Resume() {
	p := c.proxy
	p.mu.Lock()
	defer p.actAndUnlock()
	c.resume()
}

// Grant tells the leader, so that it sends no more than the client takes.
func (c *consumer) Grant(count int) {
	p := c.proxy
	p.mu.Lock()
	defer p.actAndUnlock()
	if c.Consume.ByGrants {
		c.Granted = count
		p.enqueue(&grantOp{consumer: c.ID, count: count})
	}
	c.resume()
}

// resume needs the proxy's lock.
func (c *consumer) resume() {
	c.stalled = false
	if c.Paused {
		c.Paused = false
		c.proxy.enqueue(&resumeOp{consumer: c.ID, epoch: c.Epoch})
	}
	c.drain()
}

func (c *consumer) Cancel() (last bool) {
	mayAutoDelete := !c.proxy.relay.atFirstLevel()
	return c.cancel(mayAutoDelete)
}

// Dismiss is an operator's cancel, which never deletes the queue.
func (*proxy) Dismiss(subscription queue.Subscription) { subscription.(*consumer).cancel(false) }

// cancel does not wait for a leader to be found, as the next inventory will tell that one.
// With mayAutoDelete, the leader too sees to the deletion if this was the last consumer.
func (c *consumer) cancel(mayAutoDelete bool) (last bool) {
	p := c.proxy
	p.mu.Lock()
	leaderHasIt := p.consumers[c.ID] != nil && p.attachment != notAttached
	c.remove()
	if !leaderHasIt {
		p.actAndUnlock()
		return false
	}
	done := p.enqueueAwaited(&cancelOp{consumer: c.ID, mayAutoDelete: mayAutoDelete})
	p.actAndUnlock()

	a, _ := done.waitBriefly()
	return a.isYes()
}

func (c *consumer) Active() (active, single bool) {
	p := c.proxy
	p.mu.Lock()
	single = p.singleActive
	isAttached := p.attachment != notAttached
	p.mu.Unlock()
	if !single {
		return true, false
	}
	if !isAttached {
		return false, true
	}
	a, _ := p.submit(&isActiveOp{consumer: c.ID}).waitBriefly()
	return a.isYes(), true
}

// Assume is only for a leader's own subscriptions.
func (*consumer) Assume([]queue.Handle) {}
