package topology

import (
	"runtime"
	"testing"
	"time"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
)

func (n *node) awaitReady(queue string, want int64) {
	n.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); n.queue(queue).Status().Ready != want; runtime.Gosched() {
		if time.Now().After(deadline) {
			n.t.Fatalf("%s has %+v, want %d ready", queue, n.queue(queue).Status(), want)
		}
	}
}

func TestAtLeastOnceOutlastsEditsAndRestarts(t *testing.T) {
	n := startNode(t)
	n.do(declare("q", "x-queue-type", "quorum", "x-message-ttl", 0, "x-dead-letter-strategy", "at-least-once", "x-dead-letter-exchange", "missing"))
	var batch publish.Batch
	transient := record.Content{RoutingKey: []byte("q"), Properties: []byte{0, 0}, Body: []byte("m"), TTL: record.Never}
	_, err := batch.Add(n.VHost, nil, []publish.Message{{Content: transient}})
	n.must(err)
	batch.Deliver(nil)

	n.do(edit("q", "x-dead-letter-exchange", nil))
	n.restart()
	// A deletion first offers the letter again, with no exchange to take it.
	for deadline := time.Now().Add(20 * time.Second); n.queue("q").Status().Dead == 0 && time.Now().Before(deadline); {
		runtime.Gosched()
	}
	if _, err := n.Do(vhost.DeleteQueue{Name: "q", IfEmpty: true}); err == nil {
		t.Fatal("the waiting letter is gone")
	}

	n.do(declare("dead"), edit("q", "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "dead"))
	n.awaitReady("dead", 1)
	n.restart()
	n.wantBodies("dead", "m")
}
