package cluster

import (
	"errors"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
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
			_, err := leader.current.Load().consume(w.t, "q", vhost.Consume{Prefetch: 1})
			w.must(err)
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 3, func(w *world) {
				_, err := w.any(w.random).vhost.Do(vhost.DeclareQueue{Name: "q", Durable: true, AutoDelete: true})
				w.must(err)
				leader, others := w.around("q")
				b := others[0].current.Load()
				r, err := b.consume(w.t, "q", vhost.Consume{Prefetch: 1})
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
