package main

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/leveret/leveret/amqp"
)

// expiry times messages with random TTLs into a dead-letter queue.
//
// The broker's clock for a message starts between its publish and its confirm.
// Counting from the publish overstates lateness, as does any delay of our own,
// so a pass is sound. The figures after it tell whether a miss is.
type expiry struct{ size int }

func (e expiry) run(t *trial) {
	n := t.scaled(1_000_000)
	dead := t.newQueue(nil)
	source := t.newQueue(amqp.Table{{Name: "x-dead-letter-exchange", Value: ""}, {Name: "x-dead-letter-routing-key", Value: dead}})
	messages := make([]struct{ ttl, published, confirmed, came time.Duration }, n)
	start := time.Now()

	c := t.newConsumer(0)
	c.anyOrder = true
	c.subscribe(dead, true)
	c.ready(dead)
	waitConsumer := t.spawn(1, func(int) {
		for range n {
			l, _ := c.next()
			if l.seq >= uint64(n) || messages[l.seq].came != 0 {
				t.failf("message %d came twice, or was never sent", l.seq)
			}
			messages[l.seq].came = c.readAt.Sub(start)
		}
	})

	p := t.newPublisher(1000)
	p.onConfirm = func(seq uint64) { messages[seq].confirmed = p.readAt.Sub(start) }
	properties := persistent
	properties.Present |= amqp.HasExpiration
	took := timed(func() {
		for i := range messages {
			ttl := 1000 + rand.Int64N(int64(t.scaled(59_000))+1)
			properties.Expiration = strconv.AppendInt(properties.Expiration[:0], ttl, 10)
			messages[i].ttl = time.Duration(ttl) * time.Millisecond
			messages[i].published = time.Since(start)
			p.publish(newRoute("", source, properties, e.size), 0)
		}
		p.finish()
	})
	waitConsumer()
	t.wantSame(p.sent, c.received)
	c.awaitReady(source, 0)

	var early, onTime float64
	most := make([]time.Duration, n)
	least := make([]time.Duration, n)
	for i := range messages {
		m := &messages[i]
		most[i] = m.came - m.published - m.ttl
		least[i] = m.came - m.confirmed - m.ttl
		if most[i] < -time.Millisecond { // a broker's clock counts whole milliseconds
			early++
		}
		if most[i] <= time.Second {
			onTime++
		}
	}
	t.note("dead-lettered, each once", float64(c.received.count), "messages")
	t.want("early", early, "messages", atMost, 0)
	t.want("within a second", 100*onTime/float64(n), "%", atLeast, 99)
	t.want("peak memory", t.node.takePeakMB(), "MB", under, 100)
	t.note("p99 lateness, from the publish", millis(percentile(most, 99)), "ms")
	t.note("p99 lateness, from the confirm", millis(percentile(least, 99)), "ms")
	t.note("worst lateness, from the publish", millis(percentile(most, 100)), "ms")
	t.note("worst delay by our consumer", millis(c.worstLag), "ms")
	t.note("publish rate", float64(n)/took.Seconds(), "/s")
}
