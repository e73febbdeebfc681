package cluster

import (
	"math"
	"testing"
	"time"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost/backend"
)

func (b *boot) storedRuns(queue uint64) int {
	return len(b.store.Runs(record.Lane{Queue: queue}, 0, math.MaxInt))
}

func TestAConfirmCostsEachReplicaOneSyncAndItsDeliveryNoOther(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		const messages = 50
		w.declare(w.any(w.random), "q")
		w.awaitHealth()
		leader, _ := w.around("q")
		b := leader.current.Load()
		r, err := b.consume(w.t, "q", backend.Consume{Prefetch: messages})
		w.must(err)
		time.Sleep(time.Second)

		before := map[*host]uint64{}
		for _, h := range w.hosts {
			before[h] = w.syncsOf(h.current.Load())
		}
		start := time.Now()
		for _, l := range labels(0, messages) {
			w.send(b, "q", l)
			confirmedAt := time.Now()
			if d := w.next(r); d.label != l || time.Since(confirmedAt) > 0 {
				w.t.Fatalf("%v comes %v after the confirm of %v", d.label, time.Since(confirmedAt), l)
			}
		}
		ofPromiseCounts := uint64(time.Since(start)/countInterval) + 1
		for _, h := range w.hosts {
			if syncs := w.syncsOf(h.current.Load()) - before[h]; syncs > messages+ofPromiseCounts {
				w.t.Errorf("%s has synced %d times for %d messages", h.address, syncs, messages)
			}
		}
	})
}

func TestMessagesThatOnlyTheLogsHaveSurviveAPowerCutOfAllNodes(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.network.change(func() { w.network.maxDelay = time.Millisecond })
		b := w.any(w.random)
		q := w.declare(b, "q")
		w.awaitHealth()
		for _, l := range labels(0, 5) {
			w.send(b, "q", l)
		}
		for _, h := range w.hosts {
			if runs := h.current.Load().storedRuns(q.ID()); runs > 0 {
				w.t.Fatalf("%s has replayed %d runs already", h.address, runs)
			}
		}
		w.cutPower(w.hosts...)
		w.startAll()
		w.wantContents(w.any(w.random), "q", labels(0, 5))
	})
}

func TestEveryReplicaReplaysItsLogOnceTheQueueIsQuiet(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.any(w.random)
		q := w.declare(b, "q")
		w.awaitHealth()
		w.send(b, "q", labels(0, 1)...)
		time.Sleep(time.Second)
		for _, h := range w.hosts {
			if runs := h.current.Load().storedRuns(q.ID()); runs != 1 {
				w.t.Errorf("%s has %d runs, want 1", h.address, runs)
			}
		}
	})
}
