package vhost

import (
	"cmp"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

// Consume is what a consumer asks for.
type Consume struct {
	Tag              string // empty if the broker chose it
	NoAck, Exclusive bool
	// Its own prefetch count and its channel's shared one, or 0.
	Prefetch, SharedPrefetch int
	// ByGrants is queue.Credit.ByGrants. It starts with nothing granted.
	ByGrants  bool `cbor:",omitempty"`
	Arguments amqp.Table
	// Resume is stream.Options.Resume.
	Resume record.Seq
}

const consumerTimeoutArgument = "x-consumer-timeout"

// Timeout returns the consumer's own in milliseconds, which is negative if it has none.
func (c Consume) Timeout() int64 {
	value, _ := c.Arguments.Get(consumerTimeoutArgument)
	if millis, ok := amqp.Integer(value); ok {
		return millis
	}
	return -1
}

// ConsumerTimeout returns the milliseconds for which a delivery may stay
// unacknowledged, if the queue has a say in it.
func (q *Queue) ConsumerTimeout() (millis int64, set bool) {
	millis = q.consumerTimeout.Load()
	return millis, millis >= 0
}

// Subscribe adds a consumer.
func (q *Queue) Subscribe(r queue.Receiver, c Consume) error {
	return q.explain(q.messages.Subscribe(r, c))
}

// Unsubscribe removes a consumer, and with the last one an auto-delete queue.
func (q *Queue) Unsubscribe(c queue.Subscription) {
	if c.Cancel() && q.stored.autoDelete {
		q.retire(queue.IfUnused)
	}
}

// Dismiss removes a consumer that did not ask to go, so an auto-delete queue stays.
func (q *Queue) Dismiss(c queue.Subscription) {
	if q.standIn != nil {
		q.standIn.Dismiss(c)
	} else {
		c.Cancel()
	}
}

// Get is queue.Queue.Get.
func (q *Queue) Get(noAck bool) (d queue.Delivery, left int64, err error) {
	if q.kind == setting.Stream {
		return d, 0, q.notForStreams("basic.get")
	}
	d, left, err = q.messages.Get(noAck)
	return d, left, q.explain(err)
}

// Settle is queue.Queue.Settle.
func (q *Queue) Settle(handles []queue.Handle, outcome queue.Outcome) {
	q.messages.Settle(handles, outcome)
}

// Subscribe adds a consumer.
func (l *Local) Subscribe(r queue.Receiver, c Consume) error {
	q := l.queue
	priority, err := setting.IsInteger.Take(q.String(), c.Arguments, "x-priority")
	if _, timeoutErr := setting.IsMillis.Take(q.String(), c.Arguments, consumerTimeoutArgument); err != nil || timeoutErr != nil {
		return cmp.Or(err, timeoutErr)
	}
	if l.stream != nil {
		return l.read(r, c)
	}
	if _, given := c.Arguments.Get(message.StreamOffset); given {
		// A link learns the queue's type from these words, which are RabbitMQ's.
		return setting.OnlyForStreams(q.String()+" of queue type rabbit_"+string(q.kind)+"_queue", message.StreamOffset)
	}
	options := queue.ConsumerOptions{NoAck: c.NoAck, Exclusive: c.Exclusive, Prefetch: c.Prefetch, Relayed: l.led != nil}
	options.Priority, _ = amqp.Integer(priority)
	return q.explain(l.fifo.Subscribe(r, options))
}

// Get holds the message in a cluster, even with noAck.
func (l *Local) Get(noAck bool) (d queue.Delivery, left int64, err error) {
	if l.led != nil {
		return l.fifo.GetRelayed(noAck)
	}
	return l.fifo.Get(noAck)
}
