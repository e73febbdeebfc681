package main

import (
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
)

// stuck sets a consumer that settles nothing on a queue far larger than the
// budget. Half of the messages are there before it and half come after, as a
// broker may deliver the two in different ways.
type stuck struct {
	reads bool
}

func (s stuck) run(t *trial) {
	half, queue := t.scaled(2_500_000), t.newQueue(nil)
	p := t.newPublisher(fillWindow)
	r := newRoute("", queue, persistent, 200)
	p.fill(half, r)
	before := t.bystanderRate()
	t.want("peak memory before", t.node.takePeakMB(), "MB", atMost, budgetMB)

	c := t.newConsumer(0)
	c.subscribe(queue, false)
	c.flush()
	if s.reads {
		c.patience = time.Hour // a broker may rightly stop sending to it
		t.spawn(1, func(int) {
			for range 2 * half {
				c.next()
			}
		})
	} else { // with automatic acknowledgement, only the socket holds the broker back
		other := t.newConsumer(0)
		other.subscribe(queue, true)
		other.flush()
	}
	p.fill(half, r)
	after := t.bystanderRate()

	state := call[*amqp.QueueDeclareOk](p.conn, &amqp.QueueDeclare{Queue: queue, Passive: true})
	taken := 2*half - int(state.MessageCount)
	if taken == 0 || state.ConsumerCount == 0 {
		t.failf("nothing is stuck: %d consumers have taken %d messages", state.ConsumerCount, taken)
	}
	t.note("messages taken", float64(taken), "messages")
	t.want("peak memory while stuck", t.node.takePeakMB(), "MB", atMost, budgetMB)
	t.note("others' rate before", before, "/s")
	t.want("others' rate, of that", 100*after/before, "%", atLeast, 80)
	if s.reads {
		t.note("time to requeue them", millis(timed(func() {
			c.close()
			p.awaitReady(queue, 2*half)
		})), "ms")
		t.want("peak memory while requeueing", t.node.takePeakMB(), "MB", atMost, budgetMB)
	}
}

// bystanderRate is the median of three, as one run varies by more than the margin.
func (t *trial) bystanderRate() float64 {
	t.node.settle()
	rates := make([]float64, 3)
	for i := range rates {
		rates[i] = t.rate(t.simpleFlow(nil, transient, 1000))
	}
	slices.Sort(rates)
	return rates[1]
}
