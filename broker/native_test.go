package broker_test

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	client "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost/publish"
)

func TestANativeFormSurvivesDeadLetteringAndARestart(t *testing.T) {
	n := startTightNode(t, vfs.NewMem(), ampleFree)
	n.declare("dead", nil)
	n.declare("brief", client.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})

	p := amqp.Properties{Present: amqp.HasDeliveryMode, DeliveryMode: message.PersistentMode}
	sent := record.Content{RoutingKey: []byte("brief"), Properties: p.Append(nil), Body: []byte("body"), Protocol: 7, Native: []byte("sections")}
	n.must(message.Make(&sent, message.Published(&p, sent.BodySize())))
	var batch publish.Batch
	_, err := batch.Add(n.insides.Topology.VHost("/"), nil, []publish.Message{{Content: sent}})
	n.must(err)
	batch.Deliver(nil)
	n.awaitReady("dead", 1)
	n.stop()
	n.start()

	store := n.insides.Store
	if store.OpenedInFirstFormat() {
		t.Error("the first release would open the folder")
	}
	var stored record.Content
	store.Runs(record.Lane{Queue: n.queue("dead").ID()}, 0, 1)[0].Entries[0].Message.Open(&stored)
	if stored.Protocol != sent.Protocol || string(stored.Native) != "sections" {
		t.Errorf("the dead letter has the native form %q, of protocol %d", stored.Native, stored.Protocol)
	}
	got, _, err := n.Get("dead", true)
	n.must(err)
	if string(got.Body) != "body" || got.Headers["x-first-death-queue"] != "brief" {
		t.Errorf("a consumer of AMQP 0-9-1 gets %q with the headers %v", got.Body, got.Headers)
	}
}
