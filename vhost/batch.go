package vhost

import (
	"bytes"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// maxSlab bounds what one message that stays can keep from being freed.
const maxSlab = 32 << 10

const parcelEntrySize = 28

// Publish is a message on its way in. Its content is copied, not kept.
type Publish struct {
	record.Content
	// Targets is set to the number of queues and reply consumers that it reaches.
	Targets int
}

// Batch gathers routed messages by queue, so that each queue is locked once.
// The zero Batch is ready, and one goroutine may reuse it for any vhost.
type Batch struct {
	router  router
	queues  set[*Queue]
	parcels []parcel // one for each of queues
	replies []reply
	count   int
	bytes   int

	// A stretch is consecutive messages bound for the same lanes. They are
	// freed at about the same time, so they share one allocation.
	stretchTargets []*Queue
	stretchBytes   int
	copies         []record.Message
}

type parcel struct {
	messages []record.Message
	indexes  []int32
}

type reply struct {
	to      Replier
	message record.Message
}

// Bytes returns the memory that the batch's messages take.
func (b *Batch) Bytes() int { return b.bytes }

// Add routes publishes and adds them, up to the first whose exchange does not
// take publishes. It returns how many it added.
func (b *Batch) Add(v *VHost, publishes []Publish) (added int, err error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	var x *exchangeNode
	start := 0
	for ; added < len(publishes); added++ {
		p := &publishes[added]
		if x == nil || string(p.Exchange) != x.declared.Name {
			if x, err = v.publishTo(p.Exchange); err != nil {
				break
			}
			b.router.reusable = false
		}
		sameWay := b.router.reusable && sameKeys(p, &publishes[added-1])
		if !sameWay {
			b.router.route(v, x, &p.Content)
			sameWay = added > start && slices.Equal(b.router.queues.members, b.stretchTargets)
		}
		size := p.Size()
		if first := &publishes[start]; !sameWay || b.stretchBytes+size > maxSlab || p.Priority != first.Priority || p.Persistent != first.Persistent {
			b.endStretch(publishes[start:added])
			start, b.stretchTargets = added, append(b.stretchTargets[:0], b.router.queues.members...)
		}
		b.stretchBytes += size
		b.addReplies(p)
	}
	b.endStretch(publishes[start:added])
	return added, err
}

func sameKeys(a, b *Publish) bool {
	return bytes.Equal(a.RoutingKey, b.RoutingKey) && bytes.Equal(a.ExtraKeys, b.ExtraKeys)
}

func (v *VHost) publishTo(name []byte) (*exchangeNode, error) {
	x := v.exchanges[string(name)]
	if x == nil {
		return nil, v.notFound("exchange", string(name))
	}
	if x.declared.Internal {
		return nil, amqp.Errorf(amqp.AccessRefused, "cannot publish to internal %s", v.describe("exchange", string(name)))
	}
	return x, nil
}

// addReplies finishes the message that the router has just routed.
func (b *Batch) addReplies(p *Publish) {
	p.Targets = len(b.router.queues.members) + len(b.router.repliers)
	for _, to := range b.router.repliers {
		b.replies = append(b.replies, reply{to, p.Append(nil)})
		b.bytes += p.Size()
	}
}

// endStretch makes the one copy of each message.
func (b *Batch) endStretch(stretch []Publish) {
	if len(stretch) > 0 && len(b.stretchTargets) > 0 {
		slab := make([]byte, 0, b.stretchBytes)
		b.bytes += b.stretchBytes + len(stretch)*len(b.stretchTargets)*parcelEntrySize
		for i := range stretch {
			at := len(slab)
			slab = stretch[i].Append(slab)
			b.copies = append(b.copies, slab[at:len(slab):len(slab)])
		}
		for _, q := range b.stretchTargets {
			p := b.parcelFor(q)
			p.messages = append(p.messages, b.copies...)
			for i := range stretch {
				p.indexes = append(p.indexes, int32(b.count+i))
			}
		}
		clear(b.copies)
		b.copies = b.copies[:0]
	}
	b.count += len(stretch)
	b.stretchBytes = 0
}

func (b *Batch) parcelFor(q *Queue) *parcel {
	i := b.queues.add(q)
	if i == len(b.parcels) {
		b.parcels = append(b.parcels, parcel{})
	}
	return &b.parcels[i]
}

// Delivered is what became of a batch. A message is named by its place in the
// batch, once for each queue, in no order.
type Delivered struct {
	Refused   []int // a length limit turned these away
	Missed    []int // their queue was deleted after they were routed
	Congested []<-chan struct{}
}

// Deliver hands the messages to their queues and empties the batch. receipt
// may be nil. Blobs must stay pinned until it returns.
func (b *Batch) Deliver(receipt queue.Receipt) (out Delivered) {
	for i, q := range b.queues.members {
		p := &b.parcels[i]
		result, err := q.messages.Append(p.messages, receipt)
		for j := 0; err != nil && j < len(p.indexes); j++ {
			out.Missed = append(out.Missed, int(p.indexes[j]))
		}
		for _, j := range result.Refused {
			out.Refused = append(out.Refused, int(p.indexes[j]))
		}
		if result.Congested != nil {
			out.Congested = append(out.Congested, result.Congested)
		}
	}
	for _, r := range b.replies {
		r.to.Reply(r.message)
	}
	b.reset()
	return out
}

func (b *Batch) reset() {
	for i := range b.queues.members {
		p := &b.parcels[i]
		clear(p.messages)
		p.messages, p.indexes = p.messages[:0], p.indexes[:0]
	}
	b.queues.reset()
	clear(b.replies)
	b.replies, b.count, b.bytes = b.replies[:0], 0, 0
}
