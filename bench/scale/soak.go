package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
)

const (
	soakTime    = 30 * time.Minute
	soakSamples = 180
	soakBatch   = 1000
)

// soak repeats every kind of work side by side, and compares the last third of the run with the middle one.
func soak(t *trial) {
	length := time.Duration(float64(soakTime) * t.scale)
	chores, end := soakChores(t), time.Now().Add(length)
	moved := make([]int, len(chores))
	wait := t.spawn(len(chores), func(i int) {
		for ; time.Now().Before(end); t.sleep(time.Second) {
			moved[i] += chores[i]()
		}
	})
	var memory, goroutines, disk []float64
	for i := range soakSamples {
		t.sleep(time.Until(end) / time.Duration(soakSamples-i))
		var nodes []struct {
			Goroutines float64 `json:"proc_used"`
		}
		t.api("GET", "nodes", "", &nodes)
		memory = append(memory, t.node.takePeakMB())
		goroutines = append(goroutines, nodes[0].Goroutines)
		disk = append(disk, t.node.diskMB())
	}
	wait()
	total := 0
	for _, n := range moved {
		total += n
	}
	t.note("messages", float64(total), "")
	t.wantLevel("memory", memory, "MB")
	t.wantLevel("goroutines", goroutines, "")
	t.wantLevel("disk", disk, "MB")
}

// wantLevel leaves the first third for warming up.
func (t *trial) wantLevel(name string, samples []float64, unit string) {
	var medians []float64
	for third := range slices.Chunk(samples, len(samples)/3) {
		medians = append(medians, slices.Sorted(slices.Values(third))[len(third)/2])
		t.note(fmt.Sprintf("%s in third %d", name, len(medians)), medians[len(medians)-1], unit)
	}
	t.want(name+", last third over second", medians[2]/medians[1], "", atMost, 1.1)
}

// soakChores each do one round, and return how many messages that took.
func soakChores(t *trial) []func() int {
	field := func(name string, value any) amqp.Field { return amqp.Field{Name: name, Value: value} }
	dead := t.newQueue(nil)
	delayed := t.newQueue(nil)
	shovelled := t.newQueue(nil)
	backlog := t.newQueue(nil)
	large := t.newQueue(nil)
	source := t.newQueue(nil)
	expiring := t.newQueue(amqp.Table{field("x-message-ttl", int64(200)), field("x-dead-letter-exchange", ""), field("x-dead-letter-routing-key", dead)})
	ranked := t.newQueue(amqp.Table{field("x-max-priority", int64(5))})
	stream := t.newQueue(amqp.Table{field("x-queue-type", "stream"), field("x-max-length-bytes", int64(10*megabyte))})
	delaying := t.newExchange("x-delayed-message", field("x-delayed-type", "direct"))
	t.dial().bindByName(delaying, []string{delayed})
	t.api("PUT", "parameters/shovel/%2F/soak",
		fmt.Sprintf(`{"value":{"src-uri":"amqp://","src-queue":%q,"dest-uri":"amqp://","dest-queue":%q}}`, source, shovelled), nil)
	return []func() int{
		t.passing(newRoute("", expiring, persistent, 1000), dead, soakBatch),
		t.passing(newRoute(delaying, delayed, withHeader("x-delay", int64(300)), 1000), delayed, soakBatch),
		t.passing(newRoute("", source, persistent, 1000), shovelled, soakBatch),
		t.passing(newRoute("", ranked, amqp.Properties{Present: amqp.HasPriority, Priority: 3}, 100), ranked, soakBatch),
		t.passing(newRoute("", stream, persistent, 1000), stream, soakBatch),
		t.passing(newRoute("", large, persistent, 2*megabyte), large, 1),
		t.deduplicating(),
		t.abandoning(backlog),
		t.churning(t.queueNames(20)),
	}
}

// passing sends messages over connections that last, and awaits them in a queue.
func (t *trial) passing(r route, to string, count int) func() int {
	p, c := t.newPublisher(fillWindow), t.newConsumer(100)
	c.subscribe(to, false)
	c.ready(to) // a stream's reader starts at its end
	return func() int {
		p.fill(count, r)
		c.drain(count)
		t.wantSame(p.sent, c.received)
		return count
	}
}

// deduplicating sends new keys, each twice.
func (t *trial) deduplicating() func() int {
	queue := t.newQueue(amqp.Table{{Name: "x-message-deduplication", Value: true}, {Name: "x-cache-size", Value: int64(10 * soakBatch)}})
	p, c := t.newPublisher(fillWindow), t.newConsumer(100)
	c.subscribe(queue, false)
	return func() int {
		for range soakBatch {
			p.publish(newRoute("", queue, withHeader("x-deduplication-header", fmt.Sprint(mix(p.sent.count/2))), 100), 0)
		}
		p.finish()
		c.drain(soakBatch / 2)
		return soakBatch
	}
}

// abandoning builds a backlog, whose first consumer drops its socket with messages in hand.
func (t *trial) abandoning(queue string) func() int {
	const count = 3 * soakBatch
	return func() int {
		p := t.newPublisher(fillWindow)
		quitter := t.newConsumer(100)
		c := t.newConsumer(100)
		defer p.close()
		defer c.close()
		p.fill(count, newRoute("", queue, persistent, 1000))
		quitter.subscribe(queue, false)
		quitter.next()
		quitter.close()
		c.awaitReady(queue, count)
		c.subscribe(queue, false)
		c.drain(count)
		c.awaitReady(queue, 0)
		t.wantSame(p.sent, c.received)
		return count
	}
}

// churning makes queues, lists them, and deletes them with their messages.
func (t *trial) churning(queues []string) func() int {
	return func() int {
		p := t.newPublisher(fillWindow)
		defer p.close()
		p.declareQueues(queues, nil)
		p.bindByName("amq.topic", queues)
		p.fill(soakBatch, routesTo("amq.topic", queues, persistent, 100)...)
		for _, list := range []string{"overview", "queues", "channels", "attention"} {
			t.api("GET", list, "", new(any))
		}
		p.deleteQueues(queues)
		return soakBatch
	}
}
