package cluster

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

func TestALeaseEndsWhileTheMachineSleeps(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		h := w.hosts[0]
		b := h.current.Load()
		w.isolate(h)
		h.slept.Add(int64(leaseTime))
		if b.InMajority() {
			w.t.Error("it wakes with its lease")
		}
		w.network.heal()
		w.awaitHealth()
	})
}

// What waited for it in a socket may have gone to another consumer meanwhile.
func TestANodeThatWakesFlagsWhatItWasSent(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		r, err := others[0].current.Load().consume(w.t, "q", backend.Consume{Prefetch: 2})
		w.must(err)
		others[0].slept.Add(int64(5 * time.Second))
		for i, flagged := range []bool{true, false} {
			w.send(leader.current.Load(), "q", labels(i, 1)...)
			if d := w.next(r); d.Redelivered != flagged {
				w.t.Errorf("delivery %d says redelivered: %t", i, d.Redelivered)
			}
			time.Sleep(3 * time.Second)
		}
	})
}

func TestTwoNodesWhoseConnectionIsCutServeEachOthersQueues(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		ends := w.random.Perm(3)[:2]
		first, second := w.hosts[ends[0]], w.hosts[ends[1]]
		a, b := first.current.Load(), second.current.Load()
		w.declare(a, "on a")
		w.declare(b, "on b")
		_, err := a.vhost.Do(vhost.DeclareQueue{Name: "transient"})
		w.must(err)
		r, err := b.consume(w.t, "transient", backend.Consume{Prefetch: 1})
		w.must(err)
		time.Sleep(5 * time.Second)

		exchange := func(from, count int) {
			for _, l := range labels(from, count) {
				w.send(a, "on b", l)
				w.send(b, "on a", l)
				w.send(a, "transient", l)
				for d := w.next(r); ; d = w.next(r) {
					r.settle(d, queue.Ack)
					if d.label == l {
						break
					}
				}
				time.Sleep(500 * time.Millisecond)
			}
		}
		w.network.cut(first.address, second.address)
		w.network.cut(second.address, first.address)
		exchange(0, 40)
		if _, confirmed := a.publishBlob("", "on b", label{1, 40}, largeBody); !confirmed() {
			w.t.Error("a large message is refused")
		}
		if a.mesh.Via(b.Self) == 0 {
			w.t.Error("their connection takes no detour")
		}

		w.network.heal()
		exchange(41, 40)
		if via := a.mesh.Via(b.Self); via != 0 {
			w.t.Errorf("their connection still goes through node %d", via)
		}
		w.wantContents(a, "on b", labels(0, 81))
	})
}

func TestAMemberOnAnOlderCopyOfItsFolderIsTurnedAway(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(w *world, others []*host){
		"by members that have run on":    func(*world, []*host) {},
		"by members that have restarted": func(w *world, others []*host) { w.cutPower(others...) },
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 3, func(w *world) {
				w.declare(w.any(w.random), "q")
				copied, others := w.around("q")
				older := copied.disk.CrashClone(vfs.CrashCloneCfg{})
				w.send(copied.current.Load(), "q", labels(0, 5)...)
				time.Sleep(4 * countInterval)
				w.kill(copied)
				meanwhile(w, others)
				for _, h := range others {
					w.start(h)
				}
				time.Sleep(2 * startPatience)

				store, options := w.openStore(copied, older)
				defer func() { w.must(store.Close()) }()
				_, err := Start(w.t.Context(), Options{
					Name: copied.address, Network: w.network.newEndpoint(copied.address), Listen: copied.address, Store: store, Log: options.Log, Topology: options,
				})
				if err != mesh.ErrOutdated { //nolint:errorlint // it is not wrapped
					w.t.Fatalf("it starts with the error %v", err)
				}

				w.start(copied) // on its true folder
				w.awaitHealth()
				w.wantContents(copied.current.Load(), "q", labels(0, 5))
			})
		})
	}
}
