package ctl

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestDiagnosisVerbs(t *testing.T) {
	overBothTransports(t, func(t *testing.T, n node) {
		n.prints("Nothing needs attention.\n", "list_attention")
		c := n.dial("guest:guest", "/", "billing")
		_, err := c.QueueDeclare("captures", false, false, false, false, amqp.Table{"x-dead-letter-exchange": "dead"})
		must(t, err)
		must(t, c.QueueBind("captures", "capture", "amq.direct", false, nil))
		for _, key := range []string{"Capture", "capture", "capture"} {
			must(t, c.Publish("amq.direct", key, false, false, amqp.Publishing{}))
		}
		must(t, c.Qos(1, 0, false))
		deliveries, err := c.Consume("captures", "worker", false, false, false, false, nil)
		must(t, err)
		<-deliveries
		channel := fmt.Sprintf("%s -> %s (1)", c.conn.LocalAddr(), c.conn.RemoteAddr())

		n.prints("It grows by …prefetch limit…\nThe oldest ready message has waited …\nAdvice: …\nPublisher: 'billing 127.0.0.1:…' of user 'guest': 2 since 20…Z\n"+
			"Consumer: 'worker' on '"+channel+"': at_prefetch. It holds 1 message for …\n", "diagnose_queue", "captures")
		n.prints(`{…"oldest_message_age":…}`+"\n", "diagnose_queue", "captures", "--formatter", "json")
		n.eventually("stuck. It holds 1 message…\nDelivery 1: since 20…\n", "diagnose_consumer", channel, "worker", "--stuck-after", "1")
		n.prints("critical: queue 'captures' in vhost '/': Consumer \"worker\" holds…warning: exchange 'amq.direct' in vhost '/': 1 message…", "list_attention", "--stuck-after", "1")
		n.prints("Dry run: nothing is changed.\nNo message or queue is removed.\n", "take_back", channel, "worker", "--dry-run")
		const destroyed = "1 message will be destroyed at once. The dead-letter exchange \"dead\" does not exist.\n"
		n.prints(destroyed, "-q", "edit_queue", "captures", `{"x-max-length":0}`, "--dry-run")
		n.prints("…\nIn queue 'captures': "+destroyed, "set_policy", "none", "^captures", `{"max-length":0}`, "--dry-run")
		n.prints("Messages taken back: 1.\n", "take_back", channel, "worker")
		n.prints("paused. …", "diagnose_consumer", channel, "worker")
		n.prints("20…Z\t/\tamq.direct\tCapture\t1\tguest\t127.0.0.1:…\n", "-s", "list_unroutable")
		n.prints("It reaches no queue. …\nExchange 'amq.direct' (direct): Its one binding does not match.\n"+
			"  near queue 'captures': The key \"Capture\" differs from \"capture\" only in case.\nQueues: []\n", "explain_route", "amq.direct", "Capture")
		n.prints("…Queues: […\"captures\"…]\n", "explain_route", "", "", `{"CC":["captures"]}`)
		n.prints("queue:captures -> exchange:dead (dead_letter)\nexchange:amq.direct -> queue:captures (binding 'capture')\nexchange:dead does not exist\n",
			"show_routes", "queue", "captures")
		n.prints("No binding, alternate exchange or dead-letter path leads to or from it.\n", "show_routes", "exchange", "amq.topic")
		if _, err := c.QueueDeclarePassive("absent", false, false, false, false, nil); err == nil {
			t.Fatal("an absent queue was found")
		}
		n.prints("404\tqueue.declare\tbilling\n", "-s", "list_channel_errors", "-p", "/", "code", "method", "client_name")

		n.fails(exitData, "Error: There is no consumer …", "take_back", channel, "worker")
		n.fails(exitData, "Error: No such queue …", "diagnose_queue", "absent")
		n.fails(exitData, "Error: No such exchange …", "explain_route", "absent", "key")
		n.fails(exitData, "Error: Virtual host 'absent' …", "list_attention", "-p", "absent")
		n.fails(exitData, "Error: depth must be …", "show_routes", "queue", "captures", "--depth", "99")
		n.fails(exitUsage, "Error: KIND must be …", "show_routes", "binding", "captures")
	})
}

func TestDryRunsOfPolicies(t *testing.T) {
	overBothTransports(t, func(t *testing.T, n node) {
		_, err := n.dial("guest:guest", "/", "").QueueDeclare("orders", false, false, false, false, amqp.Table{"x-message-ttl": 30000})
		must(t, err)
		n.prints("", "-q", "set_policy", "limits", "^orders", `{"max-length":1000000}`)
		const displaced = "It changes the settings of 1 queue. 1 loses a setting.\nqueue 'orders'\n  max-length: 1000000 (policy) -> unset\n"
		const ignored = "  message-ttl is ignored. The argument's 30000 holds instead.\n"
		n.prints("Dry run: nothing is changed.\n"+displaced+ignored, "set_policy", "ttl", "^orders", `{"message-ttl":120000}`, "--priority", "1", "--dry-run")
		n.prints(displaced, "-q", "clear_policy", "limits", "--dry-run")
		n.prints("…-> 5 (operator policy)\n", "set_operator_policy", "cap", "^orders", `{"max-length":5}`, "--dry-run")
		n.fails(exitUnavailable, "Error: Parameter does not exist\n", "clear_operator_policy", "cap", "--dry-run")
		n.stdin = `{"policies":[{"vhost":"/","name":"ttl","pattern":"^orders","priority":1,"definition":{"message-ttl":120000}}]}`
		n.prints("add policy …\nEffect of the policies in vhost '/':\n"+displaced+ignored, "-q", "import_definitions", "--dry-run")
		n.prints(`{…"policy_effects":…"losing":…}`+"\n", "import_definitions", "--dry-run", "--formatter", "json")
		n.prints("/\tlimits\t^orders\tall\t{\"max-length\":1000000}\t0\n", "-s", "list_policies")
	})
}
