package relay

import (
	"time"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// deliveryWindow is how many bytes may be on their way to one consumer's client.
const deliveryWindow = 512 << 10

// remoteConsumer is a consumer at the leader, whichever node its client is on.
// It implements queue.Receiver. The leader's lock guards it.
type remoteConsumer struct {
	leader       *leader
	origin       *origin
	subscription queue.Subscription
	id           uint64
	epoch        uint64 // see consumerState.Epoch

	// credit follows that of the session. Its Held includes what is untaken.
	credit queue.Credit
	// unlimited says that it acknowledges, and has set no prefetch of any kind.
	unlimited bool
	// sharesPrefetch says that only its own node knows whether it has room. So it
	// is sent one message at a time, as an offer that it takes or gives back.
	sharesPrefetch bool

	started bool // it takes nothing before
	paused  bool
	// stalled says that it has refused a delivery, so the queue offers none until it is resumed.
	stalled bool

	// untaken has what was sent and is not known to have reached the client, oldest first.
	untaken      []untakenDelivery
	untakenBytes int
	inFlight     *allowance // that of its node
	waitsFor     *allowance // the one that has it in line, or nil
}

type untakenDelivery struct {
	seq    record.Seq
	size   int // with a large body, which is on disk
	memory int // without
}

// subscribe returns a consumer that has yet to be started.
func (l *leader) subscribe(o *origin, state consumerState) (*remoteConsumer, error) {
	asked := state.Consume
	c := &remoteConsumer{
		leader:         l,
		origin:         o,
		id:             state.ID,
		epoch:          state.Epoch,
		paused:         state.Paused,
		credit:         queue.Credit{Prefetch: queue.PrefetchOf(asked.Prefetch, asked.NoAck), ByGrants: asked.ByGrants, Granted: state.Granted},
		unlimited:      !asked.NoAck && asked.Prefetch == 0 && asked.SharedPrefetch == 0,
		sharesPrefetch: asked.SharedPrefetch > 0,
		inFlight:       l.relay.inFlightTo(o.node),
	}
	if err := l.local.Subscribe(c, asked); err != nil {
		return nil, err
	}
	l.endAbandonment()
	l.mu.Lock()
	defer l.mu.Unlock()
	o.consumers[c.id] = c
	return c, nil
}

// subscribeNew starts the consumer only behind the reply, so that no delivery gets ahead of that.
func (l *leader) subscribeNew(to caller, o *subscribeOp) {
	c, err := l.subscribe(to.origin, consumerState{ID: o.consumer, Consume: o.consume})
	l.lastStamp = max(l.lastStamp+1, time.Now().UnixMicro())
	if err != nil {
		l.reply(to, subscribeAnswer(l.lastStamp, 0), err)
		return
	}
	var start record.Seq
	if streamReader, ok := c.subscription.(interface{ Start() record.Seq }); ok {
		start = streamReader.Start()
	}
	reply := to.event(subscribeAnswer(l.lastStamp, start))

	l.mu.Lock()
	l.updateEngaged(to.origin)
	if start == 0 {
		l.send(to.origin, reply)
	} else {
		l.sendAfterCommit(to.origin, reply) // the stream's end may not be committed yet
	}
	l.mu.Unlock()
	c.start()
}

// cancel reports whether the queue has no consumer left. What the client has taken stays held.
func (l *leader) cancel(o *origin, cancel *cancelOp) (last bool) {
	c := o.consumers[cancel.consumer]
	if c == nil { // the op was resent, and the inventory has removed the consumer
		status, _ := l.local.Peek()
		return status.Consumers == 0
	}
	c.pause()
	last = c.subscription.Cancel()
	if last && cancel.mayAutoDelete {
		l.checkAbandonment(o)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(o.consumers, c.id)
	l.updateEngaged(o)
	return last
}

// isActive is for a task.
func (o *origin) isActive(consumer uint64) (active bool) {
	if c := o.consumers[consumer]; c != nil {
		active, _ = c.subscription.Active()
	}
	return active
}

// takeNotice is for a task. It passes over a consumer that has gone.
func (o *origin) takeNotice(n op) {
	switch n := n.(type) {
	case *takenOp:
		if c := o.consumers[n.consumer]; c != nil {
			c.taken(n.count)
		}
	case *grantOp:
		if c := o.consumers[n.consumer]; c != nil {
			c.grant(n.count)
		}
	case *pauseOp:
		if c := o.consumers[n.consumer]; c != nil {
			c.pause()
		}
	case *resumeOp:
		if c := o.consumers[n.consumer]; c != nil {
			c.resume(n.epoch)
		}
	}
}

func (c *remoteConsumer) Subscribed(s queue.Subscription) { c.subscription = s }

// Cancelled does nothing, as each node learns of a deletion from the topology.
func (*remoteConsumer) Cancelled() {}

// Receive is called by the queue, under its lock.
func (c *remoteConsumer) Receive(d *queue.Delivery) bool {
	l := c.leader
	l.mu.Lock()
	defer l.mu.Unlock()
	memory := len(d.Message) + opOverhead
	c.stalled = !c.hasRoom() || !c.isAffordable(memory)
	if c.stalled {
		return false
	}
	blob := d.Message.Blob()
	if blob.ID != 0 {
		l.store.Pin(blob)
	}
	seq := l.deliver(c.origin, c, d, event{Consumer: c.id, Epoch: c.epoch})
	sent := untakenDelivery{seq: seq, size: memory + int(blob.Size), memory: memory}
	c.untaken = append(c.untaken, sent)
	c.untakenBytes += sent.size
	l.relay.charge(c.inFlight, memory)
	return true
}

// hasRoom needs the leader's lock.
func (c *remoteConsumer) hasRoom() bool {
	if !c.started || c.paused || c.origin.attachment == notAttached || c.hasOpenOffer() {
		return false
	}
	return c.credit.Covers(len(c.untaken)) && c.untakenBytes < deliveryWindow
}

// hasOpenOffer needs the leader's lock.
func (c *remoteConsumer) hasOpenOffer() bool { return c.sharesPrefetch && len(c.untaken) > 0 }

// hasOpenOffer reports whether a message may be about to come back from any consumer that shares a prefetch.
func (l *leader) hasOpenOffer() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range l.origins {
		for _, c := range o.consumers {
			if c.hasOpenOffer() && o.attachment != notAttached {
				return true
			}
		}
	}
	return false
}

// update makes a change under the leader's lock, and lets the queue offer again if that has made room.
func (c *remoteConsumer) update(change func()) {
	c.leader.mu.Lock()
	change()
	resumes := c.stalled && c.hasRoom()
	if resumes {
		c.stalled = false
	}
	c.leader.mu.Unlock()
	if resumes {
		c.subscription.Resume()
	}
}

func (c *remoteConsumer) start() { c.update(func() { c.started = true }) }

func (c *remoteConsumer) taken(count int) {
	c.update(func() {
		c.credit.Use(count)
		c.forgetUntaken(min(count, len(c.untaken)))
	})
}

func (c *remoteConsumer) grant(count int) { c.update(func() { c.credit.Granted = count }) }

func (c *remoteConsumer) resume(epoch uint64) {
	c.update(func() {
		c.paused = false
		c.epoch = epoch
	})
}

// pause requeues what the client never got, which does not count as delivered.
func (c *remoteConsumer) pause() {
	l := c.leader
	l.mu.Lock()
	c.paused = true
	var unseen []deliveryID
	for _, d := range c.untaken {
		unseen = append(unseen, deliveryID{Consumer: c.id, Seq: d.seq})
	}
	c.forgetUntaken(len(c.untaken))
	l.mu.Unlock()
	l.settle(c.origin, unseen, queue.Unseen)
}

// forgetUntaken drops the oldest count of them, and repays their memory. It needs the leader's lock.
func (c *remoteConsumer) forgetUntaken(count int) {
	memory := 0
	for _, d := range c.untaken[:count] {
		c.untakenBytes -= d.size
		memory += d.memory
	}
	c.untaken = c.untaken[count:]
	c.leader.relay.charge(c.inFlight, -memory)
}

// settle passes over deliveries that the node does not hold. It frees the
// consumers' room last, so that a requeued message is in its place before the next is chosen.
func (l *leader) settle(o *origin, deliveries []deliveryID, outcome queue.Outcome) {
	handles := make([]queue.Handle, 0, len(deliveries))
	freed := map[*remoteConsumer]int{}
	l.mu.Lock()
	for _, id := range deliveries {
		h, isHeld := o.holds[id]
		if !isHeld {
			continue
		}
		delete(o.holds, id)
		handles = append(handles, h.handle)
		if h.consumer != nil {
			freed[h.consumer]++
		}
	}
	l.chargeHolds(o)
	l.updateEngaged(o)
	l.mu.Unlock()

	if len(handles) > 0 {
		l.local.Settle(handles, outcome)
	}
	for c, count := range freed {
		c.update(func() { c.credit.Held -= count })
	}
}
