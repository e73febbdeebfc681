package main

import (
	"time"

	"github.com/leveret/leveret/amqp"
)

const (
	fillWindow = 5000
	// atOnceMillis is what "returns at once" is taken to mean.
	atOnceMillis = 100
)

type ending int

const (
	drain ending = iota
	purge
	remove
)

// backlog fills one queue, and then empties it in one of three ways.
type backlog struct {
	transient bool
	kill      bool // restart the broker before a drain
	hold      bool // keep the first message unacknowledged
	end       ending
}

func (b backlog) run(t *trial) {
	queue := t.newQueue(nil)
	sent := b.fill(t, queue)
	left := int(sent.count)

	var held tally
	var holder *consumer
	if b.hold {
		holder = t.newConsumer(0)
		holder.send(&amqp.BasicGet{Queue: queue})
		holder.next()
		held = holder.received
		left--
	}
	if b.end == drain {
		received := b.drain(t, queue, left)
		received.merge(held)
		t.wantSame(sent, received)
	} else {
		b.drop(t, queue, left)
	}
	t.node.wantDiskUnder("on disk within a minute", 200)
	t.want("peak memory while emptying", t.node.takePeakMB(), "MB", atMost, 64)

	if b.hold && b.end != remove { // the space must not have come from the held message
		holder.close()
		c := t.newConsumer(0)
		c.awaitReady(queue, 1)
		c.send(&amqp.BasicGet{Queue: queue})
		c.next()
		t.wantSame(held, c.received)
	}
}

func (b backlog) fill(t *trial, queue string) tally {
	properties := persistent
	if b.transient {
		properties = transient
	}
	tenth := t.scaled(1_000_000)
	r := newRoute("", queue, properties, 1000)
	p := t.newPublisher(fillWindow)
	defer p.close()
	took := timed(func() { p.fill(tenth, r) })
	t.pause(2 * time.Second)
	small := t.node.takePeakMB()
	took += timed(func() { p.fill(9*tenth, r) })
	t.pause(2 * time.Second)
	full := max(small, t.node.takePeakMB())
	p.awaitReady(queue, 10*tenth)

	t.note("fill rate", float64(10*tenth)/took.Seconds(), "/s")
	t.note("peak memory with a tenth", small, "MB")
	t.want("peak memory with all", full, "MB", atMost, 64)
	t.want("memory's growth from a tenth", 100*(full/small-1), "%", atMost, 10)
	t.note("on disk when full", t.node.diskMB(), "MB")
	return p.sent
}

func (b backlog) drain(t *trial, queue string, n int) tally {
	if b.kill {
		t.note("broker's CPU time before the kill", t.node.cpuTime().Seconds(), "s")
		t.node.kill()
	}
	start := time.Now()
	if b.kill {
		t.node.start()
	}
	c := t.newConsumer(2000)
	defer c.close()
	c.subscribe(queue, false)
	c.drain(1)
	if b.kill {
		t.want("first delivery after kill -9", millis(time.Since(start)), "ms", atMost, 1000)
	}
	took := timed(func() { c.drain(n - 1) })
	c.awaitReady(queue, 0)
	t.note("drain rate", float64(n-1)/took.Seconds(), "/s")
	return c.received
}

func (b backlog) drop(t *trial, queue string, n int) {
	c := t.dial()
	var dropped uint32
	took := timed(func() {
		if b.end == purge {
			dropped = call[*amqp.QueuePurgeOk](c, &amqp.QueuePurge{Queue: queue}).MessageCount
		} else {
			dropped = call[*amqp.QueueDeleteOk](c, &amqp.QueueDelete{Queue: queue}).MessageCount
		}
	})
	if int(dropped) != n {
		t.failf("the broker says it dropped %d messages of %d", dropped, n)
	}
	t.want("the call", millis(took), "ms", under, atOnceMillis)
	c.declareQueues([]string{queue}, nil)
	c.awaitReady(queue, 0)
}
