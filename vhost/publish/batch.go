// Package publish takes messages to the queues that a vhost routes them to: those
// of clients, dead letters, due messages, events and traces.
//
// It owns what lies between routing and a queue: gathering a batch by queue, an
// exchange's deduplication, the pace of wide fan-outs, the rules under a disk
// alarm, and the form in which a routed batch waits on disk.
package publish

import (
	"bytes"
	"math"
	"slices"

	"github.com/leveret/leveret/internal/ordered"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

const (
	// maxSlab bounds what one message that stays can keep from being freed.
	maxSlab = 32 << 10
	// parcelEntrySize is the memory that a message takes in each parcel.
	parcelEntrySize = 28
)

// Message is one on its way in. Its content is copied, not kept.
type Message struct {
	record.Content
	// Targets is set to the number of queues and reply consumers that it reaches.
	Targets int
	reached []any // the queues' names, while the vhost is traced
}

// Batch gathers routed messages by queue, so that each queue is locked once.
// The zero Batch is ready, and one goroutine may reuse it for any vhost.
type Batch struct {
	// From is credited with the messages, unless it is nil. Delivering clears it.
	From *senders.Sender

	vhost     *vhost.VHost // that of its messages
	as        backend.Admission
	letters   bool // its messages are dead letters, or due
	stale     bool // it was routed by a topology that may be out of date
	router    vhost.Router
	queues    ordered.Set[*vhost.Queue]
	parcels   []parcel // one for each of queues, and spare ones
	replies   []reply
	count     int
	bytes     int
	filtering *filtering // nil unless a message has a key by which an exchange deduplicates

	cost        int           // see Cost
	firstCopies int           // the part of cost that one queue for each message would have
	shared      []record.Blob // the bodies that it has stored, and pins

	stretch stretch
	sending sending
}

// parcel is the messages for one queue.
type parcel struct {
	messages []record.Message
	indexes  []int32 // of each in the batch
}

func (p *parcel) add(m record.Message, index int32) {
	p.messages = append(p.messages, m)
	p.indexes = append(p.indexes, index)
}

type reply struct {
	vhost.Reply
	message record.Message
}

// stretch is consecutive messages bound for the same lanes. They are freed at
// about the same time, so they share one allocation, their slab.
type stretch struct {
	targets []*vhost.Queue
	bytes   int
	copies  []record.Message // only a buffer
}

// Bytes returns the memory that the batch's messages take, plus its StoredBytes.
func (b *Batch) Bytes() int { return b.bytes }

// Add routes messages and adds them, up to the first that its exchange does
// not take from who. It returns how many it added. Deliver or Abandon must follow.
func (b *Batch) Add(v *vhost.VHost, who vhost.Actor, messages []Message) (added int, err error) {
	return b.AddUpTo(v, who, messages, math.MaxInt)
}

// AddUpTo is Add, but also stops once the batch's Cost has reached limit.
func (b *Batch) AddUpTo(v *vhost.VHost, who vhost.Actor, messages []Message, limit int) (added int, err error) {
	b.vhost = v
	if who != nil {
		b.checkLease()
	}
	b.router.Lock(v, who)
	defer b.router.Unlock()
	for added < len(messages) && b.cost < limit && err == nil {
		var n int
		n, err = b.addToOneExchange(messages[added:], limit)
		added += n
	}
	return added, err
}

func (b *Batch) checkLease() {
	b.stale = b.stale || !b.vhost.Env().Node.Leased()
}

// addToOneExchange adds the messages that name the same exchange as the first. The router must be locked.
func (b *Batch) addToOneExchange(messages []Message, limit int) (added int, err error) {
	r := &b.router
	if err := r.Enter(messages[0].Exchange); err != nil {
		return 0, err
	}
	tracing := b.vhost.Tracing()
	start := 0 // of the stretch
	routed := 0
	for ; added < len(messages) && b.cost < limit && r.IsAt(messages[added].Exchange); added++ {
		m := &messages[added]
		err = r.CheckKeys(&m.Content)
		if err != nil {
			break
		}
		sameWay := r.KeysDecide() && sameKeys(m, &messages[added-1])
		if !sameWay {
			r.Route(&m.Content)
			sameWay = added > start && slices.Equal(r.Queues(), b.stretch.targets)
		}
		size := b.charge(m, len(r.Queues()))
		if !sameWay || !sameLane(m, &messages[start]) || b.stretch.bytes+size > maxSlab {
			b.endStretch(messages[start:added])
			start = added
			b.stretch.targets = append(b.stretch.targets[:0], r.Queues()...)
		}
		b.stretch.bytes += size
		if r.PassesFilter() {
			b.noteKeys(&m.Content, b.count+added-start, nil)
		}
		b.addReplies(m)
		routed += m.Targets
		if tracing {
			m.noteReached(r.Queues())
		}
	}
	b.endStretch(messages[start:added])
	r.Count(stats.Publish, added)
	r.Count(stats.Routed, routed)
	return added, err
}

func sameKeys(a, b *Message) bool {
	return bytes.Equal(a.RoutingKey, b.RoutingKey) && bytes.Equal(a.ExtraKeys, b.ExtraKeys)
}

func sameLane(a, b *Message) bool { return a.Priority == b.Priority && a.Persistent == b.Persistent }

// addReplies finishes the message that the router has just routed.
func (b *Batch) addReplies(m *Message) {
	m.Targets = len(b.router.Queues()) + len(b.router.Replies())
	for _, r := range b.router.Replies() {
		r.Address = bytes.Clone(r.Address)
		b.replies = append(b.replies, reply{r, m.Append(nil)})
		b.bytes += m.Size()
	}
}

// endStretch makes the one copy of each message, and puts it in the parcel of each target.
func (b *Batch) endStretch(messages []Message) {
	s := &b.stretch
	if len(messages) > 0 && len(s.targets) > 0 {
		b.bytes += s.bytes + len(messages)*len(s.targets)*parcelEntrySize
		b.copyIntoSlab(messages)
		for _, q := range s.targets {
			p := b.parcelFor(q)
			p.messages = append(p.messages, s.copies...)
			for i := range messages {
				p.indexes = append(p.indexes, int32(b.count+i))
			}
		}
		clear(s.copies)
		s.copies = s.copies[:0]
	}
	b.count += len(messages)
	s.bytes = 0
}

func (b *Batch) copyIntoSlab(messages []Message) {
	s := &b.stretch
	slab := make([]byte, 0, s.bytes)
	for i := range messages {
		at := len(slab)
		c := &messages[i].Content
		if len(c.Body) >= leastSharedBody && b.fanOut().Shares(c.Body, len(s.targets)) {
			slab = b.appendShared(slab, c)
		} else {
			slab = c.Append(slab)
		}
		s.copies = append(s.copies, slab[at:len(slab):len(slab)])
	}
}

// appendShared stores a message's body, and appends the rest.
func (b *Batch) appendShared(slab []byte, c *record.Content) []byte {
	shared := b.fanOut().Share(*c)
	b.shared = append(b.shared, shared.Blob)
	return shared.Append(slab)
}

func (b *Batch) parcelFor(q *vhost.Queue) *parcel {
	i := b.queues.Add(q)
	if i == len(b.parcels) {
		b.parcels = append(b.parcels, parcel{})
	}
	return &b.parcels[i]
}

// Abandon empties the batch, and unpins the bodies that it has stored.
func (b *Batch) Abandon() {
	for _, blob := range b.shared {
		b.vhost.Env().Queues.Store.Unpin(blob)
	}
	b.shared = nil
	for i := range b.queues.Len() {
		p := &b.parcels[i]
		clear(p.messages)
		p.messages = p.messages[:0]
		p.indexes = p.indexes[:0]
	}
	b.queues.Reset()
	clear(b.replies)
	b.replies = b.replies[:0]
	b.From = nil
	b.vhost = nil
	b.stale = false
	b.filtering = nil
	b.count = 0
	b.bytes = 0
	b.cost = 0
	b.firstCopies = 0
}
