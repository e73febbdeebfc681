package conformance

import (
	"encoding/json"
	"net/http"
	"net/url"
	"testing"
)

func (b broker) publishOverHTTP(t *testing.T, queue string, properties object, body []byte) {
	t.Helper()
	answer := b.wantStatus(t, http.StatusOK, "POST", "/api/exchanges/"+url.PathEscape(b.uri.Vhost)+"/amq.default/publish", object{
		"routing_key": queue, "properties": properties, "payload": body, "payload_encoding": "base64",
	})
	equal(t, "routed", answer["routed"], any(true))
}

func (b broker) queuePath(name string) string {
	return "/api/queues/" + url.PathEscape(b.uri.Vhost) + "/" + name
}

func TestVoidValuesOverHTTP(t *testing.T) {
	t.Parallel()
	shared.needsHTTP(t)
	c, voids := connect(t), table{"void": nil, "empty": "", "nested": []any{nil, table{"void": nil}}}
	exchange, queue := c.exchange("headers", voids), c.queue(voids)
	c.bind(queue, exchange, "", voids)
	c.publish("", queue, withHeaders("", voids))

	vhost := url.PathEscape(shared.uri.Vhost)
	var bindings []struct{ Arguments object }
	must(t, json.Unmarshal(shared.call(t, "GET", "/api/bindings/"+vhost+"/e/"+exchange+"/q/"+queue, "").body, &bindings))
	var messages []struct{ Properties struct{ Headers object } }
	answer := shared.call(t, "POST", shared.queuePath(queue)+"/get", `{"ackmode":"ack_requeue_false","count":1,"encoding":"auto"}`)
	must(t, json.Unmarshal(answer.body, &messages))
	equal(t, "bindings and messages", []int{len(bindings), len(messages)}, []int{1, 1})

	for what, shown := range map[string]any{
		"the queue":    shared.wantStatus(t, http.StatusOK, "GET", shared.queuePath(queue), nil)["arguments"],
		"the exchange": shared.wantStatus(t, http.StatusOK, "GET", "/api/exchanges/"+vhost+"/"+exchange, nil)["arguments"],
		"the binding":  bindings[0].Arguments,
		"the message":  messages[0].Properties.Headers,
	} {
		fields, _ := shown.(object)
		delete(fields, "x-queue-type")
		equal(t, what, fields, object{"void": "undefined", "empty": "", "nested": []any{"undefined", object{"void": "undefined"}}})
	}
}

func TestMessagesOverHTTP(t *testing.T) {
	t.Parallel()
	run(t, "an AMQP client gets what was published", func(t *testing.T) {
		c, body := connect(t), noise(2<<20)
		queue := c.queue()
		shared.publishOverHTTP(t, queue, object{"content_type": "a/b", "priority": 3, "headers": object{"n": 7, "list": []string{"x"}}}, body)
		d := c.get(queue)
		equal(t, "properties", []any{d.ContentType, d.Priority, d.Headers["list"]}, []any{"a/b", uint8(3), []any{"x"}})
		equal(t, "the header n", d.Headers["n"], any(int64(7)))
		equal(t, "body", d.Body, body)
	})
	run(t, "a get shows what an AMQP client published", func(t *testing.T) {
		c := connect(t)
		queue := c.queue()
		c.publish("", queue, withHeaders("é", table{"h": "v"}), text("second"))
		answer := shared.call(t, "POST", shared.queuePath(queue)+"/get", `{"ackmode":"ack_requeue_false","count":1,"encoding":"auto"}`)
		var got []object
		must(t, json.Unmarshal(answer.body, &got))
		equal(t, "messages", got, []object{{
			"exchange": "", "routing_key": queue, "redelivered": false, "message_count": 1.0, "payload": "é", "payload_bytes": 2.0,
			"payload_encoding": "string", "properties": object{"delivery_mode": 2.0, "headers": object{"h": "v"}},
		}})
		c.wantBodies(queue, "second")
	})
	run(t, "publishes and gets outlast a kill, and are counted at once", func(t *testing.T) {
		needsOwnNode(t)
		dir, body := t.TempDir(), noise(2<<20)
		p := startNode(t, dir)
		p.wantStatus(t, http.StatusCreated, "PUT", p.queuePath("q"), object{"durable": true})
		p.publishOverHTTP(t, "q", object{"delivery_mode": 2}, []byte("taken"))
		p.publishOverHTTP(t, "q", object{"delivery_mode": 2}, body)
		equal(t, "status", p.call(t, "POST", p.queuePath("q")+"/get", `{"ackmode":"ack_requeue_false","count":1,"encoding":"auto"}`).status, http.StatusOK)
		must(t, p.kill())

		p = startNode(t, dir)
		totals := p.wantStatus(t, http.StatusOK, "GET", "/api/overview?columns=queue_totals.messages", nil)
		equal(t, "totals", totals, object{"queue_totals": object{"messages": 1.0}})
		detail := p.wantStatus(t, http.StatusOK, "GET", p.queuePath("q"), nil)
		equal(t, "counts", []any{detail["messages"], detail["messages_persistent"], detail["message_bytes"]}, []any{1.0, 1.0, float64(len(body))})
		if age, _ := detail["oldest_message_age"].(float64); age <= 0 {
			t.Errorf("the oldest message's age is %v", detail["oldest_message_age"])
		}
		equal(t, "body", p.connect(t).get("q").Body, body)
	})
}
