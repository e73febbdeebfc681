package cluster

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
)

func (w *world) syncsOf(b *boot) uint64 {
	var m dto.Metric
	w.must(b.store.SyncTimes().Write(&m))
	return m.GetHistogram().GetSampleCount()
}

func (w *world) release(b *boot, owner vhost.Owner) {
	w.t.Helper()
	_, err := b.vhost.Do(vhost.ReleaseOwner{Owner: owner})
	w.must(err)
}

func TestACommandOfAnExclusiveQueueIsSyncedOnceAndWaitsForNoTick(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		const rounds, commands = 10, 3 * 10
		for _, h := range w.hosts {
			b := h.current.Load()
			before := w.syncsOf(b)
			start := time.Now()
			for range rounds {
				w.subscribe(b)
				w.release(b, subscriber)
			}
			took := time.Since(start)
			ofPromiseCounts := uint64(took/countInterval) + 1
			if syncs := w.syncsOf(b) - before; syncs < commands || syncs > commands+ofPromiseCounts {
				w.t.Errorf("%s has synced %d times for %d commands", h.address, syncs, commands)
			}
			if each := took / commands; each > tickInterval {
				w.t.Errorf("a command takes %v on %s", each, h.address)
			}
		}
	})
}

func TestEveryNodeKnowsAnExclusiveQueueFromAnswerToAnswer(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		for _, home := range w.hosts {
			binding := w.subscribe(home.current.Load())
			for i, h := range w.hosts {
				if confirmed := h.current.Load().publish(binding.Source, "", 100, labels(i, 1)...)(); len(confirmed) != 1 {
					w.t.Errorf("a publish on %s is not confirmed", h.address)
				}
			}
			if ready, err := home.current.Load().vhost.FindQueue(binding.Destination).Deletable(0); ready != 3 {
				w.t.Errorf("the queue on %s has %d messages of 3: %v", home.address, ready, err)
			}
			w.release(home.current.Load(), subscriber)
			for _, h := range w.hosts {
				if h.current.Load().vhost.FindQueue(binding.Destination) != nil {
					w.t.Errorf("%s still has the queue", h.address)
				}
			}
		}
	})
}

func TestOneOfRacingExclusiveDeclarationsWins(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		errs := make([]error, len(w.hosts))
		var racing sync.WaitGroup
		for i, h := range w.hosts {
			racing.Go(func() {
				b := h.current.Load()
				_, errs[i] = b.vhost.Do(vhost.DeclareQueue{Name: "lock", Exclusive: true, Owner: b.OwnersAfter() + 1})
			})
		}
		racing.Wait()
		won, locked := 0, 0
		for _, err := range errs {
			if reason, isRefused := errors.AsType[*amqp.Error](err); isRefused && reason.Code == amqp.ResourceLocked {
				locked++
			} else if err == nil {
				won++
			}
		}
		if won != 1 || locked != 2 {
			w.t.Errorf("the answers are %v", errs)
		}
	})
}

func TestADetachedMemberHasTheDurableBindingsThatItApplied(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.hosts[0].current.Load()
		w.declare(b, "q")
		w.awaitHealth()
		var bindings []vhost.Binding
		for i := range 3 {
			bindings = append(bindings, vhost.Binding{Source: "amq.direct", Destination: "q", Key: fmt.Sprint(i)})
			_, err := b.vhost.Do(vhost.Bind{Binding: bindings[i]})
			w.must(err)
		}
		synctest.Wait()
		w.cutPower(w.hosts...)
		w.single(w.hosts[0], func(b *boot) {
			for _, binding := range bindings {
				if !b.vhost.HasBinding(binding) {
					w.t.Errorf("%+v is lost", binding)
				}
			}
		})
	})
}

func TestADetachedMemberLacksTheDurableExchangeThatWentWithAnExclusiveQueue(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.hosts[0].current.Load()
		for _, c := range []vhost.Command{
			vhost.DeclareExchange{Name: "x", Type: "fanout", Durable: true, AutoDelete: true},
			vhost.DeclareQueue{Name: "private", Exclusive: true, Owner: subscriber},
			vhost.Bind{Binding: vhost.Binding{Source: "x", Destination: "private"}, Owner: subscriber},
			vhost.ReleaseOwner{Owner: subscriber},
		} {
			_, err := b.vhost.Do(c)
			w.must(err)
		}
		synctest.Wait()
		w.cutPower(w.hosts...)
		w.single(w.hosts[0], func(b *boot) {
			if b.vhost.CheckExchange("x") == nil {
				w.t.Error("the exchange is back")
			}
		})
	})
}

func TestCommandsOfSeveralNodesAtOnceWaitForNoRoundOfLeases(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.network.change(func() { w.network.maxDelay = time.Millisecond })
		var clients sync.WaitGroup
		for i, h := range w.hosts {
			clients.Go(func() {
				for round := range 100 {
					start := time.Now()
					_, err := h.current.Load().vhost.Do(vhost.DeclareExchange{Name: fmt.Sprint(i, round), Type: "fanout"})
					if took := time.Since(start); err != nil || took > tickInterval {
						w.t.Errorf("a command takes %v on %s: %v", took, h.address, err)
					}
				}
			})
		}
		clients.Wait()
	})
}
