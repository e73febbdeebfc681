package conformance

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var singleActive = table{"x-single-active-consumer": true}

// A shardWorker stands by on every shard, as docs/ordering.md has it.
type shardWorker struct {
	*client
	shards []consumer
}

func joinShards(t *testing.T, queues []string) shardWorker {
	w := shardWorker{client: connect(t)}
	must(t, w.Qos(5, 0, false))
	for _, q := range queues {
		w.shards = append(w.shards, w.consume(q))
	}
	return w
}

// nextOfAny returns a delivery from whichever worker has one.
func nextOfAny(t *testing.T, workers []shardWorker) amqp.Delivery {
	t.Helper()
	cases := []reflect.SelectCase{{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(time.After(patience))}}
	for _, w := range workers {
		for _, s := range w.shards {
			cases = append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(s.deliveries)})
		}
	}
	chosen, d, open := reflect.Select(cases)
	if chosen == 0 || !open {
		t.Fatal("no worker gets a message")
	}
	return d.Interface().(amqp.Delivery)
}

func TestOrderedWorkInParallel(t *testing.T) {
	t.Parallel()
	const keys, perKey, seed = 20, 60, 1
	onBothTypes(t, "workers come, go and are killed", func(t *testing.T, kind table) {
		if isQuorum(kind) {
			kind = with(kind, table{"x-delivery-limit": -1})
		}
		c, random := connect(t), rand.New(rand.NewPCG(seed, 0))
		x, queues := c.exchange("x-consistent-hash"), make([]string, 4)
		for i := range queues {
			queues[i] = c.queue(kind, singleActive)
			c.bind(queues[i], x, "1")
		}
		workers := []shardWorker{joinShards(t, queues), joinShards(t, queues), joinShards(t, queues)}
		var confirms []*amqp.DeferredConfirmation
		for i := range keys * perKey {
			confirms = append(confirms, c.startPublish(x, fmt.Sprint("key-", i%keys), text(strconv.Itoa(i/keys))))
		}
		c.awaitConfirms(confirms...)

		next, redelivered := map[string]int{}, 0
		for done := 0; done < keys*perKey; {
			d := nextOfAny(t, workers)
			number, err := strconv.Atoi(string(d.Body))
			must(t, err)
			if d.Redelivered {
				redelivered++
			}
			switch want := next[d.RoutingKey]; {
			case number == want:
				next[d.RoutingKey], done = want+1, done+1
			case number > want || !d.Redelivered: // a kill may lose an ack, and so bring a repeat
				t.Fatalf("seed %d: %s has message %d (redelivered: %t), want %d", seed, d.RoutingKey, number, d.Redelivered, want)
			}
			must(t, d.Ack(false))
			if random.IntN(40) > 0 {
				continue
			}
			i := random.IntN(2)
			if random.IntN(2) == 0 {
				must(t, workers[i].Close())
			} else {
				must(t, workers[i].tap.Close())
			}
			workers = append(append(workers[:i], workers[i+1:]...), joinShards(t, queues))
		}
		if redelivered == 0 {
			t.Error("no worker left while it held a message")
		}
	})
	onBothTypes(t, "a cancel lets the next worker overtake what is held", func(t *testing.T, kind table) {
		c := connect(t)
		queues := []string{c.queue(kind, singleActive)}
		leaving, next := joinShards(t, queues), joinShards(t, queues)
		c.fill(queues[0], numbered(6)...)
		leaving.shards[0].want(numbered(5)...)
		must(t, leaving.Cancel(leaving.shards[0].tag, false))
		next.shards[0].want("5")
		must(t, leaving.Close())
		next.shards[0].want("0")
	})
	run(t, "priorities spread quorum shards, and move one only when it is settled", func(t *testing.T) {
		c, first, preferred := connect(t), connect(t), connect(t)
		q := c.queue(quorum, singleActive)
		earlier := first.consume(q)
		c.fill(q, "0")
		held := earlier.want("0")
		owner := preferred.consume(q, table{"x-priority": 1})
		c.fill(q, "1")
		c.awaitReady(q, 1)
		must(t, held.Ack(false))
		owner.want("1")
	})
}
