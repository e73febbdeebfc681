package mgmt

import (
	"net/http"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message/verbatim"
)

func TestReplayOfAHistoryWithALongKey(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("dead", "")
	n.declare("orders", "")
	death := amqp.Table{{Name: "queue", Value: "orders"}, {Name: "exchange", Value: ""}, {Name: "routing-keys", Value: []any{strings.Repeat("k", 300)}}}
	p := amqp.Properties{Present: amqp.HasHeaders, Headers: amqp.AppendField(nil, "x-death", []any{death})}
	head := verbatim.Head{RoutingKey: []byte("dead"), Properties: p.Append(nil), BodySize: 4}
	n.want(http.StatusOK, "POST", "/api/queues/home/dead/import", string(head.Append(nil))+"body")
	n.wantRepair("queues/home/dead/replay", "{}", "done 1 orders 1")
	ch := n.channel()
	for range 2 {
		d := n.take(ch, "orders")
		if string(d.Body) != "body" || d.RoutingKey != "dead" || d.Headers["x-death"] == nil {
			t.Fatalf("the replayed message is %+v", d)
		}
		n.must(d.Reject(true))
	}
}

func TestDeadLetterThatOutgrowsAFrameIsDelivered(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("dead", "")
	n.declare("orders", toDead)
	ch := n.channel()
	filler := strings.Repeat("x", int(n.Hub.Limits.FrameMax)-100)
	n.must(ch.Publish("", "orders", false, false, amqp091.Publishing{Headers: amqp091.Table{"own": filler}}))
	n.awaitCount("orders", "messages", 1)
	n.must(n.take(ch, "orders").Reject(false))
	n.awaitCount("dead", "messages", 1)
	if d := n.take(ch, "dead"); d.Headers["own"] != filler || d.Headers["x-death"] != nil {
		t.Errorf("the dead letter has %d headers, and the history %v", len(d.Headers), d.Headers["x-death"])
	}
}
