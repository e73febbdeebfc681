package main

import (
	"sync/atomic"
	"time"
)

// oneCopy leaves room for buffers, but not for a second copy.
const oneCopy = 1.5

func largeFanout(t *trial) {
	size := max(t.scaled(100*megabyte), labelBytes)
	limitMB := oneCopy * float64(size) / megabyte
	exchange := t.newExchange("fanout")
	queues := t.newQueues(50, nil)
	p := t.newPublisher(1)
	p.bindByName(exchange, queues)
	stopProbe := t.probeConfirms()
	t.sleep(warmUp)
	memoryBefore := t.node.takePeakMB()
	diskBefore := t.node.diskMB()

	took := timed(func() { p.fill(1, newRoute(exchange, "", persistent, size)) })
	t.note("publish and confirm", millis(took), "ms")
	t.pause(3 * time.Second)
	t.want("memory added by publishing", t.node.takePeakMB()-memoryBefore, "MB", under, limitMB)
	t.want("others' slowest confirm meanwhile", millis(stopProbe()), "ms", under, 100)
	t.note("on disk before", diskBefore, "MB")
	t.node.wantDiskUnder("on disk within a minute", float64(int(diskBefore+limitMB+1)))

	stopProbe = t.probeConfirms()
	took = timed(func() {
		t.spawn(len(queues), func(i int) {
			c := t.newConsumer(1)
			c.subscribe(queues[i], false)
			c.drain(1)
			t.wantSame(p.sent, c.received)
			c.awaitReady(queues[i], 0)
		})()
	})
	t.note("delivery to all at once", millis(took), "ms")
	t.want("memory added by delivering", t.node.takePeakMB()-memoryBefore, "MB", under, limitMB)
	t.want("others' slowest confirm then", millis(stopProbe()), "ms", under, 100)
}

// probeConfirms publishes small persistent messages one by one until stop,
// which returns the longest wait for a confirm.
func (t *trial) probeConfirms() (stop func() time.Duration) {
	p := t.newPublisher(1)
	r := newRoute("", t.newQueue(nil), persistent, 100)
	var stopping atomic.Bool
	var slowest time.Duration
	wait := t.spawn(1, func(int) {
		for last := false; !last; t.sleep(2 * time.Millisecond) {
			last = stopping.Load()
			slowest = max(slowest, timed(func() { p.publish(r, 0) }))
		}
	})
	return func() time.Duration {
		stopping.Store(true)
		wait()
		return slowest
	}
}
