package publish

import (
	"math"
	"slices"

	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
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
	Hops    []spilledHop `cbor:"1,keyasint"`
	Indexes []int32      `cbor:"2,keyasint"`
}

type spilledHop struct {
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
	_ placeKind = iota // where a way starts
	atQueue
	atExchange
	atStorage // the queue of the named exchange
)

func placeOf(q *vhost.Queue) place {
	_, name := q.Subject()
	p := place{Kind: atQueue, Name: name, ID: q.ID(), Durable: q.Durable()}
	if q.IsStorage() {
		p.Kind = atStorage
	}
	return p
}

// Part is a piece of a spilled batch. The blobs that its messages name are pinned for its owner.
type Part struct {
	Data   []byte // for Load
	Bodies []record.Blob
}

// Spill empties the batch, and hands it to keep. That takes one part, unless a
// single message has carried its cost far beyond a step.
func (b *Batch) Spill(keep func(Part)) {
	limit := b.fanOut().partCost()
	if b.filtering != nil {
		limit = math.MaxInt // a key is judged once, for all the queues behind it
	}
	routed := b.routedIndexes()
	s := spilled{Messages: make([]record.Message, len(routed)), Stale: b.stale, Granted: b.as == backend.Granted}
	cost := 0
	for i, q := range b.queues.Members() {
		if cost >= limit {
			keep(b.encodePart(&s))
			clear(s.Messages)
			s.Parcels = nil
			cost = 0
		}
		p := &b.parcels[i]
		indexes := make([]int32, len(p.messages))
		for j, m := range p.messages {
			indexes[j] = routed.renumber(p.indexes[j])
			s.Messages[indexes[j]] = m
			cost += b.fanOut().CopyCost(m)
		}
		s.Parcels = append(s.Parcels, spilledParcel{placeOf(q), indexes})
	}
	for _, r := range b.replies {
		s.Replies = append(s.Replies, spilledReply{r.Address, r.message})
	}
	if b.filtering != nil {
		s.Ways = spillWays(b.filtering.messages, routed)
	}
	keep(b.encodePart(&s))
	b.Abandon()
}

// routedIndexes are those of a batch's messages that reach a queue, in order.
// Only they are spilled: the others cost nothing, so nothing bounds their number.
type routedIndexes []int32

func (b *Batch) routedIndexes() (routed routedIndexes) {
	for i := range b.queues.Members() {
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

// encodePart pins the bodies that the part names.
func (b *Batch) encodePart(s *spilled) Part {
	part := Part{Data: wire.Encode(s)}
	for _, m := range s.Messages {
		part.noteBody(m)
	}
	for _, r := range s.Replies {
		part.noteBody(r.Message)
	}
	for _, body := range part.Bodies {
		b.vhost.Env().Queues.Store.Pin(body)
	}
	return part
}

func (p *Part) noteBody(m record.Message) {
	if len(m) > 0 && m.Blob().ID != 0 {
		p.Bodies = append(p.Bodies, m.Blob())
	}
}

// spillWays gives consecutive messages with the same way one record.
func spillWays(messages []keyedMessage, routed routedIndexes) (ways []spilledWay) {
	for i, m := range messages {
		if i == 0 || !slices.Equal(m.way, messages[i-1].way) {
			ways = append(ways, spilledWay{Hops: spillHops(m.way)})
		}
		last := &ways[len(ways)-1]
		last.Indexes = append(last.Indexes, routed.renumber(int32(m.index)))
	}
	return ways
}

func spillHops(way []vhost.Hop) []spilledHop {
	hops := make([]spilledHop, len(way))
	for i, hop := range way {
		if hop.From != "" {
			hops[i].From = place{Kind: atExchange, Name: hop.From}
		}
		if hop.Queue != nil {
			hops[i].To = placeOf(hop.Queue)
		} else {
			hops[i].To = place{Kind: atExchange, Name: hop.Exchange}
		}
	}
	return hops
}
