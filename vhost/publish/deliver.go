package publish

import (
	"errors"
	"slices"
	"sync"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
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

// note takes a queue's answer about the messages with those places in the batch.
func (d *Delivered) note(q *vhost.Queue, indexes []int32, result queue.Appended, err error) {
	for _, i := range result.Refused {
		d.Refused = append(d.Refused, int(indexes[i]))
		if result.Diverted {
			d.diverted = append(d.diverted, int(indexes[i]))
		}
	}
	if err == nil {
		return
	}
	for _, index := range indexes {
		if !errors.Is(err, queue.ErrDeleted) {
			d.Failed = append(d.Failed, int(index))
			continue
		}
		d.Missed = append(d.Missed, int(index))
		if q.DeletedAsEmpty() {
			d.late = append(d.late, int(index))
		}
	}
}

func (d *Delivered) addAnswers(more *Delivered) {
	d.Refused = append(d.Refused, more.Refused...)
	d.diverted = append(d.diverted, more.diverted...)
	d.Missed = append(d.Missed, more.Missed...)
	d.late = append(d.late, more.late...)
	d.Failed = append(d.Failed, more.Failed...)
}

// refuseTo names the messages that must not be confirmed.
func (d *Delivered) refuseTo(receipt Receipt) {
	if refused := slices.Concat(d.Refused, d.Failed, d.late); len(refused) > 0 {
		receipt.Refuse(refused)
	}
}

// Deliver hands the messages to their queues and empties the batch. receipt
// may be nil. It does not wait for a proxy's answer, of which only the receipt
// hears. Blobs must stay pinned until it returns. A wide batch waits for
// earlier ones to be written, and one with a receipt for a slow command, so no lock
// may be held. The caller must hold the receipt until it returns.
func (b *Batch) Deliver(receipt Receipt) (out Delivered) {
	v := b.vhost // nil if nothing was added
	if b.filtering == nil {
		out = b.deliver(sending{receipt: receipt})
	} else {
		out = b.deliverFiltered(receipt)
	}
	if receipt != nil {
		out.refuseTo(receipt)
	}
	if receipt != nil && v != nil {
		// A message may have missed a queue only by a change that a power cut would undo.
		v.Journal().AwaitRelease()
	}
	return out
}

// deliverFiltered has an exchange's keys stored in the commit of their messages, or else after those are safe.
func (b *Batch) deliverFiltered(receipt Receipt) (out Delivered) {
	b.filtering.read()
	b.AsStep(b.vhost, func() { out = b.DeliverInUnit(receipt) })
	late := out.Owed.deliver(receipt)
	out.late = append(out.late, late...)
	return out
}

// DeliverInUnit is Deliver for a caller that is inside AsStep or InTurn. It waits
// for every proxy's answer, and tells the receipt of no refusal. See Delivered.Owed.
func (b *Batch) DeliverInUnit(receipt Receipt) Delivered {
	return b.deliver(sending{receipt: receipt, inUnit: true})
}

func (b *Batch) deliver(s sending) (out Delivered) {
	f := b.filtering
	if f != nil {
		b.dropRepeats()
	}
	// Without a confirm nothing is promised, and the best route known is better than none.
	promises := s.receipt != nil || s.inUnit
	if b.stale && promises || f != nil && f.failed {
		for i := range b.count {
			out.Failed = append(out.Failed, i)
		}
	} else {
		b.sending = s
		b.send(&out)
		b.sending = sending{}
	}
	if f != nil {
		f.finish(&out, s.receipt)
	}
	b.Abandon()
	return out
}

func (b *Batch) send(out *Delivered) {
	b.notePublisher()
	if b.sending.inUnit && b.exceedsUnit() {
		b.owe(out)
	} else {
		b.appendParcels(out)
	}
	for _, r := range b.replies {
		r.To.Reply(r.message)
	}
	if awaited := b.sending.awaited; awaited != nil {
		awaited.Wait()
		out.addAnswers(&awaited.Delivered)
	}
}

func (b *Batch) appendParcels(out *Delivered) {
	s := &b.sending
	how := backend.Arrival{As: b.as, InUnit: s.inUnit, Receipt: s.receipt}
	if s.receipt != nil || s.inUnit {
		how.Later = s
	}
	var pace *pacer
	awaitsRelief := false
	switch {
	case !b.isWide():
	case !b.vhost.HasUnits():
		awaitsRelief = true
	case !s.inUnit: // a unit has had its turn
		pace = &pacer{vhost: b.vhost, fanOut: b.fanOut(), left: b.cost}
	}

	for i, q := range b.queues.Members() {
		p := &b.parcels[i]
		if len(p.messages) == 0 {
			continue // all were repeats
		}
		if pace != nil {
			pace.admit(p.messages)
		}
		s.queue = q
		s.parcel = p
		result, err := q.Messages().Append(p.messages, how)
		out.note(q, p.indexes, result, err)
		if result.Congested == nil {
			continue
		}
		out.Congested = append(out.Congested, result.Congested)
		if awaitsRelief {
			<-result.Congested
		}
	}
	if pace != nil {
		pace.end()
	}
}

// notePublisher credits the batch's sender in each of its queues.
func (b *Batch) notePublisher() {
	if b.From == nil || b.queues.Len() == 0 {
		return
	}
	now := b.vhost.Env().Queues.Clock.Now().Unix()
	for i, q := range b.queues.Members() {
		if count := len(b.parcels[i].messages); count > 0 {
			q.NotePublisher(b.From, count, now)
		}
	}
}

// sending is one delivery of a batch. It implements backend.Awaiter, for the parcel in hand.
type sending struct {
	receipt Receipt
	inUnit  bool
	awaited *answers // nil until a unit has to wait for a proxy

	queue  *vhost.Queue
	parcel *parcel
}

// answers gathers what proxies say.
type answers struct {
	sync.WaitGroup
	mu sync.Mutex
	Delivered
}

func (s *sending) Await() func(queue.Appended, error) {
	q := s.queue
	indexes := slices.Clone(s.parcel.indexes) // the batch is reused meanwhile
	if !s.inUnit {
		return answerToReceipt(s.receipt, q, indexes)
	}
	if s.awaited == nil {
		s.awaited = new(answers)
	}
	return s.awaited.expect(q, indexes)
}

func answerToReceipt(receipt Receipt, q *vhost.Queue, indexes []int32) func(queue.Appended, error) {
	receipt.Hold()
	return func(result queue.Appended, err error) {
		var d Delivered
		d.note(q, indexes, result, err)
		d.refuseTo(receipt)
		receipt.Release()
	}
}

func (a *answers) expect(q *vhost.Queue, indexes []int32) func(queue.Appended, error) {
	a.Add(1)
	return func(result queue.Appended, err error) {
		defer a.Done()
		a.mu.Lock()
		defer a.mu.Unlock()
		a.note(q, indexes, result, err)
	}
}
