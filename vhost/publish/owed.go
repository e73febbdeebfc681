package publish

import (
	"slices"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// Where queues share a journal, a dead letter reaches its queues in the commit that
// removes it, and a message in the commit that keeps its key in an exchange. Headers are
// never shared, so the copies of one message can be more than a commit may hold.
// The unit then only asks each queue whether it takes them, and stores them in
// chunks, as a large transaction does. Each chunk's record goes in the commit
// that queues its copies, and a start finishes the rest.

// mostStepsInUnit is the cost, in steps, beyond which a batch's copies are owed.
const mostStepsInUnit = 4

// chunkStore is what the store of a shared journal has beyond record.Store.
type chunkStore interface {
	KeepChunks([]record.Chunk)
	DropChunks([]record.Chunk)
}

// exceedsUnit is false for a batch that its owner has cut into parts already.
func (b *Batch) exceedsUnit() bool {
	if !b.letters && b.filtering == nil {
		return false
	}
	isLarge := b.cost-b.firstCopies > mostStepsInUnit*b.vhost.Budget().FullStep()
	return isLarge && b.vhost.HasUnits()
}

// Owed is the copies that a unit has stored for its queues, and not given them.
// The nil Owed has none.
type Owed struct {
	vhost *vhost.VHost
	steps []owedStep
}

// owedStep is the copies of one commit. They share their bytes.
type owedStep struct {
	as      backend.Admission
	queues  []*vhost.Queue
	parcels []parcel
	cost    int
	chunks  []record.Chunk
}

// owe is in the place of appendParcels.
func (b *Batch) owe(out *Delivered) {
	var granted, diverted []owedStep
	for i, q := range b.queues.Members() {
		p := &b.parcels[i]
		result, err := q.Local().Grant(p.messages)
		out.note(q, p.indexes, result, err)
		if err != nil {
			continue
		}
		taken, refused := p.split(result)
		granted = b.appendToSteps(granted, backend.Granted, q, taken)
		if result.Diverted { // it will refuse them again, and dead-letter them then
			diverted = b.appendToSteps(diverted, backend.Published, q, refused)
		}
	}
	out.Owed = &Owed{vhost: b.vhost, steps: append(granted, diverted...)}
	out.Owed.keep()
}

func (p *parcel) split(result queue.Appended) (taken, refused parcel) {
	for i, m := range p.messages {
		if _, isRefused := slices.BinarySearch(result.Refused, i); isRefused {
			refused.add(m, p.indexes[i])
		} else {
			taken.add(m, p.indexes[i])
		}
	}
	return taken, refused
}

func (b *Batch) appendToSteps(steps []owedStep, as backend.Admission, q *vhost.Queue, p parcel) []owedStep {
	if len(p.messages) == 0 {
		return steps
	}
	if len(steps) == 0 || steps[len(steps)-1].cost >= b.fanOut().partCost() {
		steps = append(steps, owedStep{as: as})
	}
	last := &steps[len(steps)-1]
	last.queues = append(last.queues, q)
	last.parcels = append(last.parcels, p)
	for _, m := range p.messages {
		last.cost += b.fanOut().CopyCost(m)
	}
	return steps
}

func (s *owedStep) batch(v *vhost.VHost) *Batch {
	b := &Batch{vhost: v, as: s.as}
	for i, q := range s.queues {
		*b.parcelFor(q) = parcel{slices.Clone(s.parcels[i].messages), s.parcels[i].indexes} // the batch clears its messages
	}
	return b
}

// keep has the unit's commit store every step.
func (o *Owed) keep() {
	store := o.vhost.Env().Queues.Store
	for i := range o.steps {
		s := &o.steps[i]
		s.batch(o.vhost).Spill(func(part Part) {
			s.chunks = append(s.chunks, record.Chunk{VHost: o.vhost.Name(), Data: store.PutBlob(part.Data), Bodies: part.Bodies})
		})
		store.RaiseFormat()
		store.(chunkStore).KeepChunks(s.chunks)
	}
}

// Deliver gives the queues their copies. It waits for turns, so it must be in no unit, and hold no lock.
func (o *Owed) Deliver() { o.deliver(nil) }

// deliver returns what Delivered.late would have.
func (o *Owed) deliver(receipt Receipt) (late []int) {
	if o == nil {
		return nil
	}
	store := o.vhost.Env().Queues.Store.(chunkStore)
	for _, s := range o.steps {
		InTurn(o.vhost, s.cost, func() {
			out := s.batch(o.vhost).DeliverInUnit(receipt)
			late = append(late, out.late...)
			store.DropChunks(s.chunks)
		})
	}
	return late
}
