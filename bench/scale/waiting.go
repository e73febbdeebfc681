package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/leveret/leveret/amqp"
)

func withHeader(name string, value any) amqp.Properties {
	p := persistent
	p.Present |= amqp.HasHeaders
	p.Headers = amqp.AppendField(nil, name, value)
	return p
}

func (t *trial) restartAfterKill() {
	t.note("on disk", t.node.diskMB(), "MB")
	t.node.kill()
	t.want("start-up after kill -9", millis(timed(t.node.start)), "ms", under, 1000)
}

// manyDelays times short delays among very many long ones, in no order.
func manyDelays(t *trial) {
	exchange := t.newExchange("x-delayed-message", amqp.Field{Name: "x-delayed-type", Value: "direct"})
	queue := t.newQueue(nil)
	p, n := t.newPublisher(fillWindow), t.scaled(10_000_000)
	p.bindByName(exchange, []string{queue})
	const hour, year = 3_600_000, 365 * 24 * 3_600_000
	r := newRoute(exchange, queue, withHeader("x-delay", int64(0)), 100)
	delay := r.head[len(r.head)-10:] // before the delivery mode and the frame's end
	took := timed(func() {
		for range n {
			binary.BigEndian.PutUint64(delay, hour+rand.Uint64N(year))
			p.publish(r, 0)
		}
		p.finish()
	})
	p.close()
	t.note("fill rate", float64(n)/took.Seconds(), "/s")
	t.want("peak memory while filling", t.node.takePeakMB(), "MB", atMost, 100)
	t.restartAfterKill()
	timeDelays(t, exchange, queue)
	t.want("peak memory after it", t.node.takePeakMB(), "MB", atMost, 100)
}

// timeDelays counts from the publish, which overstates lateness.
func timeDelays(t *trial, exchange, queue string) {
	const rate, seconds = 10_000, 20
	due := make([]time.Duration, rate*seconds)
	late := make([]time.Duration, rate*seconds)
	c := t.newConsumer(0)
	c.anyOrder = true
	c.subscribe(queue, true)
	c.awaitReady(queue, 0)
	start := time.Now()
	waitConsumer := t.spawn(1, func(int) {
		for range late {
			l, _ := c.next()
			if l.seq >= uint64(len(late)) {
				t.failf("message %d came an hour early", l.seq)
			}
			late[l.seq] = c.readAt.Sub(start)
		}
	})
	p := t.newPublisher(fillWindow)
	for i := range due {
		if i%10 == 0 {
			p.flush()
			time.Sleep(time.Duration(i)*time.Second/rate - time.Since(start))
		}
		delay := 1 + rand.Int64N(5000)
		due[i] = time.Since(start) + time.Duration(delay)*time.Millisecond
		p.publish(newRoute(exchange, queue, withHeader("x-delay", delay), 1000), 0)
	}
	p.finish()
	waitConsumer()
	t.wantSame(p.sent, c.received)
	var early, onTime float64
	for i := range late {
		late[i] -= due[i]
		if late[i] < 0 {
			early++
		} else if late[i] < 50*time.Millisecond {
			onTime++
		}
	}
	t.want("early", early, "messages", atMost, 0)
	t.want("under 50 ms late at 10,000/s", 100*onTime/float64(len(late)), "%", atLeast, 99)
	t.note("p99 lateness", millis(percentile(late, 99)), "ms")
}

// manyKeys remembers keys that have no order, as random UUIDs do.
func manyKeys(t *trial) {
	n := t.scaled(10_000_000)
	queue := t.newQueue(amqp.Table{{Name: "x-message-deduplication", Value: true}, {Name: "x-cache-size", Value: int64(n)}})
	r := newRoute("", queue, withHeader("x-deduplication-header", string(make([]byte, 32))), labelBytes)
	key := r.head[len(r.head)-34:][:0] // the header's 32 bytes, before the delivery mode and the frame's end
	send := func(count, step int) {
		p := t.newPublisher(fillWindow)
		defer p.close()
		for i := range count {
			_ = fmt.Appendf(key, "%016x%016x", mix(uint64(i*step)), mix(^uint64(i*step)))
			p.publish(r, 0)
		}
		p.finish()
	}
	t.note("fill rate", float64(n)/timed(func() { send(n, 1) }).Seconds(), "/s")
	t.want("peak memory while filling", t.node.takePeakMB(), "MB", atMost, 100)
	t.restartAfterKill()
	t.note("rate of repeats", float64(n/100)/timed(func() { send(n/100, 100) }).Seconds(), "/s")
	t.dial().awaitReady(queue, n)
	t.want("peak memory after it", t.node.takePeakMB(), "MB", atMost, 100)
}
