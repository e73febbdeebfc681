package cluster

import (
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
)

func TestARiseOfLevelStatesTheWindowsOfTheFirst(t *testing.T) {
	t.Parallel()
	withOldCluster(t, func(w *world) {
		deduplicating := amqp.Field{Name: "x-message-deduplication", Value: true}
		w.declare(w.any(w.random), "old", deduplicating)
		for _, h := range w.hosts {
			w.restartKnowing(h, mesh.SecondLevel)
			w.awaitHealth()
		}
		w.wantLevel(mesh.SecondLevel, w.hosts...)
		w.declare(w.any(w.random), "new", deduplicating)
		w.restartKnowing(w.hosts[0], mesh.SecondLevel)
		w.awaitHealth()
		for _, h := range w.hosts {
			for name, want := range map[string]any{"old": int64(128), "new": nil} {
				if got := h.current.Load().vhost.FindQueue(name).Settings()["cache-size"].Value; got != want {
					w.t.Errorf("on %s, %s has the size %v, want %v", h.address, name, got, want)
				}
			}
		}
	})
}
