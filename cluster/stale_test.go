package cluster

import (
	"testing"

	"github.com/leveret/leveret/vhost"
)

func TestAConditionHoldsForANodeThatHasNotHeardOfTheQueue(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		asker, b := w.hosts[0], w.hosts[1].current.Load()
		w.isolate(asker)
		w.declare(b, "q")
		w.send(b, "q", labels(0, 5)...)
		answer := make(chan error, 1)
		go func() {
			_, err := asker.current.Load().vhost.Do(vhost.DeleteQueue{Name: "q", IfEmpty: true})
			answer <- err
		}()
		asker.current.Load().awaitProposal()
		w.network.heal()
		if err := <-answer; err == nil {
			w.t.Error("the deletion is not refused")
		}
		w.awaitHealth()
		if b.vhost.FindQueue("q") == nil {
			w.t.Fatal("the queue is gone, with its messages")
		}
		w.wantContents(b, "q", labels(0, 5))
	})
}
