package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
)

// subscribeWithRoom gives a consumer whose client takes up to room deliveries at a time.
func (w *world) subscribeWithRoom(b *boot, name string, c backend.Consume, room int) *reader {
	r := &reader{t: w.t, boot: b, queue: b.vhost.FindQueue(name), deliveries: make(chan queue.Delivery, room)}
	w.must(r.queue.Subscribe(r, c))
	return r
}

func TestConsumersWithoutAPrefetchShareTheLeadersBudget(t *testing.T) {
	t.Parallel()
	withWorld(t, *firstSeed, 3, func(w *world) {
		// A world's queues have 1 MiB, which is for 8,192 deliveries. Each consumer may hold 1,000 anyway.
		const queues, each, allowed = 3, 6000, 8192 + 2*1000
		const refillsAt = 8192 / 4 * 3
		w.startAll()
		b := w.hosts[0].current.Load()
		var readers []*reader
		for i := range queues {
			w.declare(b, fmt.Sprint(i))
			b.publish("", fmt.Sprint(i), 8, labels(0, each)...)()
			readers = append(readers, w.subscribeWithRoom(w.hosts[1].current.Load(), fmt.Sprint(i), backend.Consume{}, each))
			time.Sleep(time.Second)
		}
		first, last := readers[0], readers[queues-1]
		if held := len(first.deliveries) + len(readers[1].deliveries) + len(last.deliveries); held > allowed || len(last.deliveries) != 1000 {
			w.t.Fatalf("they hold %d, and the last of them %d", held, len(last.deliveries))
		}

		for range each {
			first.settle(w.next(first), queue.Ack)
		}
		time.Sleep(time.Second)
		if held := len(readers[1].deliveries) + len(last.deliveries); held <= refillsAt || held > allowed {
			w.t.Errorf("when one has let go, the others hold %d", held)
		}
	})
}

func TestAStuckReaderOfAStreamHoldsNothingAndMissesNothing(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		const count, size, stuck = 30, 50_000, 20
		w.declare(w.any(w.random), "log", amqp.Field{Name: "x-queue-type", Value: "stream"})
		leader, others := w.around("log")
		leader.current.Load().publish("", "log", size, labels(0, count)...)()
		fromFirst := backend.Consume{Prefetch: 100, Arguments: amqp.Table{{Name: "x-stream-offset", Value: "first"}}}

		before := w.network.traffic.Load()
		var r *reader
		for range stuck {
			r = w.subscribeWithRoom(others[0].current.Load(), "log", fromFirst, 1)
		}
		time.Sleep(10 * time.Millisecond)
		if sent := w.network.traffic.Load() - before; sent > stuck*size+2<<20 {
			w.t.Errorf("%d bytes are on their way to one node", sent)
		}

		// If the others kept what they were sent, nothing more would come.
		time.Sleep(5 * time.Second)
		for _, want := range labels(0, count) {
			d := w.next(r)
			if d.label != want {
				w.t.Fatalf("it got %v, want %v", d.label, want)
			}
			time.Sleep(time.Duration(w.random.IntN(200)) * time.Millisecond)
			r.settle(d, queue.Ack)
		}
	})
}

func TestALeaderSendsOnlyWhatIsGrantedAlsoAfterAFailover(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		b := others[0].current.Load()
		r := w.subscribeWithRoom(b, "q", backend.Consume{ByGrants: true}, 100)
		want := func(when string, deliveries int) {
			time.Sleep(time.Minute)
			if got := len(r.deliveries); got != deliveries {
				w.t.Fatalf("%s, %d deliveries have come, want %d", when, got, deliveries)
			}
		}
		w.send(b, "q", labels(0, 3)...)
		want("with no grant", 0)
		r.Grant(5)
		want("with 5 granted and 3 queued", 3)
		w.kill(leader)
		w.send(b, "q", labels(3, 7)...)
		want("under the next leader", 5)
		r.Grant(1)
		want("with one more granted", 6)
	})
}
