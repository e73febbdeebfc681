package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/vhost"
)

func (w *world) declareWithTwoMirrors(name string) {
	b := w.hosts[0].current.Load()
	mirrors := amqp.Table{{Name: "ha-mode", Value: "exactly"}, {Name: "ha-params", Value: int64(2)}}
	_, err := b.vhost.Do(vhost.SetPolicy{Name: "ha", Pattern: ".", ApplyTo: "queues", Definition: mirrors})
	w.must(err)
	w.declare(b, name)
}

// wantPlaced wants every node to have the queue placed on so many nodes, by its first placement.
func (w *world) wantPlaced(name string, want int) {
	w.t.Helper()
	for _, h := range w.hosts {
		b := h.current.Load()
		q, _ := b.surveyQueue(b.vhost.FindQueue(name).ID())
		if len(q.Replicas) != want || q.Generation != 1 {
			w.t.Errorf("%s has the placement %+v, want %d replicas from the start", h.address, q.Placement, want)
		}
	}
}

func (w *world) wantConfirmWithoutFirstNode(queue string) {
	w.t.Helper()
	w.kill(w.hosts[0])
	w.eventually("the queue confirms", time.Minute, func() error {
		if confirmed := w.hosts[1].current.Load().publish("", queue, 100, label{publisher: 1})(); len(confirmed) == 0 {
			return fmt.Errorf("%s confirms nothing", queue)
		}
		return nil
	})
}

func TestTwoMirrorsBearTheLossOfANode(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.wantLevel(mesh.SecondLevel, w.hosts...)
		w.declareWithTwoMirrors("orders")
		w.wantPlaced("orders", 3)
		w.awaitHealth()
		w.wantConfirmWithoutFirstNode("orders")
	})
}

func TestTwoMirrorsGetAThirdReplicaOnlyAtTheSecondLevel(t *testing.T) {
	t.Parallel()
	withOldCluster(t, func(w *world) {
		for _, h := range w.hosts[:2] {
			w.restartKnowing(h, mesh.SecondLevel)
			w.awaitHealth()
		}
		w.declareWithTwoMirrors("orders")
		w.wantLevel(mesh.FirstLevel, w.hosts...)
		w.wantPlaced("orders", 2)

		w.restartKnowing(w.hosts[2], mesh.SecondLevel)
		w.awaitHealth() // which wants all three
		w.wantConfirmWithoutFirstNode("orders")
	})
}
