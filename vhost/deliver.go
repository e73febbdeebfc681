package vhost

import (
	"errors"
	"slices"
	"sync"

	"github.com/leveret/leveret/queue"
)

// Receipt tracks a batch of publishes.
type Receipt interface {
	queue.Receipt
	// Refuse names messages, by their places in the batch, that must not be
	// confirmed. It comes before a Release, from any goroutine.
	Refuse(indexes []int)
}

// Delivered is what became of a batch. A message is named by its place in the
// batch, once for each queue, in no order.
type Delivered struct {
	Refused  []int // a length limit turned these away
	diverted []int // those of Refused that their queue dead-letters
	Missed   []int // their queue was deleted after they were routed
	// late are those of Missed whose queue was deleted for being empty. A confirm would say that it was not.
	late []int
	// Failed are those of which it is unknown, as too much of the cluster is out of reach.
	Failed    []int
	Congested []<-chan struct{}
	// Owed is nil unless the batch was too large for its unit. Its Deliver must then follow the unit.
	Owed *Owed
}

// Deliver hands the messages to their queues and empties the batch. receipt
// may be nil. In a cluster it does not wait for the queues' answers, and only
// the receipt hears of them. Blobs must stay pinned until it returns. A wide
// batch waits for earlier ones to be written, so no lock may be held.
func (b *Batch) Deliver(receipt Receipt) (out Delivered) {
	switch s := b.screening; {
	case s != nil:
		s.read()
		b.AsStep(s.vhost, func() { out = b.DeliverInUnit(receipt) })
		out.late = append(out.late, out.Owed.deliver(receipt)...)
	case b.wide() && b.vhost.env.Cluster == nil:
		pace := &pacer{vhost: b.vhost, left: b.cost}
		out = b.deliver(receipt, nil, pace)
		pace.end()
	default:
		out = b.deliver(receipt, nil, nil)
	}
	if receipt != nil {
		out.refuseTo(receipt)
	}
	return out
}

// refuseTo names the messages that must not be confirmed.
func (d *Delivered) refuseTo(receipt Receipt) {
	if refused := slices.Concat(d.Refused, d.Failed, d.late); len(refused) > 0 {
		receipt.Refuse(refused)
	}
}

// DeliverInUnit is Deliver for a caller that is inside VHost.Atomically. It
// tells the receipt of no refusal, and in a cluster waits for all answers.
// See Delivered.Owed.
func (b *Batch) DeliverInUnit(receipt Receipt) Delivered {
	return b.deliver(receipt, new(answers), nil)
}

// answers gathers what stand-ins say.
type answers struct {
	sync.WaitGroup
	mu sync.Mutex
	Delivered
}

func (d *Delivered) note(q *Queue, indexes []int32, result queue.Appended, err error) {
	for _, i := range result.Refused {
		if d.Refused = append(d.Refused, int(indexes[i])); result.Diverted {
			d.diverted = append(d.diverted, int(indexes[i]))
		}
	}
	for i := 0; err != nil && i < len(indexes); i++ {
		if !errors.Is(err, queue.ErrDeleted) {
			d.Failed = append(d.Failed, int(indexes[i]))
			continue
		}
		d.Missed = append(d.Missed, int(indexes[i]))
		if q.goesAsEmpty.Load() {
			d.late = append(d.late, int(indexes[i]))
		}
	}
}

func (b *Batch) deliver(receipt Receipt, awaited *answers, pace *pacer) (out Delivered) {
	s := b.screening
	if s != nil {
		b.dropRepeats()
	}
	// Without a confirm nothing is promised, and the best route known is better than none.
	if unsent := b.stale && (receipt != nil || awaited != nil) || s != nil && s.failed; unsent {
		for i := range b.count {
			out.Failed = append(out.Failed, i)
		}
	} else {
		b.send(&out, receipt, awaited, pace)
	}
	if s != nil {
		s.unsent = len(out.Failed) == b.count
		s.finish(&out, receipt)
	}
	b.Abandon()
	return out
}

func (b *Batch) send(out *Delivered, receipt Receipt, awaited *answers, pace *pacer) {
	b.notePublisher()
	wide := b.wide()
	if awaited != nil && b.exceedsUnit() {
		out.Owed = &Owed{vhost: b.vhost}
	}
	for i, q := range b.queues.members {
		p := &b.parcels[i]
		var result queue.Appended
		if out.Owed != nil {
			var err error
			result, err = out.Owed.add(q, p)
			out.note(q, p.indexes, result, err)
		} else if q.standIn == nil {
			pace.admit(p.messages)
			var err error
			result, err = q.local.Load().take(p.messages, b.as, receipt)
			out.note(q, p.indexes, result, err)
		} else if len(p.messages) > 0 {
			result.Congested = q.standIn.Forward(p.messages, b.as, p.answerer(q, receipt, awaited))
			if wide && result.Congested != nil {
				<-result.Congested // in a cluster, what is on its way is the node's gate
			}
		}
		for _, j := range result.Refused {
			b.screening.noteRefusal(q, int(p.indexes[j]))
		}
		if result.Congested != nil {
			out.Congested = append(out.Congested, result.Congested)
		}
	}
	out.Owed.keep()
	for _, r := range b.replies {
		r.to.Reply(r.message)
	}
	if awaited != nil {
		awaited.Wait()
		for _, i := range slices.Concat(awaited.Refused, awaited.Failed) {
			b.screening.noteRefusal(nil, i)
		}
		out.Refused, out.Missed = append(out.Refused, awaited.Refused...), append(out.Missed, awaited.Missed...)
		out.Failed, out.diverted = append(out.Failed, awaited.Failed...), append(out.diverted, awaited.diverted...)
		out.late = append(out.late, awaited.late...)
	}
}

func (p *parcel) answerer(q *Queue, receipt Receipt, awaited *answers) func(result queue.Appended, err error) {
	if receipt == nil && awaited == nil {
		return nil
	}
	indexes := slices.Clone(p.indexes)
	if awaited != nil {
		awaited.Add(1)
		return func(result queue.Appended, err error) {
			defer awaited.Done()
			awaited.mu.Lock()
			defer awaited.mu.Unlock()
			awaited.note(q, indexes, result, err)
		}
	}
	receipt.Hold()
	return func(result queue.Appended, err error) {
		var d Delivered
		d.note(q, indexes, result, err)
		d.refuseTo(receipt)
		receipt.Release()
	}
}

// countTakers lowers each message's number of targets to those that took it. A
// queue that dead-letters what it refuses has, or each new offer would add a copy.
func (d *Delivered) countTakers(targets []int) {
	for _, i := range slices.Concat(d.Refused, d.Missed) {
		targets[i]--
	}
	for _, i := range d.diverted {
		targets[i]++
	}
}
