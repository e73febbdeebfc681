package vhost

import (
	"slices"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// On a single node, a dead letter reaches its queues in the commit that removes
// it, and a deduplicated message in the commit that keeps its key. Headers are
// never shared, so the copies of one message can be more than a commit may hold.
// The unit then only asks each queue whether it takes them, and stores them in
// chunks, as a large transaction does. Each chunk's record goes in the commit
// that queues its copies, and a start finishes the rest.

// mostStepsInUnit is the cost, in steps, beyond which a batch's copies are owed.
const mostStepsInUnit = 4

// chunkStore is what the store of a single node has beyond record.Store.
type chunkStore interface {
	KeepChunks([]record.Chunk)
	DropChunks([]record.Chunk)
}

func (v *VHost) chunkStore() chunkStore { return v.env.Queues.Store.(chunkStore) }

// exceedsUnit is false for a batch that its owner has cut into parts already.
func (b *Batch) exceedsUnit() bool {
	if !b.letters && b.screening == nil || b.vhost.Clustered() {
		return false
	}
	return b.cost-b.firstCopies > mostStepsInUnit*b.vhost.Budget().FullStep()
}

// Owed is the copies that a unit has stored for its queues, and not given them.
// The nil Owed has none.
type Owed struct {
	vhost *VHost
	// The diverted are refused, by queues that dead-letter what they refuse.
	granted, diverted []owedStep
}

// owedStep is the copies of one commit. They share their bytes.
type owedStep struct {
	as      Admission
	queues  []*Queue
	parcels []parcel
	cost    int
	chunks  []record.Chunk
}

// add returns what the queue will make of a parcel.
func (o *Owed) add(q *Queue, p *parcel) (queue.Appended, error) {
	result, err := q.local.Load().grant(p.messages)
	if err != nil {
		return result, err
	}
	var taken, refused parcel
	for i, m := range p.messages {
		into := &taken
		if _, found := slices.BinarySearch(result.Refused, i); found {
			into = &refused
		}
		into.messages = append(into.messages, m)
		into.indexes = append(into.indexes, p.indexes[i])
	}
	o.granted = o.appendParcel(o.granted, granted, q, taken)
	if result.Diverted {
		o.diverted = o.appendParcel(o.diverted, published, q, refused)
	}
	return result, nil
}

func (o *Owed) appendParcel(steps []owedStep, as Admission, q *Queue, p parcel) []owedStep {
	if len(p.messages) == 0 {
		return steps
	}
	if len(steps) == 0 || steps[len(steps)-1].cost >= o.vhost.partCost() {
		steps = append(steps, owedStep{as: as})
	}
	last := &steps[len(steps)-1]
	last.queues = append(last.queues, q)
	last.parcels = append(last.parcels, p)
	for _, m := range p.messages {
		last.cost += o.vhost.copyCost(len(m), m.Blob())
	}
	return steps
}

func (s *owedStep) batch(v *VHost) *Batch {
	b := &Batch{vhost: v, as: s.as}
	for i, q := range s.queues {
		*b.parcelFor(q) = parcel{slices.Clone(s.parcels[i].messages), s.parcels[i].indexes} // the batch clears its messages
	}
	return b
}

// keep has the unit's commit store every step.
func (o *Owed) keep() {
	if o == nil {
		return
	}
	v := o.vhost
	v.env.owing.Add(1)
	store := v.chunkStore()
	for _, steps := range [][]owedStep{o.granted, o.diverted} {
		for i := range steps {
			s := &steps[i]
			s.batch(v).Spill(func(part Part) {
				s.chunks = append(s.chunks, record.Chunk{VHost: v.name, Data: v.env.Queues.Store.PutBlob(part.Data), Bodies: part.Bodies})
			})
			v.env.Queues.Store.RaiseFormat()
			store.KeepChunks(s.chunks)
		}
	}
}

// followLetters has the letters' queue deliver what is owed, before it sends more.
func (o *Owed) followLetters(letters []queue.Letter) {
	if o != nil {
		letters[0].Finish = o.Deliver
	}
}

// Deliver gives the queues their copies. It waits for turns, so it must be in no unit, and hold no lock.
func (o *Owed) Deliver() { o.deliver(nil) }

// deliver returns what Delivered.late would have.
func (o *Owed) deliver(receipt Receipt) (late []int) {
	if o == nil {
		return nil
	}
	v := o.vhost
	defer v.env.owing.Done()
	for _, s := range slices.Concat(o.granted, o.diverted) {
		v.InTurn(s.cost, func() {
			late = append(late, s.batch(v).DeliverInUnit(receipt).late...)
			v.chunkStore().DropChunks(s.chunks)
		})
	}
	return late
}

// AwaitOwed follows the closing of the vhosts, which does not wait for the letters of a queue that has been deleted.
func (e *Env) AwaitOwed() { e.owing.Wait() }
