package vhost

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
)

// maxSlab bounds what one message that stays can keep from being freed.
const maxSlab = 32 << 10

const parcelEntrySize = 28

// Publish is a message on its way in. Its content is copied, not kept.
type Publish struct {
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

	vhost     *VHost // that of its messages
	as        Admission
	letters   bool // its messages are dead letters, or due
	stale     bool // it was routed by a topology that may be out of date
	router    router
	queues    set[*Queue]
	parcels   []parcel // one for each of queues
	replies   []reply
	count     int
	bytes     int
	screening *screening // nil unless a message has a key to deduplicate by

	cost        int           // see Cost
	firstCopies int           // the part of cost that one queue for each message would have
	shared      []record.Blob // the bodies that it has stored, and pins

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
	address []byte
	message record.Message
}

// Bytes returns the memory that the batch's messages take, plus its StoredBytes.
func (b *Batch) Bytes() int { return b.bytes }

// Add routes publishes and adds them, up to the first that its exchange does
// not take from who. It returns how many it added. Deliver or Abandon must follow.
func (b *Batch) Add(v *VHost, who Actor, publishes []Publish) (added int, err error) {
	return b.AddUpTo(v, who, publishes, math.MaxInt)
}

// AddUpTo is Add, but also stops once the batch's Cost has reached limit.
func (b *Batch) AddUpTo(v *VHost, who Actor, publishes []Publish, limit int) (added int, err error) {
	b.vhost = v
	if who != nil {
		b.checkLease(v)
	}
	v.mu.RLock()
	defer v.mu.RUnlock()
	g := guard{v: v, who: who}
	for added < len(publishes) && b.cost < limit && err == nil {
		var n int
		n, err = b.addToOneExchange(&g, publishes[added:], limit)
		added += n
	}
	return added, err
}

func (b *Batch) checkLease(v *VHost) {
	b.stale = b.stale || v.env.Cluster != nil && !v.env.Cluster.Leased()
}

func (b *Batch) addToOneExchange(g *guard, publishes []Publish, limit int) (added int, err error) {
	v := g.v
	x, err := g.publishTo(publishes[0].Exchange)
	if err != nil {
		return 0, err
	}
	allowedKeys := g.topicKeys(Write, x)
	b.router.reusable = false
	start, routed := 0, 0
	for ; added < len(publishes) && b.cost < limit && string(publishes[added].Exchange) == x.declared.Name; added++ {
		p := &publishes[added]
		if allowedKeys != nil {
			if err = g.needKeysOf(&p.Content, x, allowedKeys); err != nil {
				break
			}
		}
		sameWay := b.router.reusable && sameKeys(p, &publishes[added-1])
		if !sameWay {
			b.router.route(v, x, &p.Content)
			sameWay = added > start && slices.Equal(b.router.queues.members, b.stretchTargets)
		}
		size := b.charge(p, len(b.router.queues.members))
		if first := &publishes[start]; !sameWay || b.stretchBytes+size > maxSlab || p.Priority != first.Priority || p.Persistent != first.Persistent {
			b.endStretch(publishes[start:added])
			start, b.stretchTargets = added, append(b.stretchTargets[:0], b.router.queues.members...)
		}
		if b.stretchBytes += size; b.router.screened {
			b.screen(v, &p.Content, b.count+added-start, nil)
		}
		b.addReplies(p)
		routed += p.Targets
		if v.settings.Tracing {
			for _, q := range b.router.queues.members {
				p.reached = append(p.reached, q.Name())
			}
		}
	}
	b.endStretch(publishes[start:added])
	x.tally.Add(stats.Publish, int64(added))
	x.tally.Add(stats.Routed, int64(routed))
	return added, err
}

func sameKeys(a, b *Publish) bool {
	return bytes.Equal(a.RoutingKey, b.RoutingKey) && bytes.Equal(a.ExtraKeys, b.ExtraKeys)
}

func (g *guard) publishTo(name []byte) (*exchangeNode, error) {
	x := g.v.exchanges[string(name)]
	if x == nil {
		g.need(Write, "exchange", string(name))
		return nil, cmp.Or(g.err, g.v.notFound("exchange", string(name)))
	}
	if g.need(Write, "exchange", x.declared.Name); g.err == nil && x.declared.Internal && g.who != nil {
		return nil, amqp.Errorf(amqp.AccessRefused, "cannot publish to internal %s", g.v.describe("exchange", string(name)))
	}
	return x, g.err
}

// addReplies finishes the message that the router has just routed.
func (b *Batch) addReplies(p *Publish) {
	p.Targets = len(b.router.queues.members) + len(b.router.repliers)
	for i, to := range b.router.repliers {
		b.replies = append(b.replies, reply{to, bytes.Clone(b.router.addresses[i]), p.Append(nil)})
		b.bytes += p.Size()
	}
}

// charge adds a message to the batch's cost, and returns the size of its stored form.
func (b *Batch) charge(p *Publish, targets int) (size int) {
	size = p.Size()
	each := size + copyOverhead
	if len(p.Body) >= leastSharedBody || p.Blob.ID != 0 {
		size, each = b.chargeLarge(p.Content, targets)
	}
	b.cost += targets * each
	b.firstCopies += min(targets, 1) * each
	return size
}

// chargeLarge counts a body that is to be shared, and returns the size and the cost of each copy.
func (b *Batch) chargeLarge(c record.Content, targets int) (size, each int) {
	if b.vhost.shares(c.Body, targets) {
		b.cost += len(c.Body)
		b.firstCopies += len(c.Body)
		b.bytes += len(c.Body)
		c.Body = nil
		c.Blob.ID = 1 // any id has the same size
	}
	return c.Size(), b.vhost.copyCost(c.Size(), c.Blob)
}

// addAlone adds the message that the router has just routed, for the given queues.
func (b *Batch) addAlone(p *Publish, targets []*Queue) {
	b.addReplies(p)
	b.stretchTargets = targets
	b.stretchBytes = b.charge(p, len(targets))
	b.endStretch([]Publish{*p})
}

// endStretch makes the one copy of each message.
func (b *Batch) endStretch(stretch []Publish) {
	if len(stretch) > 0 && len(b.stretchTargets) > 0 {
		slab := make([]byte, 0, b.stretchBytes)
		b.bytes += b.stretchBytes + len(stretch)*len(b.stretchTargets)*parcelEntrySize
		for i := range stretch {
			at := len(slab)
			c := &stretch[i].Content
			if len(c.Body) >= leastSharedBody && b.vhost.shares(c.Body, len(b.stretchTargets)) {
				slab = b.appendShared(slab, c)
			} else {
				slab = c.Append(slab)
			}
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

// appendShared stores a message's body, and appends the rest.
func (b *Batch) appendShared(slab []byte, c *record.Content) []byte {
	shared := b.vhost.share(*c)
	b.shared = append(b.shared, shared.Blob)
	return shared.Append(slab)
}

func (b *Batch) parcelFor(q *Queue) *parcel {
	i := b.queues.add(q)
	if i == len(b.parcels) {
		b.parcels = append(b.parcels, parcel{})
	}
	return &b.parcels[i]
}

// Abandon empties the batch, and unpins the bodies that it has stored.
func (b *Batch) Abandon() {
	for _, blob := range b.shared {
		b.vhost.env.Queues.Store.Unpin(blob)
	}
	b.vhost = nil
	b.shared = nil
	b.cost, b.firstCopies = 0, 0
	for i := range b.queues.members {
		p := &b.parcels[i]
		clear(p.messages)
		p.messages, p.indexes = p.messages[:0], p.indexes[:0]
	}
	b.queues.reset()
	clear(b.replies)
	b.replies, b.count, b.bytes, b.screening, b.From, b.stale = b.replies[:0], 0, 0, nil, nil, false
}
