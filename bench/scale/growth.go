package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
)

// growthLimit is how much more an operation may cost among ten times as many
// things. A scan gives up to 10, while caches and noise alone give more than 1.
const growthLimit = 2

// A cost is the wall-clock time of one operation.
type cost struct {
	operation string
	micros    float64
	// These are of the broker's process, and 0 if they were not measured.
	cpuMicros, perWrite float64
}

func costOf(operation string, n int, all func()) cost {
	return cost{operation: operation, micros: micros(timed(all)) / float64(n)}
}

func (t *trial) messageCost(f flow) cost {
	if t.node == nil {
		return cost{operation: "message", micros: 1e6 / t.rate(f)}
	}
	var cores, writesPerSecond float64
	f.meanwhile = func() {
		before := t.node.writeCalls()
		took := timed(func() { cores = t.node.cpuPercent(func() { t.sleep(t.measure) }) / 100 })
		writesPerSecond = float64(t.node.writeCalls()-before) / took.Seconds()
	}
	rate := t.rate(f)
	return cost{operation: "message", micros: 1e6 / rate, cpuMicros: cores * 1e6 / rate, perWrite: rate / writesPerSecond}
}

func (t *trial) noteCost(c cost, among int) {
	t.note(fmt.Sprintf("%s, among %d", c.operation, among), c.micros, "µs")
	if c.perWrite > 0 {
		t.note(fmt.Sprintf("broker's CPU for it, among %d", among), c.cpuMicros, "µs")
		t.note(fmt.Sprintf("messages in a write, among %d", among), c.perWrite, "")
	}
}

func growth(base int, costs func(t *trial, n int) []cost) func(*trial) {
	return func(t *trial) {
		n := t.scaled(base)
		few, many := costs(t, n), costs(t, 10*n)
		for i, c := range few {
			t.noteCost(c, n)
			t.noteCost(many[i], 10*n)
			t.want(c.operation+", growth", many[i].micros/c.micros, "times", atMost, growthLimit)
		}
	}
}

func queueCosts(t *trial, n int) []cost {
	c, queues := t.dial(), t.queueNames(n)
	return []cost{
		costOf("declare", n, func() { c.declareQueues(queues, nil) }),
		t.messageCost(t.flowOver(queues)),
		costOf("delete", n, func() { c.deleteQueues(queues) }),
	}
}

func bindingCosts(t *trial, n int) []cost {
	c := t.dial()
	exchange := t.newExchange("topic")
	queue := t.newQueues(1, nil)
	patterns, keys := make([]string, n), make([]string, n)
	for i := range n {
		patterns[i] = fmt.Sprintf([]string{"order.%d.*", "*.%d.paid", "order.%d.#"}[i%3], i)
		keys[i] = fmt.Sprintf("order.%d.paid", i)
	}
	return []cost{
		costOf("bind", n, func() {
			callEach[*amqp.QueueBindOk](c, n, func(i int) amqp.Method {
				return &amqp.QueueBind{Queue: queue[0], Exchange: exchange, RoutingKey: patterns[i]}
			})
		}),
		t.messageCost(flow{routes: routesTo(exchange, keys, transient, flowBytes), consumers: t.consumersOf(queue, 1, 1000)}),
		costOf("unbind", n, func() {
			callEach[*amqp.QueueUnbindOk](c, n, func(i int) amqp.Method {
				return &amqp.QueueUnbind{Queue: queue[0], Exchange: exchange, RoutingKey: patterns[i]}
			})
		}),
	}
}

func consumerCosts(t *trial, n int) []cost {
	const connections, prefetch = 10, 100
	queue := t.newQueues(1, nil)
	subscriptions := slices.Repeat(queue, n)
	c := t.dial()
	return []cost{
		costOf("consume", n, func() {
			callEach[*amqp.BasicConsumeOk](c, n, func(i int) amqp.Method {
				return &amqp.BasicConsume{Queue: queue[0], ConsumerTag: consumerTag(i)}
			})
		}),
		costOf("cancel", n, func() {
			callEach[*amqp.BasicCancelOk](c, n, func(i int) amqp.Method { return &amqp.BasicCancel{ConsumerTag: consumerTag(i)} })
		}),
		t.messageCost(flow{routes: routesTo("", queue, transient, flowBytes), consumers: t.consumersOf(subscriptions, connections, prefetch)}),
	}
}

func connectionCosts(t *trial, n int) []cost {
	queue := t.newQueues(1, nil)
	var consumers []*consumer
	connect := costOf("connect and consume", n, func() { consumers = t.consumersOf(slices.Repeat(queue, n), n, 100) })
	return []cost{connect, t.messageCost(flow{routes: routesTo("", queue, transient, flowBytes), consumers: consumers})}
}

// unackedCosts settles in random order, which defeats a search from either end.
func unackedCosts(t *trial, n int) []cost {
	queue := t.newQueue(nil)
	p := t.newPublisher(fillWindow)
	p.fill(n, newRoute("", queue, transient, flowBytes))
	tags := make([]uint64, n)
	var c *consumer
	take := func() {
		c.subscribe(queue, false)
		for i := range tags {
			_, tags[i] = c.next()
		}
		call[*amqp.BasicCancelOk](c.conn, &amqp.BasicCancel{ConsumerTag: consumerTag(0)})
	}
	shuffle := func() {
		t.wantSame(p.sent, c.received)
		rand.Shuffle(n, func(i, j int) { tags[i], tags[j] = tags[j], tags[i] })
	}

	c = t.newConsumer(0)
	deliver := costOf("deliver", n, take)
	shuffle()
	requeue := c.settleCost("requeue", tags, func(tag uint64) {
		c.send(&amqp.BasicReject{DeliveryTag: tag, Requeue: true})
	}, func(settled int) { c.awaitReady(queue, settled) })
	c.close()

	c = t.newConsumer(0)
	c.anyOrder = true // brokers differ in where they put a requeued message
	c.awaitReady(queue, n)
	take()
	shuffle()
	acknowledge := c.settleCost("acknowledge", tags, c.acknowledge, func(int) { c.awaitReady(queue, 0) })
	c.send(&amqp.BasicAck{Multiple: true})
	c.awaitReady(queue, 0)
	return []cost{deliver, requeue, acknowledge}
}

// settleCost works in doubling steps and stops when its time is up, as a
// broker that scans for each tag would need hours for them all.
func (c *consumer) settleCost(operation string, tags []uint64, settle func(tag uint64), await func(settled int)) cost {
	start, settled := time.Now(), 0
	for settled == 0 || settled < len(tags) && time.Since(start) < c.t.measure {
		step := tags[settled:min(2*settled+32, len(tags))]
		for _, tag := range step {
			settle(tag)
		}
		settled += len(step)
		await(settled)
	}
	return cost{operation: operation, micros: micros(time.Since(start)) / float64(settled)}
}
