package amqp091

import (
	"slices"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
)

// confirm is a batch of publishes that waits for its queues. It implements
// vhost.Receipt.
type confirm struct {
	channel     *channel
	first, last uint64
	refused     []uint64 // ascending
	holds       atomic.Int32
	done        bool     // guarded by conn.mu
	next        *confirm // guarded by conn.mu
}

// confirmQueue answers batches in order, however their queues finish, because
// an ack with multiple set must not cover a publish that a crash could lose.
type confirmQueue struct {
	head, tail *confirm
	answered   uint64
	ack        amqp.BasicAck // reused, so that an answer allocates nothing
}

func (ch *channel) selectConfirms() error {
	if ch.tx != nil {
		return amqp.Errorf(amqp.PreconditionFailed, "cannot switch from tx to confirm mode: use another channel")
	}
	ch.conn.locked(func() { ch.confirming = true })
	return nil
}

// expectConfirm numbers the next publishes. The caller has one hold to release.
func (ch *channel) expectConfirm(count int) *confirm {
	k := &confirm{channel: ch, first: ch.published + 1, last: ch.published + uint64(count)}
	k.holds.Store(1)
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	ch.published = k.last
	if pending := &ch.confirms; pending.head == nil {
		pending.head, pending.tail = k, k
	} else {
		pending.tail.next, pending.tail = k, k
	}
	return k
}

func (k *confirm) Refuse(indexes []int) {
	k.channel.conn.mu.Lock()
	defer k.channel.conn.mu.Unlock()
	for _, i := range indexes {
		k.refused = append(k.refused, k.first+uint64(i))
	}
	slices.Sort(k.refused)
	k.refused = slices.Compact(k.refused)
}

func (k *confirm) Hold() { k.holds.Add(1) }

func (k *confirm) Release() {
	if k.holds.Add(-1) > 0 {
		return
	}
	ch := k.channel
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	if k.done = true; ch.muted {
		return
	}
	pending := &ch.confirms
	safe := pending.answered
	for ; pending.head != nil && pending.head.done; pending.head = pending.head.next {
		for _, tag := range pending.head.refused {
			ch.ackThrough(tag - 1)
			ch.conn.appendMethod(ch.id, &amqp.BasicNack{DeliveryTag: tag})
			pending.answered = tag
		}
		safe = pending.head.last
	}
	ch.ackThrough(safe)
}

// ackThrough needs conn.mu held.
func (ch *channel) ackThrough(tag uint64) {
	if pending := &ch.confirms; tag > pending.answered {
		pending.ack = amqp.BasicAck{DeliveryTag: tag, Multiple: tag > pending.answered+1}
		ch.conn.appendMethod(ch.id, &pending.ack)
		ch.count(stats.Confirm, int(tag-pending.answered))
		pending.answered = tag
	}
}
