package vhost

import "github.com/leveret/leveret/internal/senders"

// notePublisher credits the batch's sender in each of its queues.
func (b *Batch) notePublisher() {
	if b.From == nil || len(b.queues.members) == 0 {
		return
	}
	now := b.queues.members[0].vhost.env.Queues.Clock.Now().Unix()
	for i, q := range b.queues.members {
		if count := len(b.parcels[i].messages); count > 0 {
			q.publishers.Note(b.From, count, now)
		}
	}
}

// sender is the queue as the source of what it passes on. It is made when first needed.
func (q *Queue) sender(kind senders.Kind, name string) *senders.Sender {
	if q.asSender.Load() == nil {
		q.asSender.CompareAndSwap(nil, &senders.Sender{Kind: kind, Name: name})
	}
	return q.asSender.Load()
}

// Publishers returns those who have lately sent the queue the most.
func (q *Queue) Publishers() []senders.Share {
	return q.publishers.Shares(q.vhost.env.Queues.Clock.Now().Unix())
}
