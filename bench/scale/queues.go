package main

import (
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
)

// declareBound uses several connections, whose declares can share a sync.
func (t *trial) declareBound(n int) (exchange string, queues []string) {
	const connections = 16
	exchange = t.newExchange("direct")
	queues = t.queueNames(n)
	t.spawn(connections, func(i int) {
		c, mine := t.dial(), share(queues, i, connections)
		defer c.close()
		c.declareQueues(mine, nil)
		c.bindByName(exchange, mine)
	})()
	return exchange, queues
}

func manyQueues(t *trial) {
	start := time.Now()
	exchange, queues := t.declareBound(t.scaled(100_000))
	routes := routesTo(exchange, queues, persistent, 1000)
	p := t.newPublisher(fillWindow)
	p.fill(len(queues), routes...)
	t.note("time to declare, bind and publish", time.Since(start).Seconds(), "s")
	t.wantIdle("")

	t.node.kill()
	took := timed(func() {
		t.node.start()
		t.dial().awaitReady(queues[len(queues)-1], 1)
	})
	t.want("start-up after kill -9", took.Seconds(), "s", under, 5)
	t.wantIdle(" after it")

	t.wantSame(p.sent, t.getOneEach(queues))
	p = t.newPublisher(fillWindow) // to show that the bindings have lasted too
	p.fill(len(queues), routes...)
	t.wantSame(p.sent, t.getOneEach(queues))
	t.note("peak memory using them all again", t.node.takePeakMB(), "MB")
}

func (t *trial) wantIdle(when string) {
	t.pause(5 * time.Second)
	t.want("idle CPU"+when, t.node.cpuPercent(func() { t.pause(15 * time.Second) }), "% of a core", under, 2)
	t.want("peak memory"+when, t.node.takePeakMB(), "MB", under, 400)
}

func (t *trial) getOneEach(queues []string) tally {
	c := t.newConsumer(0)
	defer c.close()
	for some := range slices.Chunk(queues, pipeline) {
		for _, queue := range some {
			c.send(&amqp.BasicGet{Queue: queue, NoAck: true})
		}
		for range some {
			c.next()
		}
	}
	return c.received
}

func manyBacklogs(t *trial) {
	const depth, connections, prefetch = 200, 10, 10
	exchange, queues := t.declareBound(t.scaled(10_000))
	n := depth * len(queues)
	p := t.newPublisher(fillWindow)
	took := timed(func() { p.fill(n, routesTo(exchange, queues, persistent, 1000)...) })
	t.note("fill rate", float64(n)/took.Seconds(), "/s")
	t.want("peak memory while filling", t.node.takePeakMB(), "MB", atMost, budgetMB)

	consumers := make([]*consumer, connections)
	took = timed(func() {
		t.spawn(connections, func(i int) {
			c := t.newConsumer(prefetch)
			mine := share(queues, i, connections)
			consumers[i] = c
			for _, queue := range mine {
				c.subscribe(queue, false)
			}
			c.drain(depth * len(mine))
			c.ready(queues[0]) // fails if one delivery too many is in the way
		})()
	})
	t.wantSame(p.sent, receivedBy(consumers))
	t.note("drain rate", float64(n)/took.Seconds(), "/s")
	t.want("peak memory while consuming", t.node.takePeakMB(), "MB", atMost, budgetMB)
}
