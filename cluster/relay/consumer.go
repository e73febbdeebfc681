package relay

import (
	"slices"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// hoardLimit is how long a consumer that takes no more keeps messages from the others.
const hoardLimit = 100 * time.Millisecond

// A settlement is cut into ops of so many deliveries, each of which takes about refSize bytes to remember.
const refsPerOp, refSize = 4096, 32

// consumer is a subscription on its own node. It implements queue.Subscription.
// Its host sends ahead, within its prefetch and a window of bytes.
type consumer struct {
	subscription
	standIn  *standIn
	receiver queue.Receiver
	isStream bool
	buffer   []*event // their blobs are pinned
	stalled  bool
	hoarding *time.Timer
}

func (s *standIn) Subscribe(r queue.Receiver, asked vhost.Consume) error {
	c := &consumer{standIn: s, receiver: r}
	c.ID, c.Consume = s.relay.sessions.Add(1), asked
	_, err := s.engage(&op{Kind: subscribeOp, Subject: c.ID, Consume: &asked, arrived: func(e *event) {
		if s.consumers == nil {
			s.consumers = map[uint64]*consumer{}
		}
		s.consumers[c.ID], c.Stamp, c.isStream, c.Consume.Resume = c, e.Reply.Value, e.Reply.Start != 0, e.Reply.Start
		r.Subscribed(c)
	}})
	return err
}

// engage is call for what leaves something with the host.
func (s *standIn) engage(o *op) (result, error) {
	s.mu.Lock()
	s.engaged = true
	done := s.start(o)
	s.unlock()
	out := <-done
	return out.result, out.err
}

func (s *standIn) Get(noAck bool) (d queue.Delivery, left int64, err error) {
	o := &op{Kind: getOp, arrived: func(e *event) {
		if e.Message != nil {
			d = s.delivery(e, s.relay.mayBeGivenUp())
			s.hold(e)
			if noAck {
				s.settle([]queue.Handle{d.Handle}, queue.Taken)
			}
		}
	}}
	if noAck {
		o.Value = 1
	}
	r, err := s.engage(o)
	return d, r.Value, err
}

// delivery is flagged if its host may have taken it back meanwhile, and given it to another.
func (s *standIn) delivery(e *event, mayBeTakenBack bool) queue.Delivery {
	return queue.Delivery{
		Handle: queue.Handle{Holder: s.holder(e.Consumer), Number: uint64(e.Place.Seq)}, Message: e.Message,
		Redelivered: e.Redelivered || mayBeTakenBack, Count: e.Count, At: s.relay.Queues.Clock.Now().UnixMilli(),
	}
}

// holder returns nil for a get.
func (s *standIn) holder(id uint64) *consumer { return s.consumers[id] }

func (s *standIn) hold(e *event) {
	if s.holds == nil {
		s.holds = map[ref]queue.Place{}
	}
	s.holds[ref{Consumer: e.Consumer, Seq: e.Place.Seq}] = e.Place.plain()
}

func (s *standIn) Settle(handles []queue.Handle, outcome queue.Outcome) {
	s.mu.Lock()
	defer s.unlock()
	s.settle(handles, outcome)
}

func (s *standIn) settle(handles []queue.Handle, outcome queue.Outcome) {
	s.mostHolds = max(s.mostHolds, len(s.holds))
	for some := range slices.Chunk(handles, refsPerOp) {
		s.enqueueSettlement(some, outcome)
	}
	s.holds = shrunk(s.holds, &s.mostHolds)
}

// enqueueSettlement needs the lock.
func (s *standIn) enqueueSettlement(handles []queue.Handle, outcome queue.Outcome) {
	o := &op{Kind: settleOp, Value: uint64(outcome)}
	for _, h := range handles {
		r := ref{Seq: record.Seq(h.Number)}
		if c := h.Holder.(*consumer); c != nil {
			r.Consumer = c.ID
		}
		if p, held := s.holds[r]; held {
			delete(s.holds, r)
			o.Refs, o.places, o.size = append(o.Refs, r), append(o.places, p), o.size+refSize
		}
	}
	if len(o.Refs) > 0 {
		s.unsynced = true
		s.enqueue(o)
	}
}

// feed returns the consumer that has got a message.
func (s *standIn) feed(e *event) *consumer {
	switch c := s.consumers[e.Consumer]; {
	case c != nil && e.Message == nil:
		c.remove()
		c.receiver.Cancelled()
	case c != nil && e.Epoch == c.Epoch:
		c.buffer = append(c.buffer, e)
		return c
	case e.Message != nil:
		s.unpin(e.Message) // the host takes it back
	}
	return nil
}

func (c *consumer) drain() {
	s := c.standIn
	var taken uint64
	var settled []queue.Handle
	d := new(queue.Delivery)
	mayBeTakenBack := !c.isStream && s.relay.mayBeGivenUp()
	for len(c.buffer) > 0 && !c.stalled {
		e := c.buffer[0]
		if *d = s.delivery(e, mayBeTakenBack); c.isStream {
			d.Seq = e.Place.Seq
		}
		if c.stalled = !c.receiver.Receive(d); c.stalled {
			break
		}
		s.unpin(e.Message)
		if s.hold(e); c.isStream {
			c.Consume.Resume = e.Place.Seq + 1
		} else if c.Consume.NoAck {
			settled = append(settled, d.Handle)
		}
		c.buffer[0], c.buffer, taken = nil, c.buffer[1:], taken+1
	}
	if len(c.buffer) == 0 {
		c.buffer = nil
	}
	if taken > 0 {
		c.stopHoarding()
		s.enqueue(&op{Kind: takenOp, Subject: c.ID, Value: taken})
		s.settle(settled, queue.Taken)
	}
	if c.Consume.SharedPrefetch > 0 {
		c.giveBack()
	} else if len(c.buffer) > 0 && c.hoarding == nil && c.canGiveBack() {
		c.hoarding = time.AfterFunc(hoardLimit, func() {
			s.mu.Lock()
			defer s.unlock()
			c.giveBack()
		})
	}
}

// canGiveBack is false where the host may not know how to take a stream's reader back.
func (c *consumer) canGiveBack() bool {
	return !c.isStream || c.standIn.relay.Mesh.Level() >= mesh.SecondLevel
}

func (c *consumer) giveBack() {
	if c.stopHoarding(); len(c.buffer) > 0 {
		c.dropBuffer()
		c.Paused, c.Epoch = true, c.Epoch+1
		c.standIn.enqueue(&op{Kind: pauseOp, Subject: c.ID})
	}
}

func (c *consumer) stopHoarding() {
	if c.hoarding != nil {
		c.hoarding.Stop()
		c.hoarding = nil
	}
}

func (c *consumer) dropBuffer() {
	c.stopHoarding()
	for _, e := range c.buffer {
		c.standIn.unpin(e.Message)
	}
	c.buffer = nil
}

func (c *consumer) remove() {
	c.dropBuffer()
	delete(c.standIn.consumers, c.ID)
}

func (c *consumer) Resume() {
	s := c.standIn
	s.mu.Lock()
	defer s.unlock()
	if c.stalled = false; c.Paused {
		c.Paused = false
		s.enqueue(&op{Kind: resumeOp, Subject: c.ID, Value: c.Epoch})
	}
	c.drain()
}

func (c *consumer) Cancel() (last bool) {
	mayAutoDelete := c.standIn.relay.Mesh.Level() >= mesh.SecondLevel
	return c.cancel(mayAutoDelete)
}

// Dismiss is an operator's cancel, which never deletes the queue.
func (*standIn) Dismiss(subscription queue.Subscription) { subscription.(*consumer).cancel(false) }

// cancel does not wait for a leader, whom the next attachment will tell. With
// mayAutoDelete, the leader too sees to the deletion if this was the last consumer.
func (c *consumer) cancel(mayAutoDelete bool) (last bool) {
	s := c.standIn
	s.mu.Lock()
	known := s.consumers[c.ID] != nil && s.session != 0
	if c.remove(); !known {
		s.unlock()
		return false
	}
	done := s.start(&op{Kind: cancelOp, Subject: c.ID, Yes: mayAutoDelete})
	s.unlock()
	r, _ := briefly(done)
	return r.Yes
}

func (c *consumer) Active() (active, single bool) {
	s := c.standIn
	s.mu.Lock()
	single, attached := s.singleActive, s.session != 0
	s.mu.Unlock()
	if !single || !attached {
		return !single, single
	}
	r, _ := s.callBriefly(&op{Kind: activeOp, Subject: c.ID})
	return r.Yes, true
}

// Assume is only for the queue itself.
func (*consumer) Assume([]queue.Handle) {}
