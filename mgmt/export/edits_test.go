package export

import (
	"reflect"
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

func (n *node) inForce(vhostName, queue, key string) setting.Choice {
	return n.VHost(vhostName).FindQueue(queue).Settings()[key]
}

// editedOverPolicy has a queue whose edit raises the policy's limit, lowers its TTL, and removes an argument.
func editedOverPolicy(t *testing.T) *node {
	n := startNode(t)
	n.load(`{"policies": [{"vhost": "/", "name": "short", "pattern": "", "definition": {"max-length": 5, "message-ttl": 9000}}],
		"queues": [{"vhost": "/", "name": "orders", "arguments": {"x-max-length": 7, "x-expires": 600000}}]}`)
	n.do(topology.InVHost{VHost: "/", Command: vhost.EditQueue{Name: "orders", Arguments: amqp.Table{
		{Name: "x-max-length", Value: int64(5000)}, {Name: "x-message-ttl", Value: int64(8000)}, {Name: "x-expires"},
	}}})
	return n
}

func TestAnEditStaysInForceThroughAnExport(t *testing.T) {
	n := editedOverPolicy(t)
	fresh := startNode(t)
	fresh.load(n.text())
	fresh.restart()
	if got := fresh.inForce("/", "orders", "max-length"); got != (setting.Choice{Value: int64(5000), Source: setting.FromEdit}) {
		t.Errorf("max-length is %v", got)
	}
	got, want := fresh.VHost("/").FindQueue("orders").Settings(), n.VHost("/").FindQueue("orders").Settings()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("in force is %v, want %v", got, want)
	}
	// The application still declares what it first did.
	first := amqp.Table{{Name: "x-max-length", Value: int32(7)}, {Name: "x-expires", Value: int32(600000)}}
	fresh.do(topology.InVHost{VHost: "/", Command: vhost.DeclareQueue{Name: "orders", Durable: true, Arguments: first}})
	again := fresh.load(n.text())
	wantLines(t, append(again.Changes, again.Notices...))

	changed := startNode(t)
	changed.load(strings.Replace(n.text(), "5000", "6000", 1))
	if got := changed.inForce("/", "orders", "max-length").Value; got != int64(6000) {
		t.Errorf("after a change to the file's arguments, max-length is %v", got)
	}
}

func TestBadEditsFailTheImport(t *testing.T) {
	n := startNode(t)
	before := n.text()
	for keys, phrase := range map[string]string{
		`"edited": ["x-queue-type"]`:                                       "an edit can change only",
		`"edited": "x-max-length"`:                                         `"edited" must be a list`,
		`"edited": ["x-max-length"], "arguments": {"x-max-length": "ten"}`: "invalid arg 'x-max-length'",
		`"before_edits": {"x-max-length": 1}`:                              `which "edited" does not name`,
	} {
		_, err := Import(n.Topology, []byte(`{"queues": [{"vhost": "/", "name": "q", `+keys+`}]}`), Options{})
		if err == nil || !strings.Contains(err.Error(), phrase) || n.text() != before {
			t.Errorf("%s: got %v, want %q and no change", keys, err, phrase)
		}
	}
}

func TestExportForRabbitMQNamesWhatWillNotBeInForce(t *testing.T) {
	n := editedOverPolicy(t)
	n.load(`{"policies": [{"vhost": "/", "name": "letters", "pattern": "^jobs", "priority": 1,
			"definition": {"dead-letter-exchange": "dead", "delivery-limit": 3, "target-group-size": 5}}],
		"exchanges": [{"vhost": "/", "name": "later", "type": "topic", "arguments": {"x-delayed-exchange": true}}],
		"queues": [{"vhost": "/", "name": "jobs.classic", "arguments": {"x-message-deduplication": true}},
			{"vhost": "/", "name": "jobs.quorum", "edited": ["x-quorum-initial-group-size"],
				"arguments": {"x-queue-type": "quorum", "x-quorum-initial-group-size": 1}}]}`)
	d := n.export(Scope{ForRabbitMQ: true})
	wantLines(t, d.LeftOut,
		`the edit of x-max-length to 5000 of queue "orders" in vhost "/": RabbitMQ has no edits, so its policy's 5 will be in force`,
		`the edit of x-quorum-initial-group-size to 1 of queue "jobs.quorum"`,
		`the effect of x-delayed-exchange of exchange "later"`,
		`the effect of x-message-deduplication of queue "jobs.classic"`,
		`the whole policy of queue "jobs.classic" in vhost "/": RabbitMQ applies none with delivery-limit to a classic queue`)
	if text := string(encode(d.Queues)); strings.Contains(text, "edit") || !strings.Contains(text, `"x-max-length":5000`) {
		t.Errorf("the queues are %s", text)
	}
}

func TestQuorumQueuesOfRabbitMQ3GainNoDeliveryLimit(t *testing.T) {
	const rest = `"vhosts": [{"name": "v", "metadata": {"default_queue_type": "quorum"}}],
		"policies": [{"vhost": "v", "name": "p", "pattern": "by-policy", "definition": {"delivery-limit": 7}}],
		"parameters": [{"vhost": "v", "component": "operator_policy", "name": "op", "value": {"pattern": "by-operator", "definition": {"delivery-limit": 9}}}],
		"queues": [{"vhost": "v", "name": "plain", "arguments": {"x-queue-type": "quorum"}}, {"vhost": "v", "name": "untyped"},
			{"vhost": "v", "name": "by-argument", "type": "quorum", "arguments": {"x-delivery-limit": 5}},
			{"vhost": "v", "name": "by-policy", "type": "quorum"}, {"vhost": "v", "name": "by-operator", "type": "quorum"},
			{"vhost": "v", "name": "classic", "type": "classic"}]}`
	old := startNode(t)
	report := old.load(`{"rabbit_version": "3.13.7", ` + rest)
	wantLines(t, report.Notices, "-1 on 3 quorum queues", "no type for 1 queue,")
	for queue, want := range map[string]any{
		"plain": int64(-1), "untyped": int64(-1), "by-argument": int64(5), "by-policy": int64(7), "by-operator": int64(9), "classic": nil,
	} {
		if got := old.inForce("v", queue, "delivery-limit").Value; got != want {
			t.Errorf("%s has the limit %v, want %v", queue, got, want)
		}
	}
	asItsApplicationDoes := amqp.Table{{Name: "x-queue-type", Value: "quorum"}}
	old.do(topology.InVHost{VHost: "v", Command: vhost.DeclareQueue{Name: "plain", Durable: true, Arguments: asItsApplicationDoes}})
	again := old.load(`{"rabbit_version": "3.13.7", ` + rest)
	wantLines(t, append(again.Changes, again.Notices...))

	recent := startNode(t)
	wantLines(t, recent.load(`{"rabbit_version": "4.2.5", `+rest).Notices)
	if got := recent.inForce("v", "plain", "delivery-limit").Source; got != setting.FromDefault {
		t.Errorf("from RabbitMQ 4, the limit comes from the %s", got)
	}
}

func TestVoidThatRabbitMQExportedAsTextIsNamed(t *testing.T) {
	report := startNode(t).load(`{"queues": [{"vhost": "/", "name": "q"}], "bindings": [{"vhost": "/", "source": "amq.match",
		"destination": "q", "destination_type": "queue", "arguments": {"kind": "a", "tenant": "undefined", "any": null}}]}`)
	wantLines(t, report.Notices, `matches the text "undefined" in "tenant"`)
}
