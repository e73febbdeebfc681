package export

import (
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

func TestExportThenImportGivesAnEqualExport(t *testing.T) {
	n := startNode(t)
	n.load(sample(t))
	n.do(topology.GlobalTextParameter(topology.ClusterID, "own"))
	n.do(topology.GlobalTextParameter("imported_definition_hash_value", "own"))
	yes := true
	n.do(topology.PutVHost{Name: "shop", Protected: &yes})
	n.do(topology.PutUser{Name: "by certificate"})
	in := func(name string, commands ...vhost.Command) {
		for _, c := range commands {
			n.do(topology.InVHost{VHost: name, Command: c})
		}
	}
	bind := func(source, queue, key string, arguments ...amqp.Field) vhost.Bind {
		return vhost.Bind{Binding: vhost.Binding{Source: source, Destination: queue, Key: key, Arguments: arguments}}
	}
	in("shop", vhost.EditQueue{Name: "orders.retry", Arguments: amqp.Table{{Name: "x-max-length", Value: int32(7)}, {Name: "x-message-ttl"}}})
	in("/", vhost.DeclareQueue{Name: "transient"}, bind(vhost.EventExchange, "transient", "#"),
		bind("amq.match", "transient", "", amqp.Field{Name: "n", Value: int8(1)}), bind("amq.match", "transient", "", amqp.Field{Name: "n", Value: int64(1)}),
		vhost.DeclareQueue{Name: "mine", Exclusive: true, Owner: 1}, vhost.Bind{Binding: bind("amq.topic", "mine", "#").Binding, Owner: 1},
		vhost.DeclareQueue{GeneratedName: "amq.gen-x"}, bind("amq.topic", "amq.gen-x", "#"),
		vhost.DeclareQueue{Name: "\xff"}, bind("amq.topic", "\xff", "#"), bind("amq.topic", "transient", "\xfe"))
	d := n.export(Scope{})
	wantLines(t, d.LeftOut, `key "\xfe"`, `queue "\xff"`, `queue "amq.gen-x"`)

	fresh := startNode(t)
	fresh.load(string(encode(d)))
	d.LeftOut = nil
	text := string(encode(d))
	if fresh.text() != text {
		t.Errorf("got\n%s\nwant\n%s", fresh.text(), text)
	}
	for part, want := range map[string]bool{
		`{"x-dead-letter-exchange":"orders","x-max-length":7,"x-queue-type":"classic"}`: true, `"protected_from_deletion":true`: true,
		`"source":"amq.rabbitmq.event"`: true, `"name":"amq.`: false, `"mine"`: false,
	} {
		if strings.Contains(text, part) != want {
			t.Errorf("the export has %s: %t", part, !want)
		}
	}
}

func TestOneVHostMovesToAnother(t *testing.T) {
	n := startNode(t)
	n.load(sample(t))
	sections := func(name string) string {
		d := n.export(Scope{VHost: name})
		return string(encode([]any{d.Limits, d.Parameters, d.Policies, d.Queues, d.Exchanges, d.Bindings}))
	}
	text := string(encode(n.export(Scope{VHost: "shop"})))
	if strings.Contains(text, `"vhost"`) || strings.Contains(text, `"users"`) || strings.Contains(text, "orders.facts") {
		t.Errorf("the export is %s", text)
	}
	_, err := Import(n.Topology, []byte(text), Options{VHost: "/"})
	if n.must(err); sections("/") != sections("shop") {
		t.Errorf("got\n%s\nwant\n%s", sections("/"), sections("shop"))
	}
	report, err := Import(n.Topology, []byte(`{"users": [{"name": "u"}], "queues": [{"name": "q", "vhost": "shop"}]}`), Options{VHost: "/"})
	n.must(err)
	wantLines(t, report.Notices, "users is ignored", "1 of the queues name another vhost")
	if n.User("u") != nil || n.VHost("shop").FindQueue("q") != nil || n.VHost("/").FindQueue("q") == nil {
		t.Errorf("the import reached outside its vhost: %s", n.text())
	}
}

func TestExportForRabbitMQ(t *testing.T) {
	n := startNode(t)
	n.load(sample(t))
	wantLines(t, n.export(Scope{ForRabbitMQ: true}).LeftOut)
	n.load(`{"policies": [{"vhost": "/", "name": "ha", "pattern": "", "definition": {"ha-mode": "all"}},
			{"vhost": "/", "name": "mixed", "pattern": "", "definition": {"ha-mode": "all", "expires": 100000, "cache-size": 5, "delayed-message": true}}],
		"parameters": [{"vhost": "/", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 2, "max-connections": 9}},
			{"vhost": "/", "component": "operator_policy", "name": "op", "value": {"pattern": "", "definition": {"ha-mode": "all", "max-length": 1}}}],
		"queues": [{"vhost": "/", "name": "c", "arguments": {"x-delivery-limit": 3, "x-max-priority": 3, "own": 1}},
			{"vhost": "/", "name": "q", "arguments": {"x-queue-type": "quorum", "x-max-priority": 3, "x-overflow": "reject-publish-dlx"}},
			{"vhost": "/", "name": "t", "auto_delete": true, "arguments": {"x-queue-type": "quorum", "void": [null]}}],
		"bindings": [{"vhost": "/", "source": "amq.match", "destination": "c", "destination_type": "queue", "arguments": {"has": null}},
			{"vhost": "/", "source": "amq.direct", "destination": "c", "destination_type": "queue", "arguments": {"has": null}}]}`)
	before := n.text()
	d := n.export(Scope{VHost: "/", ForRabbitMQ: true})
	wantLines(t, d.LeftOut, `binding of exchange "amq.match"`, `cache-size of policy "mixed"`, `delayed-message of policy "mixed"`,
		`ha-mode of "operator_policy"`, `ha-mode of policy "ha"`, `ha-mode of policy "mixed"`, "max-queues",
		`policy "ha" in vhost "/", of which nothing is left`, `"has" of binding of exchange "amq.direct"`, `"void" of queue "t"`,
		`the type quorum of queue "t"`, `x-delivery-limit of queue "c"`,
		`x-max-priority of queue "q"`, `x-overflow reject-publish-dlx of queue "q"`)
	var got []string
	for _, value := range []any{
		d.Queues[0].Arguments, d.Queues[1].Arguments, d.Queues[2].Arguments, d.Policies, d.Parameters[0].Value, d.Parameters[1].Value, d.Bindings,
	} {
		got = append(got, string(encode(value)))
	}
	wantLines(t, got, `{"own":1,"x-max-priority":3,"x-queue-type":"classic"}`, `{"x-overflow":"reject-publish","x-queue-type":"quorum"}`,
		`{"x-queue-type":"classic"}`, `[{"name":"mixed","pattern":"","apply-to":"all","definition":{"expires":100000},"priority":0}]`,
		`"definition":{"max-length":1}`, `{"max-connections":9}`,
		`[{"source":"amq.direct","destination":"c","destination_type":"queue","routing_key":"","arguments":{}}]`)
	if n.text() != before {
		t.Errorf("the export changed the node to %s", n.text())
	}
}

func TestExportForRabbitMQHasNoDelaysOrDeduplication(t *testing.T) {
	n := startNode(t)
	n.load(`{"vhosts": [{"name": "/"}], "policies": [{"vhost": "/", "name": "p", "pattern": "none", "definition": {"max-length": 1, "delayed-message": true,
			"delayed-retry-type": "all", "delayed-retry-min": 1, "delayed-retry-max": 2, "delayed-retry-multiplier": 2,
			"message-deduplication": true, "deduplication-header": "id", "cache-size": 1, "cache-ttl": 1}}],
		"exchanges": [{"vhost": "/", "name": "both", "type": "x-delayed-message", "arguments": {"x-delayed-type": "x-message-deduplication"}},
			{"vhost": "/", "name": "later", "type": "x-delayed-message", "arguments": {"x-delayed-type": "headers", "own": 1}},
			{"vhost": "/", "name": "once", "type": "x-message-deduplication"}],
		"bindings": [{"vhost": "/", "source": "later", "destination": "once", "destination_type": "exchange", "arguments": {"has": null}}]}`)
	d := n.export(Scope{VHost: "/", ForRabbitMQ: true})
	wantLines(t, d.LeftOut, `binding of exchange "later"`, "cache-size", "cache-ttl", "deduplication-header", "delayed-message of policy", "delayed-retry-max",
		"delayed-retry-min", "delayed-retry-multiplier", "delayed-retry-type", "message-deduplication of policy",
		`x-delayed-message of exchange "both"`, `x-delayed-message of exchange "later"`,
		`x-message-deduplication of exchange "both"`, `x-message-deduplication of exchange "once"`)
	var got []string
	for _, x := range d.Exchanges {
		got = append(got, x.Name+" "+x.Type+" "+string(encode(x.Arguments)))
	}
	wantLines(t, append(got, string(encode(d.Policies[0].Definition))), "both fanout {}", `later headers {"own":1}`, "once fanout {}", `{"max-length":1}`)
}
