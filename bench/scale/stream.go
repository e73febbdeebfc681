package main

import "github.com/leveret/leveret/amqp"

func writeAndReplay(t *trial) {
	n := t.scaled(500_000)
	stream := t.newQueue(amqp.Table{{Name: "x-queue-type", Value: "stream"}})
	p := t.newPublisher(1000)
	took := timed(func() { p.fill(n, newRoute("", stream, persistent, 1000)) })
	t.want("written", float64(n)/took.Seconds(), "/s", timesOther, 3)

	c := t.newConsumer(1000)
	c.send(&amqp.BasicConsume{Queue: stream, NoWait: true, Arguments: amqp.Table{{Name: "x-stream-offset", Value: "first"}}})
	took = timed(func() { c.drain(n) })
	t.wantSame(p.sent, c.received)
	t.want("replayed", float64(n)/took.Seconds(), "/s", timesOther, 3)
}
