package conformance

import (
	"bytes"
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// traced returns a client of a vhost with the queue "q", and a consumer of its firehose.
func traced(t *testing.T) (*tenant, *client, consumer) {
	o := newTenant(t, &shared).permitAll()
	admin := o.admin()
	must(t, admin.declare("q"))
	must(t, admin.declare("firehose"))
	admin.bind("q", "amq.topic", "a.#")
	admin.bind("firehose", "amq.rabbitmq.trace", "#")
	admin.fill("q", "before")
	admin.wantBodies("q", "before")
	o.put("/api/vhosts/"+o.vhost, object{"tracing": true})
	return o, o.connect(), admin.consumeNoAck("firehose")
}

func wantTrace(t *testing.T, d amqp.Delivery, key string, headers table) {
	t.Helper()
	if node, _ := d.Headers["node"].(string); node == "" {
		t.Errorf("the trace names no node: %v", d.Headers)
	}
	equal(t, "trace", []any{d.Exchange, d.RoutingKey, d.Headers}, []any{"amq.rabbitmq.trace", key, with(headers, table{"node": d.Headers["node"]})})
}

func TestFirehose(t *testing.T) {
	t.Parallel()
	run(t, "publishes and deliveries", func(t *testing.T) {
		o, c, firehose := traced(t)
		common := table{
			"vhost": o.vhost, "user": o.user, "channel": int32(1), "connection": fmt.Sprintf("%s -> %s", c.conn.LocalAddr(), c.conn.RemoteAddr()),
			"exchange_name": "amq.topic", "routing_keys": []any{"a.b"},
			"properties": table{"content_type": "text/plain", "delivery_mode": int32(2), "headers": table{"n": int32(1)}},
		}
		m := withHeaders("m", table{"n": int32(1)})
		m.ContentType = "text/plain"
		must(t, c.send("amq.topic", "a.b", m))
		wantTrace(t, firehose.want("m"), "publish.amq.topic", with(common, table{"routed_queues": []any{"q"}}))
		must(t, c.get("q").Nack(false, true))
		wantTrace(t, firehose.want("m"), "deliver.q", with(common, table{"redelivered": int32(0)}))
		must(t, c.consume("q").want("m").Ack(false))
		wantTrace(t, firehose.want("m"), "deliver.q", with(common, table{"redelivered": int32(1)}))

		must(t, c.send("amq.topic", "nowhere", m))
		wantTrace(t, firehose.want("m"), "publish.amq.topic", with(common, table{"routed_queues": []any(nil), "routing_keys": []any{"nowhere"}}))
	})
	run(t, "large bodies", func(t *testing.T) {
		_, c, firehose := traced(t)
		for _, size := range []int{300 << 10, 5 << 20} {
			body := noise(size)
			c.publish("", "q", message{Body: body})
			c.wantBodies("q", string(body))
			for _, key := range []string{"publish.", "deliver.q"} {
				if d := firehose.next(); d.RoutingKey != key || !bytes.Equal(d.Body, body) {
					t.Errorf("got %s with %d bytes, want %s with the same %d", d.RoutingKey, len(d.Body), key, size)
				}
			}
		}
	})
	run(t, "only while it is on, and only in its vhost", func(t *testing.T) {
		o, c, firehose := traced(t)
		elsewhere := connect(t)
		elsewhere.fill(elsewhere.queue(), "elsewhere")
		c.fill("q", "on")
		o.put("/api/vhosts/"+o.vhost, object{"tracing": false})
		c.fill("q", "off")
		c.fill("firehose", "end")
		firehose.want("on", "end")
	})
}
