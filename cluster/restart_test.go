package cluster

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/vhost"
)

func TestAMemberStartsWhileAnExclusiveQueueIsBound(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]func(w *world, other *host){
		"after a stop": func(w *world, other *host) { w.stop(other) },
		"on an empty disk": func(w *world, other *host) {
			w.kill(other)
			other.disk = vfs.NewCrashableMem()
		},
		"after all lost power": func(w *world, _ *host) { w.cutPower(w.hosts...) },
	} {
		t.Run(name, func(t *testing.T) {
			withWorld(t, 1, 3, func(w *world) {
				w.startAll()
				home := w.hosts[0].current.Load()
				binding := w.subscribe(home)
				restart(w, w.hosts[2])
				w.startAll()
				stays := home.ctx.Err() == nil
				if bound := w.hosts[2].current.Load().vhost.HasBinding(binding); bound != stays {
					w.t.Errorf("the binding is there: %t, and its client: %t", bound, stays)
				}
			})
		})
	}
}

func TestADetachedMemberStartsWithoutItsExclusiveQueues(t *testing.T) {
	t.Parallel()
	withWorld(t, 1, 3, func(w *world) {
		w.startAll()
		binding := w.subscribe(w.hosts[0].current.Load())
		w.declare(w.hosts[0].current.Load(), "later") // its sync covers the binding
		w.cutPower(w.hosts...)
		w.single(w.hosts[0], func(b *boot) {
			if b.vhost.FindQueue(binding.Destination) != nil || b.vhost.HasBinding(binding) {
				w.t.Error("the exclusive queue or its binding is still there")
			}
		})
	})
}

// subscriber owns the queue that subscribe declares.
const subscriber vhost.Owner = 7

func (w *world) subscribe(b *boot) vhost.Binding {
	binding := vhost.Binding{Source: "amq.fanout", Destination: "private"}
	_, err := b.vhost.Do(vhost.DeclareQueue{Name: binding.Destination, Exclusive: true, Owner: subscriber})
	w.must(err)
	_, err = b.vhost.Do(vhost.Bind{Binding: binding, Owner: subscriber})
	w.must(err)
	return binding
}

func TestALateGreetingOfAnEndedProcessRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b, peer := w.hosts[0].current.Load(), w.hosts[1].current.Load()
		w.declare(b, "q")
		time.Sleep(4 * countInterval)
		if !b.isOutdated(peer.Self, mesh.PromiseCount{Process: peer.process + 1}) {
			w.t.Error("the greeting is accepted")
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.turnedAway != 0 {
			w.t.Error("the peer is logged as an older copy")
		}
	})
}
