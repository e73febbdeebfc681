package amqp091

import (
	"crypto/rand"
	"encoding/base64"
	"math"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
)

func (ch *channel) handleTopology(m amqp.Method) (err error) {
	v, owner, who := ch.conn.vhost, ch.conn.owner, ch.conn.rights().grant
	do := func(c vhost.Command) error {
		_, err := v.DoAs(who, c)
		return err
	}
	switch m := m.(type) {
	case *amqp.ExchangeDeclare:
		if m.Passive {
			err = v.CheckExchange(m.Exchange)
		} else {
			err = do(vhost.DeclareExchange{
				Name: m.Exchange, Type: m.Type, Durable: m.Durable, AutoDelete: m.AutoDelete, Internal: m.Internal, Arguments: m.Arguments,
			})
		}
		ch.conn.noteDeclaration(vhost.End{Name: m.Exchange, IsExchange: true}, m.Passive, err)
		return ch.answer(err, m.NoWait, &amqp.ExchangeDeclareOk{})
	case *amqp.ExchangeDelete:
		return ch.answer(do(vhost.DeleteExchange{Name: m.Exchange, IfUnused: m.IfUnused}), m.NoWait, &amqp.ExchangeDeleteOk{})
	case *amqp.ExchangeBind:
		b := vhost.Binding{Source: m.Source, Destination: m.Destination, ToExchange: true, Key: m.RoutingKey, Arguments: m.Arguments}
		return ch.answer(do(vhost.Bind{Binding: b}), m.NoWait, &amqp.ExchangeBindOk{})
	case *amqp.ExchangeUnbind:
		b := vhost.Binding{Source: m.Source, Destination: m.Destination, ToExchange: true, Key: m.RoutingKey, Arguments: m.Arguments}
		return ch.answer(do(vhost.Unbind{Binding: b}), m.NoWait, &amqp.ExchangeUnbindOk{})

	case *amqp.QueueDeclare:
		return ch.declareQueue(m)
	case *amqp.QueueBind:
		b, err := ch.queueBinding(m.Queue, m.Exchange, m.RoutingKey, m.Arguments)
		if err != nil {
			return err
		}
		return ch.answer(do(vhost.Bind{Binding: b, Owner: owner}), m.NoWait, &amqp.QueueBindOk{})
	case *amqp.QueueUnbind:
		b, err := ch.queueBinding(m.Queue, m.Exchange, m.RoutingKey, m.Arguments)
		if err != nil {
			return err
		}
		return ch.answer(do(vhost.Unbind{Binding: b, Owner: owner}), false, &amqp.QueueUnbindOk{})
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
		result, err := v.DoAs(who, vhost.DeleteQueue{Name: name, IfUnused: m.IfUnused, IfEmpty: m.IfEmpty, Owner: owner})
		return ch.answer(err, m.NoWait, &amqp.QueueDeleteOk{MessageCount: wireCount(result.Messages)})
	}
	return amqp.Errorf(amqp.CommandInvalid, "unimplemented method: %s is not for a client to send now", m.ID())
}

func (ch *channel) declareQueue(m *amqp.QueueDeclare) (err error) {
	c := ch.conn
	if strings.HasPrefix(m.Queue, vhost.ReplyQueue) {
		ch.lastQueue = m.Queue
		return ch.answer(c.vhost.CheckReplier(m.Queue), m.NoWait, &amqp.QueueDeclareOk{Queue: m.Queue, ConsumerCount: 1})
	}
	var result vhost.Result
	if m.Passive {
		result.Queue, err = c.vhost.Queue(m.Queue, c.owner)
	} else {
		c.ownsQueues = c.ownsQueues || m.Exclusive
		result, err = c.vhost.DoAs(c.rights().grant, vhost.DeclareQueue{
			Name: m.Queue, GeneratedName: randomName("amq.gen-"), Owner: c.owner,
			Durable: m.Durable, Exclusive: m.Exclusive, AutoDelete: m.AutoDelete, Arguments: m.Arguments,
		})
	}
	if c.noteDeclaration(vhost.End{Name: m.Queue}, m.Passive, err); err != nil {
		return err
	}
	ch.lastQueue = result.Queue.Name()
	status := result.Queue.Declared()
	wasFound := result.Existed || m.Passive
	if wasFound && result.Queue.Deleted() {
		return ch.declareQueue(m) // it was on its way out
	}
	return ch.answer(nil, m.NoWait, &amqp.QueueDeclareOk{
		Queue: ch.lastQueue, MessageCount: wireCount(status.Ready), ConsumerCount: uint32(status.Consumers),
	})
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
	return ch.conn.vhost.ReadableQueue(ch.conn.rights().grant, name, ch.conn.owner)
}

func (ch *channel) queueBinding(queue, exchange, key string, arguments amqp.Table) (vhost.Binding, error) {
	name, err := ch.queueName(queue)
	if queue == "" && key == "" {
		key = name
	}
	return vhost.Binding{Source: exchange, Destination: name, Key: key, Arguments: arguments}, err
}

func wireCount(n int64) uint32 { return uint32(min(n, math.MaxUint32)) }

func randomName(prefix string) string {
	var random [16]byte
	_, _ = rand.Read(random[:]) // it never fails
	return prefix + base64.RawURLEncoding.EncodeToString(random[:])
}
