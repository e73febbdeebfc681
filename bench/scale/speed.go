package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
)

// flowBytes is small, so that the cost of a message shows and not that of copying it.
const flowBytes = 100

func (t *trial) wantFaster(f flow) { t.want("rate", t.rate(f), "/s", higher, 0) }

// simpleFlow has a new queue with one publisher and one consumer.
func (t *trial) simpleFlow(arguments amqp.Table, properties amqp.Properties, prefetch uint16) flow {
	queue := t.newQueues(1, arguments)
	return flow{routes: routesTo("", queue, properties, flowBytes), consumers: t.consumersOf(queue, 1, prefetch)}
}

func withPrefetch(prefetch uint16) func(*trial) {
	return func(t *trial) {
		f := t.simpleFlow(nil, transient, prefetch)
		f.ahead = min(20000, 2000*int(prefetch)) // more would take a slow broker long to drain
		t.wantFaster(f)
	}
}

func allProperties(t *trial) {
	var headers amqp.RawTable
	for i, value := range []any{
		"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", "eu-west", "checkout", int32(3), int64(1) << 40,
		true, 0.25, amqp.Timestamp(1.7e9), []any{"a", "b"}, amqp.Table{{Name: "tier", Value: "gold"}},
	} {
		headers = amqp.AppendField(headers, fmt.Sprint("header-", i), value)
	}
	t.wantFaster(t.simpleFlow(nil, amqp.Properties{
		Present:     ^(amqp.HasClusterID - 1), // every flag, of which that is the lowest
		ContentType: []byte("application/json"), ContentEncoding: []byte("identity"), Headers: headers,
		DeliveryMode: 2, Priority: 1, CorrelationID: []byte("7f3c9a52-1d4e"), ReplyTo: []byte("replies"),
		Expiration: []byte("600000"), MessageID: []byte("b81e60d4-93aa"), Timestamp: 1.7e9,
		Type: []byte("order.placed"), UserID: []byte(t.broker.user), AppID: []byte("shop"), ClusterID: []byte("main"),
	}, 1000))
}

func crowd(t *trial) {
	n, queue := t.scaled(100), t.newQueues(1, nil)
	t.wantFaster(flow{
		publishers: n, routes: routesTo("", queue, transient, flowBytes),
		consumers: t.consumersOf(slices.Repeat(queue, n), n, 100),
	})
}

func busyQueues(t *trial) { t.wantFaster(t.flowOver(t.newQueues(t.scaled(1000), nil))) }

// flowOver sends each message to another queue than the last.
func (t *trial) flowOver(queues []string) flow {
	return flow{publishers: 4, routes: routesTo("", queues, transient, flowBytes), consumers: t.consumersOf(queues, 4, 100)}
}

// queueFeatures sets limits that are never reached, so every message must come.
func queueFeatures(t *trial) {
	queue := t.newQueues(1, amqp.Table{
		{Name: "x-max-priority", Value: int32(10)},
		{Name: "x-message-ttl", Value: int32(600_000)},
		{Name: "x-max-length", Value: int32(1_000_000)},
	})
	f := flow{consumers: t.consumersOf(queue, 1, 1000)}
	for priority := range uint8(10) {
		f.routes = append(f.routes, newRoute("", queue[0], amqp.Properties{Present: amqp.HasPriority, Priority: priority}, flowBytes))
	}
	t.wantFaster(f)
}

// headersExchange gives each message one binding that matches, and many that half do.
func headersExchange(t *trial) {
	exchange := t.newExchange("headers")
	queues := t.newQueues(10, nil)
	f := flow{consumers: t.consumersOf(queues, 1, 1000), ahead: 2000}
	callEach[*amqp.QueueBindOk](t.dial(), t.scaled(1000), func(i int) amqp.Method {
		fields := amqp.Table{{Name: "region", Value: fmt.Sprint("region-", i%10)}, {Name: "tenant", Value: fmt.Sprint("tenant-", i/10)}}
		f.routes = append(f.routes, newRoute(exchange, "", amqp.Properties{Present: amqp.HasHeaders, Headers: fields.Append(nil)}, flowBytes))
		return &amqp.QueueBind{Queue: queues[i%len(queues)], Exchange: exchange, Arguments: fields.With("x-match", "all")}
	})
	t.wantFaster(f)
}

// roundTrip times one message from its publish to its delivery.
func roundTrip(p *publisher, routes []route, c *consumer) time.Duration {
	start := time.Now()
	p.fill(1, routes...)
	_, tag := c.next()
	c.acknowledge(tag)
	took := time.Since(start)
	c.flush()
	return took
}

func quietBesideFlood(t *trial) {
	t.quietBeside(func() flow { return t.simpleFlow(nil, transient, 1000) })
}

func quietBesideConnections(t *trial) {
	t.quietBeside(func() flow {
		queue, n := t.newQueues(1, nil), t.scaled(1000)
		return flow{routes: routesTo("", queue, transient, flowBytes), consumers: t.consumersOf(slices.Repeat(queue, n), n, 100)}
	})
}

func (t *trial) quietBeside(newFlood func() flow) {
	quiet := t.simpleFlow(nil, transient, 100)
	p, c := t.newPublisher(0), quiet.consumers[0]
	var trips []time.Duration
	ping := func() {
		trips = nil
		for start := time.Now(); len(trips) == 0 || time.Since(start) < t.measure; t.sleep(time.Millisecond) {
			trips = append(trips, roundTrip(p, quiet.routes, c))
		}
	}
	ping()
	t.note("median latency alone", micros(percentile(trips, 50)), "µs")
	flood := newFlood()
	flood.meanwhile = ping
	t.note("the flood's rate", t.rate(flood), "/s")
	t.wantSame(p.sent, c.received)
	t.want("median latency beside it", micros(percentile(trips, 50)), "µs", lower, 0)
	t.want("p99 latency beside it", micros(percentile(trips, 99)), "µs", lower, 0)
	t.note("worst latency beside it", micros(percentile(trips, 100)), "µs")
}
