package amqp091

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// consumer is a subscription to a queue or to direct replies, or consecutive
// basic.gets from one queue. It implements queue.Receiver and vhost.Replier.
type consumer struct {
	channel       *channel
	queue         *vhost.Queue // nil for direct replies
	replyAddress  string
	tag           string
	noAck         bool
	noWait        bool
	fromGet       bool
	exclusive     bool
	arguments     amqp.Table
	askedPrefetch int
	pooled        bool      // it has no prefetch, and borrows from the node's holdPool
	ownTimeout    int64     // milliseconds, or negative if it has none
	standsFor     *consumer // in deliveries that were taken back from that one
	dismissed     bool      // an operator cancelled it

	// conn.mu guards these. Only the reading goroutine sets subscription.
	subscription queue.Subscription
	prefetch     int // 0 while it is paused
	held         int
	loan         holdLoan
	atPrefetch   bool // it refused a delivery because of its own prefetch, or its loan
	cancelled    bool

	lastAckAt, lastSettledAt int64 // Unix milliseconds
}

func (ch *channel) qos(m *amqp.BasicQos) error {
	if m.PrefetchSize != 0 {
		return amqp.Errorf(amqp.NotImplemented, "prefetch_size!=0 (%d): only a count can be limited", m.PrefetchSize)
	}
	// As in RabbitMQ, a limit for each consumer lifts the shared one.
	ch.conn.locked(func() {
		if m.Global {
			ch.sharedPrefetch = int(m.PrefetchCount)
		} else {
			ch.prefetch, ch.sharedPrefetch = int(m.PrefetchCount), 0
		}
	})
	ch.conn.resume(&ch.waiting, ch.hasCredit)
	return nil
}

// hasCredit needs conn.mu held.
func (ch *channel) hasCredit() bool { return ch.sharedPrefetch == 0 || ch.held < ch.sharedPrefetch }

func (ch *channel) consume(m *amqp.BasicConsume) (err error) {
	if ch.consumers[m.ConsumerTag] != nil {
		return amqp.Errorf(amqp.NotAllowed, "attempt to reuse consumer tag '%s'", m.ConsumerTag)
	}
	limits := &ch.conn.server.Limits
	if len(ch.consumers) >= limits.ConsumersPerChannel {
		return amqp.Errorf(amqp.NotAllowed, "reached maximum (%d) of consumers per channel", limits.ConsumersPerChannel)
	}
	sub := &consumer{
		channel: ch, tag: m.ConsumerTag, noAck: m.NoAck, noWait: m.NoWait, exclusive: m.Exclusive, arguments: m.Arguments,
		askedPrefetch: ch.prefetch, prefetch: cmp.Or(ch.prefetch, limits.Unacked),
	}
	if sub.tag == "" {
		sub.tag = randomName("amq.ctag-")
	}
	if m.Queue == vhost.ReplyQueue {
		err = sub.consumeReplies()
	} else {
		err = sub.consumeQueue(m)
	}
	if err == nil {
		sub.announce("consumer.created")
	}
	return err
}

func (sub *consumer) consumeQueue(m *amqp.BasicConsume) (err error) {
	if sub.queue, err = sub.channel.readableQueue(m.Queue); err != nil {
		return err
	}
	asked := vhost.Consume{
		Tag: m.ConsumerTag, NoAck: m.NoAck, Exclusive: m.Exclusive, Arguments: m.Arguments,
		Prefetch: sub.askedPrefetch, SharedPrefetch: sub.channel.sharedPrefetch,
	}
	sub.ownTimeout = asked.Timeout()
	// In a cluster, the queue's leader keeps this count.
	sub.pooled = sub.askedPrefetch == 0 && !sub.queue.Clustered()
	return sub.queue.Subscribe(sub, asked)
}

func (sub *consumer) consumeReplies() error {
	ch := sub.channel
	if !sub.noAck {
		return amqp.Errorf(amqp.PreconditionFailed, "reply consumer cannot acknowledge: consume with no-ack")
	}
	if ch.replyConsumer != nil {
		return amqp.Errorf(amqp.PreconditionFailed, "reply consumer already set: a channel has at most one")
	}
	ch.replyConsumer, sub.replyAddress = sub, randomName(ch.conn.vhost.ReplyPrefix())
	sub.Subscribed(nil)
	ch.conn.vhost.AddReplier(sub.replyAddress, sub)
	return nil
}

// cancel ends the deliveries. What the consumer holds can still be settled.
func (sub *consumer) cancel() {
	ch, c := sub.channel, sub.channel.conn
	defer sub.announce("consumer.deleted")
	switch {
	case sub.queue == nil:
		ch.replyConsumer = nil
		c.vhost.RemoveReplier(sub.replyAddress)
	case sub.dismissed:
		sub.queue.Dismiss(sub.subscription)
	case c.server.isStopping():
		sub.subscription.Cancel() // an auto-delete queue waits for its consumers to come back: in a cluster, for a few seconds
	default:
		sub.queue.Unsubscribe(sub.subscription)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(ch.consumers, sub.tag)
	sub.cancelled = true
	c.server.holds.forget(sub)
	c.server.consumers.Add(-1)
	isSub := func(other *consumer) bool { return other == sub }
	c.waiting, ch.waiting = slices.DeleteFunc(c.waiting, isSub), slices.DeleteFunc(ch.waiting, isSub)
}

func (sub *consumer) Subscribed(subscription queue.Subscription) {
	ch, c := sub.channel, sub.channel.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch.consumers == nil {
		ch.consumers = map[string]*consumer{}
	}
	ch.consumers[sub.tag] = sub
	c.server.consumers.Add(1)
	if sub.subscription = subscription; !sub.noWait {
		c.appendMethod(ch.id, &amqp.BasicConsumeOk{ConsumerTag: sub.tag})
	}
}

func (sub *consumer) Cancelled() {
	ch := sub.channel
	ch.conn.post(func() error {
		if ch.consumers[sub.tag] == sub {
			sub.cancel()
			if ch.conn.wantsCancels {
				ch.send(&amqp.BasicCancel{ConsumerTag: sub.tag, NoWait: true})
			}
		}
		return nil
	})
}

func (sub *consumer) Receive(d *queue.Delivery) bool {
	ch, c := sub.channel, sub.channel.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case ch.muted || c.finished:
	case !sub.noAck && sub.held >= sub.prefetch, !sub.mayHoldMore():
		sub.atPrefetch = true
	case !ch.hasCredit(): // as in RabbitMQ, no-ack takes none of the shared prefetch but waits while it is full
		ch.waiting = append(ch.waiting, sub)
	case !c.hasRoom():
		c.waiting = append(c.waiting, sub)
	default:
		sub.deliver(d)
		return true
	}
	return false
}

// Reply drops what a requester is too slow to read: direct replies are at most once.
func (sub *consumer) Reply(m record.Message) {
	c := sub.channel.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if !sub.channel.muted && !sub.cancelled && !c.overLimit() {
		sub.deliver(&queue.Delivery{Message: m})
	}
}

// deliver needs conn.mu held.
func (sub *consumer) deliver(d *queue.Delivery) {
	ch := sub.channel
	var m record.Content
	tag := sub.accept(d, &m)
	box := ch.conn.outbox()
	box.frames = amqp.AppendDeliver(box.frames, ch.id, sub.tag, tag, d.Redelivered, m.Exchange, m.RoutingKey)
	ch.conn.appendContent(ch.id, &m)
}

// accept gives a delivery its tag, and opens it into m. It needs conn.mu held.
func (sub *consumer) accept(d *queue.Delivery, m *record.Content) (tag uint64) {
	ch := sub.channel
	box := ch.conn.outbox()
	box.properties = message.OpenDelivery(d, m, box.properties)
	sub.countDelivery(d.Redelivered)
	if ch.conn.vhost.Tracing() {
		sub.traceLater(d)
	}
	if ch.lastTag++; !sub.noAck {
		ch.unacked.add(unacked{tag: ch.lastTag, handle: d.Handle, consumer: sub, since: d.At})
		sub.addHeld(1)
		ch.watchTimeout(sub, d.At)
	}
	return ch.lastTag
}

// addHeld needs conn.mu held.
func (sub *consumer) addHeld(n int) {
	sub.held += n
	if sub.fromGet {
		sub.channel.heldFromGet += n
	} else {
		sub.channel.held += n
	}
}

// letGo counts a delivery as settled. It needs conn.mu held.
func (sub *consumer) letGo() {
	sub.addHeld(-1)
	ch := sub.channel
	if sub.loan.borrowed > 0 {
		sub.loan.shrink(&ch.conn.server.holds, sub.held)
	} else if sub.fromGet {
		ch.getLoan.shrink(&ch.conn.server.holds, ch.heldFromGet)
	}
}

// resume lets the consumers that wait for something try again, one at a time
// and in turn, while there is some of it. c.mu guards waiting and available.
func (c *conn) resume(waiting *[]*consumer, available func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for turns := len(*waiting); turns > 0 && len(*waiting) > 0 && available(); turns-- {
		subscription := (*waiting)[0].subscription
		(*waiting)[0], *waiting = nil, (*waiting)[1:]
		c.mu.Unlock()
		subscription.Resume()
		c.mu.Lock()
	}
}

func (ch *channel) get(m *amqp.BasicGet) error {
	q, err := ch.readableQueue(m.Queue)
	if err != nil {
		return err
	}
	c := ch.conn
	// It is an error because a get-empty would say that the queue has no message.
	if !m.NoAck && !ch.mayGetMore() {
		return amqp.Errorf(amqp.PreconditionFailed,
			"the channel holds %d unacknowledged messages from basic.get, the most that the memory budget allows: acknowledge some before the next", ch.heldFromGet)
	}
	d, left, err := q.Get(m.NoAck)
	if err != nil {
		return err
	}
	if d.Message == nil {
		c.locked(func() { ch.count(stats.GetEmpty, 1) })
		return ch.answer(nil, false, &amqp.BasicGetEmpty{})
	}
	if blob := d.Message.Blob(); blob.ID != 0 {
		defer c.server.Store.Unpin(blob)
	}
	if m.NoAck {
		ch.noteSettledIn(q)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var content record.Content
	if last := ch.getter; last == nil || last.queue != q || last.noAck != m.NoAck {
		ch.getter = &consumer{channel: ch, queue: q, noAck: m.NoAck, fromGet: true, ownTimeout: -1}
	}
	tag := ch.getter.accept(&d, &content)
	c.appendMethod(ch.id, &amqp.BasicGetOk{
		DeliveryTag: tag, Redelivered: d.Redelivered, MessageCount: wireCount(left),
		Exchange: string(content.Exchange), RoutingKey: string(content.RoutingKey),
	})
	c.appendContent(ch.id, &content)
	return nil
}
