package main

import (
	"context"
	"fmt"
	"time"

	"github.com/leveret/leveret/amqp"
)

func (t *trial) newName() string {
	t.named++
	return fmt.Sprintf("%s-%d", t.prefix, t.named)
}

// tidy has undo run after the trial, however it ends, if the broker is not ours.
func (t *trial) tidy(undo func(*conn)) {
	if t.node != nil {
		return
	}
	t.cleanups = append(t.cleanups, func() error {
		_, err := runTrial(context.Background(), t.options, func(after *trial) {
			after.broker = t.broker
			undo(after.dial())
		})
		if err != nil {
			return fmt.Errorf("removing %s-*: %w", t.prefix, err)
		}
		return nil
	})
}

// queueNames returns names for queues that the caller declares.
func (t *trial) queueNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = t.newName()
	}
	t.tidy(func(c *conn) { c.deleteQueues(names) })
	return names
}

func (t *trial) newQueues(n int, arguments amqp.Table) []string {
	names, c := t.queueNames(n), t.dial()
	defer c.close()
	c.declareQueues(names, arguments)
	return names
}

func (t *trial) newQueue(arguments amqp.Table) string { return t.newQueues(1, arguments)[0] }

func (t *trial) newExchange(kind string, arguments ...amqp.Field) string {
	name, c := t.newName(), t.dial()
	defer c.close()
	t.tidy(func(c *conn) { call[*amqp.ExchangeDeleteOk](c, &amqp.ExchangeDelete{Exchange: name}) })
	call[*amqp.ExchangeDeclareOk](c, &amqp.ExchangeDeclare{Exchange: name, Type: kind, Durable: true, Arguments: arguments})
	return name
}

func (c *conn) declareQueues(names []string, arguments amqp.Table) {
	callEach[*amqp.QueueDeclareOk](c, len(names), func(i int) amqp.Method {
		return &amqp.QueueDeclare{Queue: names[i], Durable: true, Arguments: arguments}
	})
}

func (c *conn) deleteQueues(names []string) {
	callEach[*amqp.QueueDeleteOk](c, len(names), func(i int) amqp.Method { return &amqp.QueueDelete{Queue: names[i]} })
}

// bindByName binds each queue with its own name as the key.
func (c *conn) bindByName(exchange string, queues []string) {
	callEach[*amqp.QueueBindOk](c, len(queues), func(i int) amqp.Method {
		return &amqp.QueueBind{Queue: queues[i], Exchange: exchange, RoutingKey: queues[i]}
	})
}

func (c *conn) ready(queue string) int {
	return int(call[*amqp.QueueDeclareOk](c, &amqp.QueueDeclare{Queue: queue, Passive: true}).MessageCount)
}

// awaitReady waits, as a requeue need not be over when its cause is answered.
func (c *conn) awaitReady(queue string, want int) {
	var got int
	c.t.within(stallLimit, time.Millisecond, func() bool {
		got = c.ready(queue)
		return got >= want
	})
	if got != want {
		c.t.failf("the queue holds %d messages in place of %d", got, want)
	}
}
