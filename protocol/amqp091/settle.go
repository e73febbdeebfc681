package amqp091

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

func (ch *channel) ack(payload []byte) error {
	tag, multiple, err := amqp.ParseAck(payload)
	if err != nil {
		return err
	}
	return ch.settle(tag, multiple, queue.Ack)
}

// handleRefusal batches nacks and rejects as acks are.
func (ch *channel) handleRefusal(m amqp.Method) (handled bool, err error) {
	// As in RabbitMQ, a reject says that the message failed and a nack only gives it back.
	outcome := func(requeue bool, as queue.Outcome) queue.Outcome {
		if requeue {
			return as
		}
		return queue.Discard
	}
	switch m := m.(type) {
	case *amqp.BasicNack:
		return true, ch.settle(m.DeliveryTag, m.Multiple, outcome(m.Requeue, queue.Requeue))
	case *amqp.BasicReject:
		return true, ch.settle(m.DeliveryTag, false, outcome(m.Requeue, queue.Fail))
	}
	return false, nil
}

func (ch *channel) settle(tag uint64, multiple bool, outcome queue.Outcome) error {
	c := ch.conn
	w := c.startWork()
	// An earlier publish on this channel may yet close it, and then this
	// must not count: the client would lose a task whose result went nowhere.
	if w.publisher == ch {
		c.flushPublishes()
	}
	if w.outcome != outcome && len(w.settled) > 0 {
		c.flush()
	}
	w.outcome = outcome
	if ch.closing || c.interrupted != nil {
		return nil
	}
	into := &w.settled
	if ch.tx != nil {
		into = &ch.tx.settled[outcome]
	}
	var known bool
	c.mu.Lock()
	before := len(*into)
	if *into, known = ch.unacked.take(tag, multiple, *into); ch.tx != nil {
		ch.uncommittedAcks += len(*into) - before
	}
	c.mu.Unlock()
	if !known {
		return amqp.Errorf(amqp.PreconditionFailed,
			"unknown delivery tag %d: it is settled already, or was delivered with no-ack or on another channel", tag)
	}
	return nil
}

func (c *conn) flushSettled() {
	if w := c.work; len(w.settled) > 0 {
		w.settler.settle(w.settled, w.outcome)
		clear(w.settled)
		w.settled = w.settled[:0]
	}
}

func (ch *channel) recover(requeue, noWait bool) error {
	if !requeue {
		return amqp.Errorf(amqp.NotImplemented, "requeue=false: a message can only go back to its queue")
	}
	c := ch.conn
	c.mu.Lock()
	held := ch.unacked.takeAll(nil)
	if !noWait {
		c.appendMethod(ch.id, &amqp.BasicRecoverOk{}) // before the messages come again
	}
	c.mu.Unlock()
	c.startWork().settler.settle(held, queue.Requeue)
	return nil
}

// settler hands deliveries back to their queues, one call for each queue.
type settler struct {
	handles  []queue.Handle
	resumed  []queue.Subscription
	channels []*channel
}

// settle takes deliveries of one connection, and may reorder them. Credit is
// given back last, so that a requeued message is in its place before the next
// one is chosen.
func (s *settler) settle(deliveries []unacked, outcome queue.Outcome) {
	if len(deliveries) > 0 && deliveries[0].consumer.channel.conn.voidTags > 0 {
		deliveries = deliveries[0].consumer.channel.conn.dropVoid(deliveries)
	}
	if len(deliveries) == 0 {
		return
	}
	first := deliveries[0].consumer
	if slices.ContainsFunc(deliveries, func(u unacked) bool { return u.consumer.queue != first.queue }) {
		byQueue := map[*vhost.Queue][]queue.Handle{}
		for _, u := range deliveries {
			byQueue[u.consumer.queue] = append(byQueue[u.consumer.queue], u.handle)
		}
		for q, handles := range byQueue {
			q.Settle(handles, outcome)
		}
	} else {
		for _, u := range deliveries {
			s.handles = append(s.handles, u.handle)
		}
		first.queue.Settle(s.handles, outcome)
		s.handles = emptied(s.handles)
	}
	s.giveCredit(first.channel.conn, deliveries, outcome)
}

func (s *settler) giveCredit(c *conn, deliveries []unacked, outcome queue.Outcome) {
	now := c.server.Clock.Now().UnixMilli()
	var last *consumer
	c.mu.Lock()
	for _, u := range deliveries {
		sub, ch := u.consumer, u.consumer.channel
		if sub != last {
			last = sub
			sub.noteSettled(outcome, now)
		}
		sub.letGo()
		if outcome == queue.Ack {
			ch.count(stats.Ack, 1)
		}
		ch.noteSettledIn(sub.queue)
		if sub.atPrefetch {
			sub.atPrefetch = false
			s.resumed = append(s.resumed, sub.subscription)
		}
		if len(ch.waiting) > 0 && !slices.Contains(s.channels, ch) {
			s.channels = append(s.channels, ch)
		}
	}
	c.mu.Unlock()
	// Those that waited for the shared prefetch go first, or they never would.
	for _, ch := range s.channels {
		c.resume(&ch.waiting, ch.hasCredit)
	}
	for _, subscription := range s.resumed {
		subscription.Resume()
	}
	s.resumed, s.channels = emptied(s.resumed), emptied(s.channels)
}

// noteSettledIn remembers what a clean close must wait for.
func (ch *channel) noteSettledIn(q *vhost.Queue) {
	if !q.Clustered() {
		ch.settledDurable = ch.settledDurable || q.Durable()
		return
	}
	if ch.unsynced == nil || len(ch.unsynced) == maxUnsynced {
		ch.unsynced = map[*vhost.Queue]struct{}{}
	}
	ch.unsynced[q] = struct{}{}
}

// maxUnsynced lets a channel that outlives very many queues forget the old ones.
const maxUnsynced = 1 << 16

func (ch *channel) syncStandIns() (err error) {
	for q := range ch.unsynced {
		if err == nil {
			err = q.Sync()
		}
	}
	ch.unsynced = nil
	return err
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}
