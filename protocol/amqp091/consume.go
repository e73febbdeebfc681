package amqp091

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
)

// consumer implements session.ConsumerWire.
type consumer struct {
	session.Consumer
	channel *channel
	noWait  bool
}

func (ch *channel) qos(m *amqp.BasicQos) error {
	switch {
	case m.PrefetchSize != 0:
		return amqp.Errorf(amqp.NotImplemented, "prefetch_size!=0 (%d): only a count can be limited", m.PrefetchSize)
	case m.Global:
		ch.SetSharedPrefetch(int(m.PrefetchCount))
	default:
		ch.SetPrefetch(int(m.PrefetchCount))
	}
	return nil
}

func (ch *channel) consume(m *amqp.BasicConsume) error {
	name, err := ch.queueName(m.Queue)
	if err != nil {
		return err
	}
	asked := session.Consume{Queue: name, Tag: m.ConsumerTag, NoAck: m.NoAck, Exclusive: m.Exclusive, Arguments: m.Arguments}
	return ch.Consume(asked, &consumer{channel: ch, noWait: m.NoWait})
}

func (sub *consumer) SendStarted() {
	if !sub.noWait {
		sub.channel.appendMethod(&amqp.BasicConsumeOk{ConsumerTag: sub.Tag()})
	}
}

func (sub *consumer) SendCancelled() {
	sub.channel.appendMethod(&amqp.BasicCancel{ConsumerTag: sub.Tag(), NoWait: true})
}

func (sub *consumer) Reply(m record.Message) { sub.Receive(&queue.Delivery{Message: m}) }

func (sub *consumer) Receive(d *queue.Delivery) bool {
	c := sub.channel.conn
	c.Session.Lock()
	defer c.Session.Unlock()
	if !sub.MayTake(c.HasRoom()) {
		return false
	}
	var m record.Content
	box := c.OutboxFor(&sub.Consumer)
	tag := sub.Accept(d, &m, &box.Scratch)
	box.Frames = amqp.AppendDeliver(box.Frames, sub.channel.ID(), sub.Tag(), tag, d.Redelivered, m.Exchange, m.RoutingKey)
	sub.channel.appendContent(box, &m)
	return true
}

func (ch *channel) get(m *amqp.BasicGet) error {
	q, err := ch.readableQueue(m.Queue)
	if err != nil {
		return err
	}
	found, err := ch.Get(q, m.NoAck, ch.sendGot)
	if found {
		return nil
	}
	return ch.answer(err, false, &amqp.BasicGetEmpty{})
}

// sendGot needs the session's lock held.
func (ch *channel) sendGot(got session.Got) {
	ch.appendMethod(&amqp.BasicGetOk{
		DeliveryTag: got.Tag, Redelivered: got.Redelivered, MessageCount: wireCount(got.Left),
		Exchange: string(got.Exchange), RoutingKey: string(got.RoutingKey),
	})
	ch.appendContent(ch.conn.Outbox(), &got.Content)
}

func (ch *channel) acknowledge(payload []byte) error {
	tag, multiple, err := amqp.ParseAck(payload)
	if err != nil {
		return err
	}
	return ch.Settle(tag, multiple, queue.Ack)
}

// nack only gives a message back, as in RabbitMQ.
func (ch *channel) nack(m *amqp.BasicNack) error {
	if m.Requeue {
		return ch.Settle(m.DeliveryTag, m.Multiple, queue.Requeue)
	}
	return ch.Settle(m.DeliveryTag, m.Multiple, queue.Discard)
}

// reject says that the message failed, as in RabbitMQ.
func (ch *channel) reject(m *amqp.BasicReject) error {
	if m.Requeue {
		return ch.Settle(m.DeliveryTag, false, queue.Fail)
	}
	return ch.Settle(m.DeliveryTag, false, queue.Discard)
}

func (ch *channel) recover(requeue, noWait bool) error {
	if !requeue {
		return amqp.Errorf(amqp.NotImplemented, "requeue=false: a message can only go back to its queue")
	}
	ch.RequeueAll(func() {
		if !noWait {
			ch.appendMethod(&amqp.BasicRecoverOk{})
		}
	})
	return nil
}
