package cluster

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// withCluster runs a test on a healthy cluster, once for each seed that the flags ask for.
func withCluster(t *testing.T, size int, test func(*world)) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			withWorld(t, seed, size, func(w *world) {
				w.startAll()
				test(w)
			})
		})
	}
}

// around returns a queue's leader, and the other hosts.
func (w *world) around(name string) (leader *host, others []*host) {
	w.t.Helper()
	w.awaitHealth()
	b := w.any(w.random)
	leads := b.Locate(b.vhost.FindQueue(name)).LeaderName
	for _, h := range w.hosts {
		if h.address == leads {
			leader = h
		} else {
			others = append(others, h)
		}
	}
	return leader, others
}

func labels(from, count int) (all []label) {
	for i := range count {
		all = append(all, label{1, uint32(from + i)})
	}
	return all
}

func (w *world) send(b *boot, name string, all ...label) {
	w.t.Helper()
	if confirmed := b.publish("", name, 100, all...)(); len(confirmed) != len(all) {
		w.t.Fatalf("%d of %d messages are confirmed", len(confirmed), len(all))
	}
}

func (w *world) wantContents(b *boot, name string, want []label) {
	w.t.Helper()
	var got []label
	for _, d := range w.drain(b, name) {
		got = append(got, d.label)
	}
	if !slices.Equal(got, want) {
		w.t.Errorf("queue %q has %d messages, want %d: %v", name, len(got), len(want), got[:min(len(got), 20)])
	}
}

func (w *world) next(r *reader) delivery {
	w.t.Helper()
	select {
	case d := <-r.deliveries:
		return r.boot.open(w.t, d)
	case <-time.After(30 * time.Second):
		w.t.Fatal("no delivery comes")
		return delivery{}
	}
}

// The clock is simulated, so these limits are about the protocol's timers alone.
func TestConfirmsResume(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault func(*world, *host)
		limit time.Duration
	}{
		"after a stop":      {(*world).stop, 100 * time.Millisecond},
		"after a kill":      {(*world).kill, 500 * time.Millisecond},
		"after a partition": {(*world).isolate, 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 3, func(w *world) {
				w.declare(w.any(w.random), "q")
				leader, others := w.around("q")
				b := others[0].current.Load()
				w.send(b, "q", labels(0, 10)...)
				time.Sleep(time.Duration(w.random.IntN(5000)) * time.Millisecond)
				c.fault(w, leader)
				start := time.Now()
				w.send(b, "q", labels(10, 10)...)
				if took := time.Since(start); took > c.limit {
					w.t.Errorf("it took %v", took)
				}
				w.wantContents(b, "q", labels(0, 20))
			})
		})
	}
}

func TestConsumersKeepTheirMessagesAndTurnThroughAFailover(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q", amqp.Field{Name: "x-single-active-consumer", Value: true})
		leader, others := w.around("q")
		b := others[0].current.Load()
		active, err := b.consume(w.t, "q", backend.Consume{Prefetch: 2})
		w.must(err)
		waiting, err := others[1].current.Load().consume(w.t, "q", backend.Consume{Prefetch: 2})
		w.must(err)
		w.send(b, "q", labels(0, 6)...)
		held := []delivery{w.next(active), w.next(active)}
		w.kill(leader)
		w.send(b, "q", labels(6, 1)...)
		for i, want := range labels(0, 7) {
			if i >= 2 {
				held = append(held, w.next(active))
			}
			if held[i].label != want {
				w.t.Fatalf("delivery %d is %v", i, held[i].label)
			}
			active.settle(held[i], queue.Ack)
		}
		time.Sleep(time.Minute)
		if n := len(active.deliveries) + len(waiting.deliveries); n > 0 {
			w.t.Errorf("%d more deliveries came", n)
		}
		active.Cancel()
		w.send(b, "q", labels(7, 1)...)
		if d := w.next(waiting); d.number != 7 {
			w.t.Errorf("the next consumer starts at %d", d.number)
		}
	})
}

func TestADeadNodesDeliveriesReturn(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		b := leader.current.Load()
		doomed, err := others[0].current.Load().consume(w.t, "q", backend.Consume{Prefetch: 1})
		w.must(err)
		w.send(b, "q", labels(0, 1)...)
		w.next(doomed)
		heir, err := b.consume(w.t, "q", backend.Consume{Prefetch: 1})
		w.must(err)
		w.cutPower(others[0])
		if d := w.next(heir); d.number != 0 || !d.Redelivered {
			w.t.Errorf("got %+v", d)
		}
	})
}

func TestANodeThatStopsWaitsForLeadersOnlyWithinItsGrace(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		const grace = time.Second
		w.declare(w.any(w.random), "q")
		leader, _ := w.around("q")
		alone := leader.current.Load()
		w.isolate(leader)
		began := time.Now()
		alone.BeginStop(grace)
		for range 3 {
			if _, err := alone.vhost.FindQueue("q").Purge(); err == nil {
				w.t.Error("a leader that is cut off purged its queue")
			}
		}
		if took := time.Since(began); took < grace || took > 2*grace {
			w.t.Errorf("three requests took %v, with a grace of %v", took, grace)
		}
		w.kill(leader)
		w.network.heal()
		w.start(leader)
	})
}

func TestAMinorityConfirmsNothingAndHeals(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		alone := leader.current.Load()
		w.isolate(leader)
		if confirmed := alone.publish("", "q", 100, label{2, 0})(); len(confirmed) > 0 {
			w.t.Error("a leader that is cut off confirmed a message")
		}
		if _, err := alone.vhost.Do(vhost.DeclareQueue{Name: "other", Durable: true}); err == nil {
			w.t.Error("a node that is cut off declared a queue")
		}
		w.send(others[0].current.Load(), "q", labels(0, 3)...)
		w.network.heal()
		w.awaitHealth()
		w.send(leader.current.Load(), "q", labels(3, 3)...)
		w.wantEqualReplicas()
		w.wantContents(leader.current.Load(), "q", labels(0, 6))
	})
}

// The node in the middle has only just come back, so its connections and its log may be behind.
func TestANodeThatReachesBothOthersGoesOnWhenTheyPart(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		middle, others := w.around("q")
		b, from := middle.current.Load(), others[0].current.Load()
		reader, err := b.consume(w.t, "q", backend.Consume{Prefetch: 1})
		w.must(err)
		w.isolate(middle)
		time.Sleep(time.Duration(5000+w.random.IntN(3000)) * time.Millisecond)
		w.send(from, "q", labels(0, 20)...)
		w.network.heal()
		time.Sleep(time.Duration(w.random.IntN(1500)) * time.Millisecond)
		w.must(from.Lead(from.vhost.FindQueue("q"), others[w.random.IntN(2)].address))
		w.network.cut(others[0].address, others[1].address)
		w.network.cut(others[1].address, others[0].address)
		time.Sleep(5 * time.Second)
		for i := range 40 {
			if w.send(b, "q", labels(20+i, 1)...); i%2 == 0 {
				time.Sleep(500 * time.Millisecond)
			}
			reader.settle(w.next(reader), queue.Ack)
		}
	})
}

// A group may sleep only when its followers know what is committed, which a lost connection can keep from them.
func TestReplicasApplyTheLastEntryThoughTheirConnectionsBreak(t *testing.T) {
	t.Parallel()
	withCluster(t, 5, func(w *world) {
		w.declare(w.any(w.random), "q")
		w.network.change(func() { w.network.maxDelay, w.network.loss = 100*time.Millisecond, 0.2 })
		for i := range 10 {
			confirmed := w.any(w.random).publish("", "q", 100, labels(i, 1)...)
			for range 3 {
				time.Sleep(time.Duration(w.random.IntN(200)) * time.Millisecond)
				w.network.reset(w.hosts[w.random.IntN(5)].address)
			}
			confirmed()
			time.Sleep(2 * time.Second)
			w.wantEqualReplicas()
		}
	})
}

func TestARollingRestartRefusesNothing(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		sent := 0
		for i, h := range w.hosts {
			b, done, result := w.hosts[(i+1)%3].current.Load(), make(chan struct{}), make(chan int)
			go func() {
				for refused := 0; ; sent++ {
					select {
					case <-done:
						result <- refused
						return
					case <-time.After(20 * time.Millisecond):
						refused += 1 - len(b.publish("", "q", 100, labels(sent, 1)...)())
					}
				}
			}()
			w.stop(h)
			w.start(h)
			w.awaitHealth()
			close(done)
			if refused := <-result; refused > 0 {
				w.t.Errorf("%d messages were refused while %s restarted", refused, h.address)
			}
		}
		w.wantContents(w.any(w.random), "q", labels(0, sent))
	})
}

// They lack more than a connection may carry at once, so they take turns.
func TestManyReplicasCatchUpWhileTheirQueuesAreInUse(t *testing.T) {
	t.Parallel()
	withWorld(t, *firstSeed, 3, func(w *world) {
		const queues, missed = 24, 8
		w.startAll()
		b, absent := w.hosts[0].current.Load(), w.hosts[2]
		for i := range queues {
			w.declare(b, fmt.Sprint(i))
		}
		w.awaitHealth()
		w.kill(absent)
		for i := range queues {
			b.publish("", fmt.Sprint(i), 50_000, labels(0, missed)...)()
		}
		time.Sleep(time.Second)
		if lag := b.Locate(b.vhost.FindQueue("0")).lagOf(absent); lag == 0 {
			w.t.Error("the absent replica has no lag")
		}
		w.start(absent)
		w.kill(w.hosts[1]) // no queue can commit until its replica has caught up
		w.eventually("the node has its lease", time.Minute, func() error {
			if absent.current.Load() == nil || !b.InMajority() {
				return errors.New("it has not")
			}
			return nil
		})
		for i := range queues {
			w.send(b, fmt.Sprint(i), labels(missed, 1)...)
		}
		w.wantEqualReplicas()
		w.wantContents(b, "0", labels(0, missed+1))
	})
}

func (w Whereabouts) lagOf(h *host) uint64 {
	return w.Replicas[slices.IndexFunc(w.Replicas, func(r Replica) bool { return r.Name == h.address })].Lag
}

func TestALostLeadersLagCountsFromItsLoss(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		b := others[0].current.Load()
		for i := range 101 {
			if i == 100 {
				w.kill(leader)
			}
			w.send(b, "q", labels(i, 1)...)
		}
		time.Sleep(time.Second)
		if lag := b.Locate(b.vhost.FindQueue("q")).lagOf(leader); lag < 1 || lag > 10 {
			w.t.Errorf("its lag is %d", lag)
		}
	})
}
