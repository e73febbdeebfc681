package main

import (
	"cmp"
	"sync/atomic"
	"time"
)

const (
	// flowBatch is how many messages one credit lets a publisher send.
	flowBatch = 64
	warmUp    = 300 * time.Millisecond
)

// A flow is publishers that go flat out, but only so far ahead of the
// consumers, so that its rate is that of the whole path and builds no backlog.
type flow struct {
	routes     []route // each publisher takes them in turn
	consumers  []*consumer
	publishers int    // 1 if zero
	ahead      int    // messages; 20,000 if zero
	meanwhile  func() // decides how long the flow is measured; -time if nil
}

// rate returns the messages consumed in a second, and closes the consumers.
func (t *trial) rate(f flow) float64 {
	credits := make(chan struct{}, cmp.Or(f.ahead, 20000)/flowBatch)
	var received atomic.Uint64
	waitConsumers := t.spawn(len(f.consumers), func(i int) {
		c := f.consumers[i]
		for {
			_, tag := c.next()
			c.acknowledge(tag)
			if received.Add(1)%flowBatch == 0 {
				select {
				case <-credits:
				default:
					t.failf("more messages came than were sent")
				}
			}
		}
	})
	publishers := make([]*publisher, max(f.publishers, 1))
	for i := range publishers {
		publishers[i] = t.newPublisher(0)
	}
	var stopping atomic.Bool
	waitPublishers := t.spawn(len(publishers), func(i int) {
		p := publishers[i]
		for !stopping.Load() {
			p.takeCredit(credits)
			for range flowBatch {
				r := int(p.sent.count) % len(f.routes)
				p.publish(f.routes[r], i*len(f.routes)+r)
			}
		}
		p.finish()
	})

	if f.meanwhile == nil {
		f.meanwhile = func() { t.sleep(t.measure) }
	}
	t.sleep(warmUp)
	before := received.Load()
	took := timed(f.meanwhile)
	count := received.Load() - before

	stopping.Store(true)
	waitPublishers()
	var sent tally
	for _, p := range publishers {
		sent.merge(p.sent)
		defer p.close()
	}
	t.within(stallLimit, time.Millisecond, func() bool { return received.Load() >= sent.count })
	for _, c := range f.consumers {
		c.close()
	}
	waitConsumers()
	t.wantSame(sent, receivedBy(f.consumers))
	if count == 0 {
		t.failf("no message came in %v", took)
	}
	return float64(count) / took.Seconds()
}

func (p *publisher) takeCredit(credits chan<- struct{}) {
	select {
	case credits <- struct{}{}:
		return
	default:
	}
	p.flush() // the consumers may need these to free a credit
	select {
	case credits <- struct{}{}:
	case <-p.t.ctx.Done():
		p.t.check(p.t.ctx.Err())
	}
}

// consumersOf spreads a consumer for each entry of queues, which must be
// empty, over some connections. All are in place when it returns.
func (t *trial) consumersOf(queues []string, connections int, prefetch uint16) []*consumer {
	consumers := make([]*consumer, min(connections, len(queues)))
	for i := range consumers {
		c := t.newConsumer(prefetch)
		for _, queue := range share(queues, i, len(consumers)) {
			c.subscribe(queue, false)
		}
		c.ready(queues[0])
		consumers[i] = c
	}
	return consumers
}
