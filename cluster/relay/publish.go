package relay

import (
	"cmp"
	"slices"
	"sync"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
)

// Append sends a batch to the leader, in as many ops as its size needs, and does not wait.
func (p *proxy) Append(messages []record.Message, how backend.Arrival) (queue.Appended, error) {
	ops := cutIntoOps(messages, how.As)
	if how.Later != nil && len(ops) > 0 {
		gatherAnswers(ops, how.Later.Await())
	}
	p.mu.Lock()
	defer p.actAndUnlock()
	for _, o := range ops {
		if o.hasBlob() {
			p.sendBodyAhead(o)
		}
		p.enqueue(o)
	}
	if p.relief == nil && p.isCongested() {
		p.relief = make(chan struct{})
	}
	return queue.Appended{Congested: p.relief}, nil
}

func newPublishOp(messages []record.Message, as backend.Admission) *publishOp {
	o := &publishOp{messages: messages, admission: as}
	if len(messages) == 1 {
		o.blob = messages[0].Blob()
	}
	return o
}

func (o *publishOp) hasBlob() bool { return o.blob.ID != 0 }

func cutIntoOps(messages []record.Message, as backend.Admission) (ops []*publishOp) {
	for len(messages) > 0 {
		count, size := backend.FitOneStep(messages)
		o := newPublishOp(slices.Clone(messages[:count]), as)
		o.size = size
		ops = append(ops, o)
		messages = messages[count:]
	}
	return ops
}

// batchAnswer gathers the answers to the ops into which a batch was cut.
type batchAnswer struct {
	done func(queue.Appended, error)

	mu         sync.Mutex
	unanswered int
	appended   queue.Appended
	err        error // the first
}

func gatherAnswers(ops []*publishOp, done func(queue.Appended, error)) {
	batch := &batchAnswer{done: done, unanswered: len(ops)}
	next := 0
	for _, o := range ops {
		first := next
		o.onAnswer = func(a answer, err error) { batch.add(first, a.appended(), err) }
		next += len(o.messages)
	}
}

// add takes the answer to the op whose first message has the given index in the batch.
func (b *batchAnswer) add(first int, part queue.Appended, err error) {
	b.mu.Lock()
	for _, i := range part.Refused {
		b.appended.Refused = append(b.appended.Refused, first+i)
		b.appended.Diverted = part.Diverted
	}
	b.err = cmp.Or(b.err, err)
	b.unanswered--
	isLast := b.unanswered == 0
	b.mu.Unlock()

	if !isLast {
		return
	}
	if b.err != nil {
		b.done(queue.Appended{}, b.err)
		return
	}
	b.done(b.appended, nil)
}
