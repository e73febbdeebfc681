package session

import (
	"crypto/rand"
	"encoding/base64"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// Consumer is a subscription to a queue or to direct replies. Inside this package
// it also stands for consecutive gets from one queue.
type Consumer struct {
	channel       *Channel
	wire          ConsumerWire  // nil for gets
	queue         *vhost.Queue  // nil for direct replies
	deliveries    *stats.Shared // of its protocol and its queue's type; nil for direct replies
	replyAddress  string
	tag           string
	arguments     amqp.Table
	noAck         bool
	exclusive     bool
	fromGet       bool
	pooled        bool // it has no prefetch, and borrows from the node's holdPool
	dismissed     bool // an operator cancelled it
	askedPrefetch int
	ownTimeout    int64     // milliseconds, or negative if it has none
	takenFrom     *Consumer // set in the holder of deliveries that were taken back from that one

	// Session.mu guards these. Only the reader sets subscription.
	subscription queue.Subscription
	credit       queue.Credit // its Prefetch is 0 while it is paused
	loan         holdLoan
	lacksCredit  bool // it refused a delivery for want of its own credit, or of a loan
	cancelled    bool

	lastAckAt, lastSettledAt int64 // Unix milliseconds
}

func (c *Consumer) consumer() *Consumer { return c } //nolint:unused // a ConsumerWire of another package has it by embedding

// Consume is what a client asks of a new consumer.
type Consume struct {
	// Queue may be vhost.ReplyQueue, for direct replies.
	Queue string
	// Tag names it in its channel. The broker chooses one if it is empty.
	Tag              string
	NoAck, Exclusive bool
	Arguments        amqp.Table
	// ByGrants has it take only what Grant allows, and at first nothing. The channel's prefetch holds too.
	ByGrants bool
}

// Consume starts the zero Consumer in wire. Deliveries may come before it returns.
func (ch *Channel) Consume(asked Consume, wire ConsumerWire) error {
	if ch.consumers[asked.Tag] != nil {
		return amqp.Errorf(amqp.NotAllowed, "attempt to reuse consumer tag '%s'", asked.Tag)
	}
	if limit := ch.session.hub.Limits.ConsumersPerChannel; len(ch.consumers) >= limit {
		return amqp.Errorf(amqp.NotAllowed, "reached maximum (%d) of consumers per channel", limit)
	}
	c := wire.consumer()
	*c = Consumer{
		channel: ch, wire: wire, tag: asked.Tag, noAck: asked.NoAck, exclusive: asked.Exclusive, arguments: asked.Arguments,
		askedPrefetch: ch.prefetch,
	}
	c.credit = queue.Credit{Prefetch: c.fullPrefetch(), ByGrants: asked.ByGrants}
	if c.tag == "" {
		c.tag = randomName("amq.ctag-")
	}
	if asked.Queue == vhost.ReplyQueue {
		return c.consumeReplies()
	}
	return c.consumeQueue(asked)
}

func randomName(prefix string) string {
	var random [16]byte
	_, _ = rand.Read(random[:]) // it never fails
	return prefix + base64.RawURLEncoding.EncodeToString(random[:])
}

func (c *Consumer) consumeQueue(asked Consume) (err error) {
	c.queue, err = c.channel.session.ReadableQueue(asked.Queue)
	if err != nil {
		return err
	}
	c.deliveries = c.channel.session.traffic.deliveries[c.queue.Type()]
	terms := backend.Consume{
		Tag: asked.Tag, NoAck: asked.NoAck, Exclusive: asked.Exclusive, Arguments: asked.Arguments,
		Prefetch: c.askedPrefetch, SharedPrefetch: c.channel.sharedPrefetch, ByGrants: asked.ByGrants,
	}
	c.ownTimeout = terms.Timeout()
	c.pooled = c.askedPrefetch == 0 && !c.queue.Messages().BoundsHolds()
	if err := c.queue.Subscribe(c.wire, terms); err != nil {
		return err
	}
	c.announce("consumer.created")
	return nil
}

func (c *Consumer) consumeReplies() error {
	ch := c.channel
	if !c.noAck {
		return amqp.Errorf(amqp.PreconditionFailed, "reply consumer cannot acknowledge: consume with no-ack")
	}
	if ch.replyConsumer != nil {
		return amqp.Errorf(amqp.PreconditionFailed, "reply consumer already set: a channel has at most one")
	}
	v := ch.session.vhost
	ch.replyConsumer = c
	c.replyAddress = randomName(v.ReplyPrefix())
	c.Subscribed(nil)
	v.AddReplier(c.replyAddress, c.wire)
	return nil
}

// Tag returns the consumer's name in its channel. Any goroutine may call it.
func (c *Consumer) Tag() string { return c.tag }

// manyConsumers is about where one socket read's publishes, dealt out, stop making writes of a good size.
const manyConsumers = 32

// IsOneOfMany reports whether its queue has so many consumers on this node that each
// gets its messages a few at a time. Any goroutine may call it.
func (c *Consumer) IsOneOfMany() bool {
	return c.queue != nil && c.queue.ConsumersHere() >= manyConsumers
}

// Subscribed implements queue.Receiver.
func (c *Consumer) Subscribed(subscription queue.Subscription) {
	ch := c.channel
	s := ch.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if ch.consumers == nil {
		ch.consumers = map[string]*Consumer{}
	}
	ch.consumers[c.tag] = c
	s.hub.consumers.Add(1)
	c.subscription = subscription
	c.wire.SendStarted()
}

// Cancelled implements queue.Receiver.
func (c *Consumer) Cancelled() {
	c.channel.session.Post(func() error {
		if c.isCurrent() {
			c.cancelUnasked()
		}
		return nil
	})
}

func (c *Consumer) isCurrent() bool { return c.channel.consumers[c.tag] == c }

// Cancel ends the deliveries to a consumer, if there is one with that tag. What it holds can still be settled.
func (ch *Channel) Cancel(tag string) {
	if c := ch.consumers[tag]; c != nil {
		c.cancel()
	}
}

func (c *Consumer) cancelUnasked() {
	c.cancel()
	s := c.channel.session
	if !s.client.HearsCancels {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.wire.SendCancelled()
}

func (c *Consumer) cancel() {
	c.unsubscribe()
	ch := c.channel
	s := ch.session
	isThis := func(other *Consumer) bool { return other == c }

	s.mu.Lock()
	delete(ch.consumers, c.tag)
	c.cancelled = true
	s.hub.holds.forget(c)
	s.hub.consumers.Add(-1)
	s.awaitRoom = slices.DeleteFunc(s.awaitRoom, isThis)
	ch.awaitShared = slices.DeleteFunc(ch.awaitShared, isThis)
	s.mu.Unlock()
	c.announce("consumer.deleted")
}

func (c *Consumer) unsubscribe() {
	s := c.channel.session
	switch {
	case c.queue == nil:
		c.channel.replyConsumer = nil
		s.vhost.RemoveReplier(c.replyAddress)
	case c.dismissed:
		c.queue.Dismiss(c.subscription)
	case s.hub.isStopping():
		c.subscription.Cancel() // an auto-delete queue waits for its consumers to come back: in a cluster, for a few seconds
	default:
		c.queue.Unsubscribe(c.subscription)
	}
}

// Accept takes a delivery that MayTake has allowed, and returns its tag. It fills m
// with the message as the client is to see it, and may build its properties in
// scratch. It needs the session's lock held, also while m is formatted, so that
// tags reach the client in order.
func (c *Consumer) Accept(d *queue.Delivery, m *record.Content, scratch *[]byte) (tag uint64) {
	ch := c.channel
	*scratch = message.OpenDelivery(d, m, *scratch)
	c.countDelivery(d.Redelivered)
	if ch.session.vhost.Tracing() {
		c.traceLater(d)
	}
	c.credit.Use(1)
	ch.lastTag++
	if !c.noAck {
		ch.unacked.add(unacked{tag: ch.lastTag, handle: d.Handle, consumer: c, since: d.At})
		c.addHeld(1)
		ch.watchTimeout(c, d.At)
	}
	return ch.lastTag
}
