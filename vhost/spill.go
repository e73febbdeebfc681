package vhost

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
)

// spilled is a routed batch in a form that can wait on disk. It is stored, so
// its fields keep their numbers.
type spilled struct {
	Messages []record.Message `cbor:"1,keyasint"` // in the batch's order; empty for one that only another part has
	Parcels  []spilledParcel  `cbor:"2,keyasint"`
	Ways     []spilledWay     `cbor:"3,keyasint,omitempty"`
	Replies  []spilledReply   `cbor:"4,keyasint,omitempty"`
	Stale    bool             `cbor:"5,keyasint,omitempty"`
	Granted  bool             `cbor:"6,keyasint,omitempty"` // its queues have said that they take it
}

type spilledParcel struct {
	To      place   `cbor:"1,keyasint"`
	Indexes []int32 `cbor:"2,keyasint"`
}

// spilledWay is the way of messages that have keys to deduplicate by.
type spilledWay struct {
	Edges   []spilledEdge `cbor:"1,keyasint"`
	Indexes []int32       `cbor:"2,keyasint"`
}

type spilledEdge struct {
	_        struct{} `cbor:",toarray"`
	From, To place
}

type spilledReply struct {
	Address []byte         `cbor:"1,keyasint"`
	Message record.Message `cbor:"2,keyasint"`
}

// place names a queue or an exchange. The id tells a queue from a later one of its name.
type place struct {
	Kind    placeKind `cbor:"1,keyasint,omitempty"`
	Name    string    `cbor:"2,keyasint,omitempty"`
	ID      uint64    `cbor:"3,keyasint,omitempty"`
	Durable bool      `cbor:"4,keyasint,omitempty"`
}

type placeKind uint8

const (
	nowhere placeKind = iota
	atQueue
	atExchange
	atStorage // the queue of the named exchange
)

func placeOf(d *destination) place {
	switch {
	case d.queue == nil:
		return place{Kind: atExchange, Name: d.exchange.declared.Name}
	case d.queue.storage != nil:
		return place{Kind: atStorage, Name: d.queue.storage.exchange, ID: d.queue.ID(), Durable: d.durable}
	}
	return place{Kind: atQueue, Name: d.queue.Name(), ID: d.queue.ID(), Durable: d.durable}
}

// Part is a piece of a spilled batch. The blobs that its messages name are pinned for its owner.
type Part struct {
	Data   []byte // for Load
	Bodies []record.Blob
}

// partCost is the cost at which a part ends.
func (v *VHost) partCost() int { return 2 * v.Budget().FullStep() }

// Spill empties the batch, and hands it to keep. That takes one part, unless a
// single message has carried its cost far beyond a step.
func (b *Batch) Spill(keep func(Part)) {
	limit := b.vhost.partCost()
	if b.screening != nil {
		limit = math.MaxInt // a key is judged once, for all the queues behind it
	}
	routed := b.routedIndexes()
	s := spilled{Messages: make([]record.Message, len(routed)), Stale: b.stale, Granted: b.as == granted}
	cost := 0
	for i, q := range b.queues.members {
		if cost >= limit {
			keep(b.vhost.encodePart(&s))
			clear(s.Messages)
			s.Parcels = nil
			cost = 0
		}
		p := &b.parcels[i]
		indexes := make([]int32, len(p.messages))
		for j, m := range p.messages {
			indexes[j] = routed.renumber(p.indexes[j])
			s.Messages[indexes[j]] = m
			cost += b.vhost.copyCost(len(m), m.Blob())
		}
		s.Parcels = append(s.Parcels, spilledParcel{placeOf(&q.destination), indexes})
	}
	for _, r := range b.replies {
		s.Replies = append(s.Replies, spilledReply{r.address, r.message})
	}
	if b.screening != nil {
		s.Ways = spillWays(b.screening.messages, routed)
	}
	keep(b.vhost.encodePart(&s))
	b.Abandon()
}

// routedIndexes are those of a batch's messages that reach a queue, in order.
// Only they are spilled: the others cost nothing, so nothing bounds their number.
type routedIndexes []int32

func (b *Batch) routedIndexes() (routed routedIndexes) {
	for i := range b.queues.members {
		routed = append(routed, b.parcels[i].indexes...)
	}
	slices.Sort(routed)
	return slices.Compact(routed)
}

// renumber turns an index in the batch into one in spilled.Messages.
func (r routedIndexes) renumber(index int32) int32 {
	i, _ := slices.BinarySearch(r, index)
	return int32(i)
}

func (v *VHost) encodePart(s *spilled) Part {
	part := Part{Data: wire.Encode(s)}
	pinBody := func(m record.Message) {
		if len(m) > 0 && m.Blob().ID != 0 {
			v.env.Queues.Store.Pin(m.Blob())
			part.Bodies = append(part.Bodies, m.Blob())
		}
	}
	for _, m := range s.Messages {
		pinBody(m)
	}
	for _, r := range s.Replies {
		pinBody(r.Message)
	}
	return part
}

func spillWays(messages []screened, routed routedIndexes) (ways []spilledWay) {
	for i, m := range messages {
		if i == 0 || !slices.Equal(m.way, messages[i-1].way) {
			edges := make([]spilledEdge, len(m.way))
			for j, e := range m.way {
				if e.from != nil {
					edges[j].From = placeOf(&e.from.destination)
				}
				edges[j].To = placeOf(e.to)
			}
			ways = append(ways, spilledWay{Edges: edges})
		}
		last := &ways[len(ways)-1]
		last.Indexes = append(last.Indexes, routed.renumber(int32(m.index)))
	}
	return ways
}

// Load adds a Part's data, less the copies for queues that have gone.
// After a restart, it adds only what would have survived that in its queue,
// and marks it as possibly delivered. After an error it has added nothing.
func (b *Batch) Load(v *VHost, data []byte, restarted bool) error {
	var s spilled
	if err := wire.Decode(data, &s); err != nil {
		return fmt.Errorf("a spilled batch is damaged: %w", err)
	}
	if !s.consistent() {
		return errors.New("a spilled batch names messages that it lacks")
	}
	for i, m := range s.Messages {
		if restarted && len(m) > 0 {
			s.Messages[i] = m.AsRepeat()
		}
	}
	v.mu.RLock()
	defer v.mu.RUnlock()
	b.vhost = v
	b.stale = b.stale || s.Stale
	if s.Granted {
		b.as = granted
	}
	l := loading{Batch: b, spilled: &s, restarted: restarted, reached: make([]bool, len(s.Messages))}
	for _, p := range s.Parcels {
		l.addParcel(p)
	}
	for _, way := range s.Ways {
		l.addWay(way)
	}
	for _, r := range s.Replies {
		if to := v.replierFor(r.Address); to != nil && !restarted {
			b.replies = append(b.replies, reply{to, r.Address, r.Message})
		}
	}
	b.count += len(s.Messages)
	return nil
}

// consistent reports whether every index names a message that is there.
func (s *spilled) consistent() bool {
	lacks := func(index int32) bool {
		return index < 0 || int(index) >= len(s.Messages) || len(s.Messages[index]) == 0
	}
	return !slices.ContainsFunc(s.Parcels, func(p spilledParcel) bool { return slices.ContainsFunc(p.Indexes, lacks) }) &&
		!slices.ContainsFunc(s.Ways, func(w spilledWay) bool { return slices.ContainsFunc(w.Indexes, lacks) })
}

// loading is one call of Load. Its methods need the vhost's lock.
type loading struct {
	*Batch
	spilled   *spilled
	restarted bool
	reached   []bool                   // which messages still have a queue
	gone      map[string]*exchangeNode // placeholders for the deleted exchanges that a way passes
}

func (l *loading) addParcel(from spilledParcel) {
	q := l.queueAt(from.To)
	if q == nil {
		return
	}
	p := l.parcelFor(q)
	for _, index := range from.Indexes {
		m := l.spilled.Messages[index]
		if l.restarted && !q.keeps(m.Persistent()) {
			continue
		}
		p.messages = append(p.messages, m)
		p.indexes = append(p.indexes, int32(l.count)+index)
		cost := l.vhost.copyCost(len(m), m.Blob())
		l.cost += cost
		if !l.reached[index] {
			l.reached[index] = true
			l.firstCopies += cost
		}
	}
}

func (l *loading) addWay(from spilledWay) {
	var way []edge
	for _, e := range from.Edges {
		if e.To.Kind == atExchange {
			way = append(way, edge{l.exchangeAt(e.From), &l.exchangeAt(e.To).destination})
		} else if q := l.queueAt(e.To); q != nil {
			way = append(way, edge{l.exchangeAt(e.From), &q.destination})
		}
	}
	for _, index := range from.Indexes {
		if l.reached[index] {
			var c record.Content
			l.spilled.Messages[index].Open(&c)
			l.screenWay(l.vhost, &c, l.count+int(index), way, nil)
		}
	}
}

// queueAt returns nil for a queue that has gone.
func (l *loading) queueAt(p place) *Queue {
	if l.restarted && !p.Durable {
		return nil // its id may have been given out again
	}
	q := l.vhost.queues[p.Name]
	if p.Kind == atStorage {
		q = nil
		if s := l.vhost.storages[p.Name]; s != nil {
			q = s.delayed
		}
	}
	if q == nil || q.ID() != p.ID {
		return nil
	}
	return q
}

// exchangeAt returns nil for the start of a way.
func (l *loading) exchangeAt(p place) *exchangeNode {
	if p.Kind == nowhere {
		return nil
	}
	if x := l.vhost.exchanges[p.Name]; x != nil {
		return x
	}
	if l.gone == nil {
		l.gone = map[string]*exchangeNode{}
	}
	if l.gone[p.Name] == nil {
		l.gone[p.Name] = new(exchangeNode)
	}
	return l.gone[p.Name]
}
