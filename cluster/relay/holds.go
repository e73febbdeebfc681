package relay

import (
	"slices"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// A proxy remembers each delivery from when a client gets it until the client
// settles it, so that it can tell a new leader.
const (
	deliveriesPerOp = 4096
	// settlementSize is about what one delivery in a settleOp costs in memory.
	settlementSize = 32
)

func (p *proxy) Get(noAck bool) (d queue.Delivery, left int64, err error) {
	if err := p.CheckGet(); err != nil {
		return d, 0, err
	}
	o := &getOp{noAck: noAck}
	o.onReply = func(e *event) {
		if e.Message == nil {
			return
		}
		d = p.delivery(e, p.relay.mayBeGivenUp())
		p.hold(e)
		if noAck {
			p.settle([]queue.Handle{d.Handle}, queue.Taken)
		}
	}
	a, err := p.submitEngaging(o).wait()
	return d, a.count(), err
}

// Numbers finds them in the handles.
func (*proxy) Numbers(held []queue.Handle) (numbers []record.Seq) {
	for _, h := range held {
		numbers = append(numbers, record.Seq(h.Number))
	}
	return numbers
}

// delivery returns an event as a client gets it. The handle has the consumer,
// which is nil after a get, and the message's sequence number. It needs p.mu.
func (p *proxy) delivery(e *event, mayBeRequeued bool) queue.Delivery {
	return queue.Delivery{
		Handle:      queue.Handle{Holder: p.consumers[e.Consumer], Number: uint64(e.Place.Seq)},
		Message:     e.Message,
		Redelivered: e.Redelivered || mayBeRequeued,
		Count:       e.Returns,
		At:          p.relay.Queues.Clock.Now().UnixMilli(),
	}
}

func deliveryOf(h queue.Handle) deliveryID {
	id := deliveryID{Seq: record.Seq(h.Number)}
	if c := h.Holder.(*consumer); c != nil {
		id.Consumer = c.ID
	}
	return id
}

// hold needs p.mu.
func (p *proxy) hold(e *event) {
	if p.holds == nil {
		p.holds = map[deliveryID]queue.Place{}
	}
	p.holds[e.deliveryID()] = e.Place.unpack()
}

// Settle does not wait for the leader. Sync does.
func (p *proxy) Settle(handles []queue.Handle, outcome queue.Outcome) {
	p.mu.Lock()
	defer p.actAndUnlock()
	p.settle(handles, outcome)
}

// settle needs p.mu.
func (p *proxy) settle(handles []queue.Handle, outcome queue.Outcome) {
	p.mostHolds = max(p.mostHolds, len(p.holds))
	for some := range slices.Chunk(handles, deliveriesPerOp) {
		p.enqueueSettlement(some, outcome)
	}
	p.holds = shrunk(p.holds, &p.mostHolds)
}

// enqueueSettlement moves deliveries from the holds to an op. It needs p.mu.
func (p *proxy) enqueueSettlement(handles []queue.Handle, outcome queue.Outcome) {
	o := &settleOp{
		deliveries: make([]deliveryID, 0, len(handles)),
		places:     make([]queue.Place, 0, len(handles)),
		outcome:    outcome,
	}
	for _, h := range handles {
		id := deliveryOf(h)
		at, isHeld := p.holds[id]
		if !isHeld {
			continue
		}
		delete(p.holds, id)
		o.deliveries = append(o.deliveries, id)
		o.places = append(o.places, at)
		o.size += settlementSize
	}
	if len(o.deliveries) > 0 {
		p.unsynced = true
		p.enqueue(o)
	}
}
