package broker_test

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
)

func TestTracedConsumerGoesOnWhileItsTracesAreStuck(t *testing.T) {
	// Together they are more than a queue may have unwritten.
	const count, size = 6, 900_000
	n := startTightNode(t, vfs.NewMem(), ampleFree)
	n.declare("traces", nil)
	n.must(n.QueueBind("traces", "#", vhost.TraceExchange, false, nil))
	n.mu.Lock() // no commit ends meanwhile
	defer n.mu.Unlock()
	n.send(n.Channel, "", "traces", 1, 8, nil)
	n.awaitReady("traces", 1)

	content := record.Content{Properties: []byte{0, 0}, Body: make([]byte, size), TTL: record.Never}
	start := time.Now()
	go func() {
		for range count + 1 {
			publish.TraceDelivery(n.insides.Topology.VHost("/"), publish.Origin{}, "q", content.Append(nil), false)
		}
	}()
	n.awaitReady("traces", 1+count+1)
	if time.Since(start) < time.Second {
		t.Error("the consumer was not slowed down")
	}
}
