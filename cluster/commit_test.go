package cluster

import (
	"encoding/binary"
	"math"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/topology"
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

func TestPublishersThatEachWaitShareTheirCommits(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		const publishers, rounds = 32, 50
		w.declare(w.any(w.random), "q")
		leader, _ := w.around("q")
		b := leader.current.Load()
		time.Sleep(time.Second)

		before := b.replicas.Promises()
		var publishing sync.WaitGroup
		for p := range uint32(publishers) {
			publishing.Go(func() {
				for i := range uint32(rounds) {
					time.Sleep(time.Duration(p) * time.Microsecond)
					if confirmed := b.publish("", "q", 100, label{p, i})(); len(confirmed) != 1 {
						w.t.Errorf("message %d of publisher %d is not confirmed", i, p)
					}
				}
			})
		}
		publishing.Wait()
		if commits := b.replicas.Promises() - before; commits > rounds*3/2 {
			w.t.Errorf("%d rounds take %d commits", rounds, commits)
		}
	})
}

// cutPowerBeforeReplay has five messages confirmed, which only the logs then have, as they do what more does.
func (w *world) cutPowerBeforeReplay(more func()) (queue uint64, leader *host) {
	w.network.change(func() { w.network.maxDelay = time.Millisecond })
	b := w.any(w.random)
	q := w.declare(b, "q")
	w.awaitHealth()
	time.Sleep(time.Second) // the entry that begins a term is replayed at once, with any that come with it
	leader, _ = w.around("q")
	for _, l := range labels(0, 5) {
		w.send(b, "q", l)
	}
	more()
	time.Sleep(10 * time.Millisecond) // a confirm need not wait for the leader's own sync
	for _, h := range w.hosts {
		if runs := h.current.Load().storedRuns(q.ID()); runs > 0 {
			w.t.Fatalf("%s has replayed %d runs already", h.address, runs)
		}
	}
	w.cutPower(w.hosts...)
	return q.ID(), leader
}

func TestMessagesThatOnlyTheLogsHaveSurviveAPowerCutOfAllNodes(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.cutPowerBeforeReplay(func() {})
		w.startAll()
		w.wantContents(w.any(w.random), "q", labels(0, 5))
	})
}

func TestADamagedMemberThatIsDetachedKeepsEveryEntryThatCanBeRead(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		queue, leader := w.cutPowerBeforeReplay(func() {})
		store, _ := w.openStore(leader, leader.disk)
		second := replica.Applied(store, queue) + 2
		store.Write(func(w persist.ReplicaWriter) { w.DropLog(queue, second, second+1, 0) })
		w.must(store.Close())
		key := string(binary.BigEndian.AppendUint64([]byte("r"), queue))
		w.noteLoss(leader, key, key+"\xff")
		w.single(leader, func(b *boot) { w.wantContents(b, "q", append(labels(0, 1), labels(2, 3)...)) })
	})
}

func TestASalvageAndACheckOfAMemberIncludeWhatOnlyItsLogHas(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.any(w.random)
		w.declare(b, "gone")
		w.send(b, "gone", labels(0, 3)...)
		time.Sleep(time.Second)
		_, leader := w.cutPowerBeforeReplay(func() {
			_, err := b.vhost.FindQueue("gone").Purge()
			w.must(err)
		})
		dir, to := filepath.Join(t.TempDir(), "data"), filepath.Join(t.TempDir(), "salvaged")
		_, err := vfs.Clone(leader.disk, vfs.Default, "data", dir)
		w.must(err)
		checked, err := persist.Check(dir, &topology.Catalog{}, replica.LogReader{})
		if err != nil || checked.Messages != 5 || len(checked.Problems) > 0 {
			w.t.Errorf("the check finds %+v, %v, want five whole messages", checked, err)
		}
		_, err = persist.Salvage(dir, to, &topology.Catalog{}, replica.LogReader{})
		w.must(err)
		leader.disk = vfs.NewCrashableMem()
		_, err = vfs.Clone(vfs.Default, leader.disk, to, "data")
		w.must(err)
		w.single(leader, func(b *boot) {
			w.wantContents(b, "q", labels(0, 5))
			w.wantContents(b, "gone", nil)
		})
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
