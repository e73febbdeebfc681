package amqp091

import (
	"math"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
)

func (ch *channel) handleTopology(m amqp.Method) error {
	s := ch.conn.Session
	switch m := m.(type) {
	case *amqp.ExchangeDeclare:
		d := vhost.DeclareExchange{
			Name: m.Exchange, Type: m.Type, Durable: m.Durable, AutoDelete: m.AutoDelete, Internal: m.Internal, Arguments: m.Arguments,
		}
		return ch.answer(s.DeclareExchange(d, m.Passive), m.NoWait, &amqp.ExchangeDeclareOk{})
	case *amqp.ExchangeDelete:
		return ch.answer(s.DeleteExchange(m.Exchange, m.IfUnused), m.NoWait, &amqp.ExchangeDeleteOk{})
	case *amqp.ExchangeBind:
		b := vhost.Binding{Source: m.Source, Destination: m.Destination, ToExchange: true, Key: m.RoutingKey, Arguments: m.Arguments}
		return ch.answer(s.Bind(b), m.NoWait, &amqp.ExchangeBindOk{})
	case *amqp.ExchangeUnbind:
		b := vhost.Binding{Source: m.Source, Destination: m.Destination, ToExchange: true, Key: m.RoutingKey, Arguments: m.Arguments}
		return ch.answer(s.Unbind(b), m.NoWait, &amqp.ExchangeUnbindOk{})

	case *amqp.QueueBind:
		b, err := ch.queueBinding(m.Queue, m.Exchange, m.RoutingKey, m.Arguments)
		if err != nil {
			return err
		}
		return ch.answer(s.Bind(b), m.NoWait, &amqp.QueueBindOk{})
	case *amqp.QueueUnbind:
		b, err := ch.queueBinding(m.Queue, m.Exchange, m.RoutingKey, m.Arguments)
		if err != nil {
			return err
		}
		return ch.answer(s.Unbind(b), false, &amqp.QueueUnbindOk{})
	case *amqp.QueuePurge:
		q, err := ch.readableQueue(m.Queue)
		if err != nil {
			return err
		}
		count, err := q.Purge()
		return ch.answer(err, m.NoWait, &amqp.QueuePurgeOk{MessageCount: wireCount(count)})
	case *amqp.QueueDelete:
		name, err := ch.queueName(m.Queue)
		if err != nil {
			return err
		}
		count, err := s.DeleteQueue(name, m.IfUnused, m.IfEmpty)
		return ch.answer(err, m.NoWait, &amqp.QueueDeleteOk{MessageCount: wireCount(count)})
	}
	return amqp.Errorf(amqp.CommandInvalid, "unimplemented method: %s is not for a client to send now", m.ID())
}

func (ch *channel) declareQueue(m *amqp.QueueDeclare) error {
	d := vhost.DeclareQueue{Name: m.Queue, Durable: m.Durable, Exclusive: m.Exclusive, AutoDelete: m.AutoDelete, Arguments: m.Arguments}
	q, err := ch.conn.Session.DeclareQueue(d, m.Passive)
	if err != nil {
		return err
	}
	ch.lastQueue = q.Name
	return ch.answer(nil, m.NoWait, &amqp.QueueDeclareOk{Queue: q.Name, MessageCount: wireCount(q.Ready), ConsumerCount: uint32(q.Consumers)})
}

// queueName lets the empty name stand for the channel's last declared queue.
func (ch *channel) queueName(name string) (string, error) {
	if name != "" {
		return name, nil
	}
	if ch.lastQueue == "" {
		return "", amqp.Errorf(amqp.NotFound, "no previously declared queue")
	}
	return ch.lastQueue, nil
}

func (ch *channel) readableQueue(name string) (*vhost.Queue, error) {
	name, err := ch.queueName(name)
	if err != nil {
		return nil, err
	}
	return ch.conn.Session.ReadableQueue(name)
}

// queueBinding takes the queue's name for the key too, if the client gave neither.
func (ch *channel) queueBinding(queue, exchange, key string, arguments amqp.Table) (vhost.Binding, error) {
	name, err := ch.queueName(queue)
	if queue == "" && key == "" {
		key = name
	}
	return vhost.Binding{Source: exchange, Destination: name, Key: key, Arguments: arguments}, err
}

func wireCount(n int64) uint32 { return uint32(min(n, math.MaxUint32)) }
