package cluster

import (
	"errors"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
	"github.com/leveret/leveret/vhost/publish"
)

func (w *world) awaitDeletion(name string) {
	w.t.Helper()
	w.eventually("the queue is deleted", time.Minute, func() error {
		for _, h := range w.hosts {
			if b := h.current.Load(); b != nil && b.vhost.FindQueue(name) != nil {
				return errors.New(h.address + " has it")
			}
		}
		return nil
	})
}

// awaitProposal returns while a node has a change of topology under way.
func (b *boot) awaitProposal() {
	for pending := 0; pending == 0; time.Sleep(10 * time.Microsecond) {
		b.mu.Lock()
		pending = len(b.pending)
		b.mu.Unlock()
	}
}

// followerOf returns one of the hosts that does not lead the topology.
func followerOf(hosts []*host) *host {
	for _, h := range hosts {
		b := h.current.Load()
		for _, m := range b.Members() {
			if m.Self && !m.Leader {
				return h
			}
		}
	}
	return nil
}

// The node that asks is cut off between the check and the deletion, for longer than any pause.
func TestADeletionIfEmptyTakesNoMessageThatTheQueueAcceptedLater(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		asker, b := followerOf(others), leader.current.Load()
		answered := make(chan struct{})
		go func() {
			defer close(answered)
			_, _ = asker.current.Load().vhost.Do(vhost.DeleteQueue{Name: "q", IfEmpty: true})
		}()
		asker.current.Load().awaitProposal()
		w.isolate(asker)
		time.Sleep(3200 * time.Millisecond)
		w.declare(b, "q")
		w.send(b, "q", labels(0, 5)...)
		w.network.heal()
		<-answered
		w.awaitHealth()
		if b.vhost.FindQueue("q") == nil {
			w.t.Fatal("the queue is gone, with its messages")
		}
		w.wantContents(b, "q", labels(0, 5))
	})
}

func TestACondemnedQueueTakesNothingUnderANewLeaderAndGoes(t *testing.T) {
	t.Parallel()
	withCluster(t, 5, func(w *world) {
		q := w.declare(w.any(w.random), "q", amqp.Field{Name: "x-quorum-initial-group-size", Value: int64(5)})
		leader, others := w.around("q")
		asker := followerOf(others)
		go func() { _, _ = asker.current.Load().vhost.Do(vhost.DeleteQueue{Name: "q", IfEmpty: true}) }()
		asker.current.Load().awaitProposal()
		w.isolate(asker)
		w.cutPower(asker, leader)
		b := w.any(w.random)
		if confirmed := b.publish("", "q", 100, labels(0, 5)...)(); len(confirmed) > 0 {
			w.t.Errorf("%d messages are confirmed by a queue that was deleted for being empty", len(confirmed))
		}
		if b.vhost.FindQueue("q") != nil {
			w.t.Errorf("publishes were answered while the queue was still there, with the lanes %v", b.store.Lanes(q.ID()))
		}
		w.awaitDeletion("q")
	})
}

func TestADeletionWhoseConditionFailsHoldsNothingUp(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.any(w.random)
		w.declare(b, "q")
		w.send(b, "q", labels(0, 1)...)
		var reason *amqp.Error
		if _, err := b.vhost.Do(vhost.DeleteQueue{Name: "q", IfEmpty: true}); !errors.As(err, &reason) || reason.Code != amqp.PreconditionFailed {
			w.t.Fatalf("the answer is %v", err)
		}
		w.send(b, "q", labels(1, 1)...)
		w.wantContents(b, "q", labels(0, 2))
	})
}

func TestAnAutoDeleteQueueAndItsLastConsumer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		leave func(w *world, r *reader, leader *host)
		stays bool
	}{
		"goes when the consumer's node does not ask": {func(_ *world, r *reader, _ *host) { r.Cancel() }, false},
		"goes when its leader is lost as well": {func(w *world, r *reader, leader *host) {
			r.Cancel()
			time.Sleep(100 * time.Millisecond)
			w.cutPower(leader)
		}, false},
		"stays when an operator cancels": {func(_ *world, r *reader, _ *host) { r.queue.Dismiss(r.Subscription) }, true},
		"stays when the consumer comes back": {func(w *world, r *reader, leader *host) {
			r.Cancel()
			time.Sleep(time.Second)
			_, err := leader.current.Load().consume(w.t, "q", backend.Consume{Prefetch: 1})
			w.must(err)
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 3, func(w *world) {
				_, err := w.any(w.random).vhost.Do(vhost.DeclareQueue{Name: "q", Durable: true, AutoDelete: true})
				w.must(err)
				leader, others := w.around("q")
				b := others[0].current.Load()
				r, err := b.consume(w.t, "q", backend.Consume{Prefetch: 1})
				w.must(err)
				w.send(b, "q", labels(0, 1)...)
				r.settle(w.next(r), queue.Ack)
				c.leave(w, r, leader)
				time.Sleep(time.Minute)
				if there := b.vhost.FindQueue("q") != nil; there != c.stays {
					w.t.Errorf("the queue is there: %t", there)
				}
			})
		})
	}
}

// keyed publishes a message with a deduplication key and a delay, and reports whether it is confirmed.
func (b *boot) keyed(exchange, key string, delay time.Duration) (confirmed bool) {
	headers := amqp.AppendField(nil, "x-deduplication-header", key)
	headers = amqp.AppendField(headers, "x-delay", delay.Milliseconds())
	properties := amqp.Properties{Present: amqp.HasHeaders, Headers: headers}
	c := record.Content{Exchange: []byte(exchange), Properties: properties.Append(nil), Body: label{1, 0}.body(100), TTL: record.Never, Persistent: true}
	var batch publish.Batch
	if _, err := batch.Add(b.vhost, nil, []publish.Message{{Content: c}}); err != nil {
		return false
	}
	r := new(receipt)
	batch.Deliver(r)
	r.Wait()
	return len(r.refused) == 0
}

func TestABindThatOverturnsAVerdictKeepsTheExchangesKeys(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.any(w.random)
		do := func(c vhost.Command) {
			_, err := b.vhost.Do(c)
			w.must(err)
		}
		w.declare(b, "q")
		binding := vhost.Binding{Source: "x", Destination: "q"}
		do(vhost.DeclareExchange{Name: "x", Type: "x-delayed-message", Durable: true, Arguments: amqp.Table{
			{Name: "x-delayed-type", Value: "x-message-deduplication"}, {Name: "x-cache-size", Value: int64(10)},
		}})
		do(vhost.Bind{Binding: binding})
		w.awaitHealth()
		if !b.keyed("x", "first", 0) {
			w.t.Fatal("the first message is refused")
		}
		do(vhost.Unbind{Binding: binding})

		// The verdict of a node that is slow to delete.
		storage := b.vhost.Delayed("x")
		late := storage.Drop(queue.IfEmpty)
		_, err := storage.Deletable(queue.IfEmpty)
		w.must(err)
		if b.keyed("x", "sealed", time.Hour) {
			w.t.Error("a message is confirmed after the verdict that none waits")
		}
		do(vhost.Bind{Binding: binding})
		time.Sleep(5 * time.Second) // the leader asks for the deletion itself

		if !b.keyed("x", "first", 0) || !b.keyed("x", "waits", time.Hour) {
			w.t.Fatal("the exchange that was bound again refuses messages")
		}
		w.wantContents(b, "q", labels(0, 1))
		do(vhost.Unbind{Binding: binding})
		do(late)
		if b.vhost.Delayed("x") != storage {
			w.t.Error("a verdict that was overturned has deleted the exchange")
		}
	})
}

func TestADelayedDeadLetterIsNoRepeat(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.any(w.random)
		w.declare(b, "q", amqp.Field{Name: "x-message-deduplication", Value: true}, amqp.Field{Name: "x-cache-size", Value: int64(10)},
			amqp.Field{Name: "x-dead-letter-exchange", Value: "later"})
		for _, c := range []vhost.Command{
			vhost.DeclareExchange{Name: "later", Type: "x-delayed-message", Durable: true, Arguments: amqp.Table{{Name: "x-delayed-type", Value: "fanout"}}},
			vhost.Bind{Binding: vhost.Binding{Source: "later", Destination: "q"}},
			vhost.Bind{Binding: vhost.Binding{Source: "amq.fanout", Destination: "q"}},
		} {
			_, err := b.vhost.Do(c)
			w.must(err)
		}
		w.awaitHealth()
		r, err := b.consume(w.t, "q", backend.Consume{Prefetch: 1})
		w.must(err)
		b.keyed("amq.fanout", "job", time.Second)
		r.settle(w.next(r), queue.Discard)
		r.settle(w.next(r), queue.Ack)
	})
}

// The first level cannot condemn a queue, which stands still instead.
func TestAtTheFirstLevelAQueueWaitsForItsDeletion(t *testing.T) {
	t.Parallel()
	for name, deletionComes := range map[string]bool{"that comes": true, "that never comes": false} {
		t.Run(name, func(t *testing.T) {
			withWorld(t, *firstSeed, 3, func(w *world) {
				for _, h := range w.hosts {
					h.knows = mesh.FirstLevel
				}
				w.startAll()
				w.declare(w.any(w.random), "q")
				leader, others := w.around("q")
				asker := others[0].current.Load()
				q := asker.vhost.FindQueue("q")
				_, err := q.Deletable(queue.IfEmpty)
				w.must(err)
				checkedAt := time.Now()

				b := leader.current.Load()
				awaitConfirms := b.publish("", "q", 100, labels(0, 5)...)
				if deletionComes {
					time.Sleep(time.Second) // the publish is at the leader by then
					_, err := asker.vhost.Do(q.Drop(queue.IfEmpty))
					w.must(err)
				}
				confirmed := awaitConfirms()
				if deletionComes {
					w.awaitDeletion("q")
					if len(confirmed) > 0 {
						w.t.Errorf("%d messages are confirmed by a queue that was deleted for being empty", len(confirmed))
					}
					return
				}
				if waited := time.Since(checkedAt); waited < 2*time.Second {
					w.t.Errorf("the queue took messages again after %v", waited)
				}
				w.wantContents(b, "q", labels(0, 5))
			})
		})
	}
}
