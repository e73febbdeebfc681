package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// wipe starts a host again on an empty disk, and waits until it has all its replicas.
func (w *world) wipe(h *host) {
	w.kill(h)
	h.disk = vfs.NewCrashableMem()
	w.start(h)
	w.awaitHealth()
}

func TestSmallQueuesAreRefilledWithoutAConnectionEach(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		const queues = 100
		b := w.hosts[0].current.Load()
		for i := range queues {
			w.declare(b, fmt.Sprint(i))
			w.send(b, fmt.Sprint(i), labels(0, i%3)...)
		}
		w.awaitHealth()
		before := w.network.dials.Load()
		w.wipe(w.hosts[2])
		if dials := w.network.dials.Load() - before; dials >= queues/2 {
			w.t.Errorf("%d connections were made for %d queues", dials, queues)
		}
		w.wantEqualReplicas()

		w.cutPower(w.hosts...)
		w.startAll()
		w.wantEqualReplicas()
	})
}

func TestAQueueThatIsNotSmallIsRefilledBesideOneThatIs(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.hosts[0].current.Load()
		sizes := map[string]int{"small": 100, "over the limit": 40_000, "large bodies": 2 << 20}
		for name, size := range sizes {
			w.declare(b, name)
			b.publish("", name, size, labels(0, 2)...)()
		}
		w.wipe(w.hosts[2])
		w.wantEqualReplicas()
		w.kill(w.hosts[0])
		for name := range sizes {
			w.wantContents(w.hosts[2].current.Load(), name, labels(0, 2))
		}
	})
}

func TestASmallSnapshotReplacesWhatAReplicaHad(t *testing.T) {
	t.Parallel()
	withWorld(t, *firstSeed, 3, func(w *world) {
		w.logForTheAbsent = 1
		w.startAll()
		b := w.hosts[0].current.Load()
		w.declare(b, "0")
		w.send(b, "0", labels(100, 5)...)
		w.wantEqualReplicas()
		w.stop(w.hosts[2])
		w.wantContents(b, "0", labels(100, 5))
		w.passThrough(b, 1, 5, 10_000)
		w.send(b, "0", labels(200, 1)...)
		w.start(w.hosts[2])
		w.awaitHealth()
		w.wantEqualReplicas()
	})
}

func TestASmallSnapshotThatIsDroppedIsSentAgain(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b, full := w.hosts[0].current.Load(), w.hosts[2]
		q := w.declare(b, "q")
		w.send(b, "q", labels(0, 3)...)
		w.kill(full)
		full.disk = vfs.NewCrashableMem()
		full.diskSize.Store(40 << 20) // less than a replica leaves free
		w.start(full)
		time.Sleep(20 * time.Second)
		if lanes := full.current.Load().store.Lanes(q.ID()); len(lanes) > 0 {
			w.t.Fatalf("with no room, it has taken %+v", lanes)
		}
		full.diskSize.Store(1 << 30)
		w.awaitHealth()
		w.wantEqualReplicas()
	})
}
