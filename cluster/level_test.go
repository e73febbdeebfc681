package cluster

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/vhost"
)

// withOldCluster runs a test on three nodes that know only the first level.
func withOldCluster(t *testing.T, test func(*world)) {
	withWorld(t, *firstSeed, 3, func(w *world) {
		for _, h := range w.hosts {
			h.knows = mesh.FirstLevel
		}
		w.startAll()
		test(w)
	})
}

func (w *world) restartKnowing(h *host, level mesh.Level) {
	w.stop(h)
	h.knows = level
	w.start(h)
}

// wantLevel also wants the format of the same number.
func (w *world) wantLevel(want mesh.Level, hosts ...*host) {
	w.t.Helper()
	time.Sleep(5 * time.Second) // simulated, and ample for a level that is going to rise
	for _, h := range hosts {
		if got := h.current.Load().Level(); got != want {
			w.t.Errorf("%s is at level %d, want %d", h.address, got, want)
		}
		f, err := h.disk.Open("data/FORMAT")
		w.must(err)
		line, err := io.ReadAll(f)
		w.must(err)
		w.must(f.Close())
		if string(line) != fmt.Sprintf("leveret store %d\n", want) {
			w.t.Errorf("%s has the format %q at level %d", h.address, line, want)
		}
	}
}

func TestANewClusterStartsAtTheLatestLevel(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) { w.wantLevel(mesh.LatestLevel, w.hosts...) })
}

func TestTheLevelRisesOnlyWhenAllMembersAreConnectedAndKnowIt(t *testing.T) {
	t.Parallel()
	withOldCluster(t, func(w *world) {
		first, second, last := w.hosts[0], w.hosts[1], w.hosts[2]
		for _, h := range []*host{first, second} {
			w.restartKnowing(h, mesh.SecondLevel)
			w.awaitHealth()
		}
		w.wantLevel(mesh.FirstLevel, w.hosts...)

		w.stop(last)
		w.wantLevel(mesh.FirstLevel, first, second)

		// What the second has said before it went away does not count.
		w.stop(second)
		w.restartKnowing(last, mesh.SecondLevel)
		w.wantLevel(mesh.FirstLevel, first, last)
		w.restartKnowing(second, mesh.FirstLevel)
		w.awaitHealth()
		w.wantLevel(mesh.FirstLevel, w.hosts...)

		w.restartKnowing(second, mesh.SecondLevel)
		w.awaitHealth()
		w.wantLevel(mesh.SecondLevel, w.hosts...)

		w.cutPower(w.hosts...)
		w.start(first)
		time.Sleep(startPatience)
		w.wantLevel(mesh.SecondLevel, first)
	})
}

func TestAnOlderNodeIsNotLetIn(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b, old := w.hosts[0].current.Load(), w.addHost(4)
		old.knows = mesh.FirstLevel
		w.start(old)
		time.Sleep(time.Minute)
		if members := b.Members(); len(members) != 3 || old.current.Load() != nil {
			w.t.Errorf("the members are %+v", members)
		}
		if out := b.submit(proposal{Join: &joining{Name: old.address, Address: old.address, LastNode: 3}}); out.err == nil {
			w.t.Error("a request that was under way when the level rose is granted")
		}
	})
}

func TestARiseIsVoidOnceAnotherNodeHasJoined(t *testing.T) {
	t.Parallel()
	withOldCluster(t, func(w *world) {
		w.must(w.any(w.random).submit(proposal{Level: &levelRise{To: mesh.SecondLevel, LastNode: 2}}).err)
		w.wantLevel(mesh.FirstLevel, w.hosts...)
	})
}

func TestAtTheFirstLevelWhatAnExchangeStoresHasThreeReplicas(t *testing.T) {
	t.Parallel()
	withOldCluster(t, func(w *world) {
		b := w.any(w.random)
		_, err := b.vhost.Do(vhost.DeclareExchange{Name: "x", Type: "x-message-deduplication", Durable: true})
		w.must(err)
		w.awaitHealth()
		id := b.vhost.Delayed("x").ID()
		b.mu.Lock()
		replicas := b.placements[id].nodes()
		b.mu.Unlock()
		if len(replicas) != 3 {
			w.t.Errorf("it is on the nodes %v", replicas)
		}
	})
}
