package ctl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
)

func (c client) declare(t *testing.T, queue string, arguments amqp.Table) {
	_, err := c.QueueDeclare(queue, true, false, false, false, arguments)
	must(t, err)
}

func (c client) send(t *testing.T, exchange, key string, headers amqp.Table, bodies ...string) {
	must(t, c.Confirm(false))
	for _, body := range bodies {
		confirm, err := c.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{Headers: headers, Body: []byte(body), DeliveryMode: amqp.Persistent})
		must(t, err)
		confirm.Wait()
	}
}

func TestBrowsingAndRepairing(t *testing.T) {
	overBothTransports(t, func(t *testing.T, n node) {
		c := n.dial("guest:guest", "/", "")
		c.declare(t, "dead", nil)
		c.declare(t, "orders", amqp.Table{"x-max-length": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
		c.send(t, "", "orders", amqp.Table{"a": 1, "b": "x"}, `{"order":1}`, "two\x1b[2J", "\xff")
		n.eventually("dead\t3\norders\t0\n", "-s", "list_queues")
		n.prints("", "-q", "edit_queue", "orders", `{"x-max-length":1,"x-overflow":"reject-publish"}`)

		n.prints("Listing messages of 'dead' in vhost '/' ...\nid\tstate\trouting_key\tpayload_bytes\tpayload\n1-…\tready\tdead\t11\t{\"order\":1}\n2-…\ttwo\\x1b[2J\n3-…\t/w==\n", "list_messages", "dead")
		n.prints("7\torders\n", "-s", "list_messages", "dead", "payload_bytes", "replay_to", "--reverse", "--offset", "1", "--count", "1")
		n.prints("", "-s", "list_messages", "dead", "--header", "a=2", "--header", "b")
		ids := strings.Fields(n.prints("…", "-s", "list_messages", "dead", "id"))
		n.prints("id: 1-…\ndied: maxlen in 'orders', count 1, first at 2…Z\n\n{\n  \"order\": 1\n}\n", "show_message", "dead", ids[0])
		n.prints("…\n00000000  ff …|.|\n", "show_message", "dead", ids[2])

		file := filepath.Join(t.TempDir(), "dead.jsonl")
		n.prints("", "-q", "download_messages", "dead", file)
		n.fails(exitData, "Error: no queue 'none'…", "download_messages", "none", file)
		if text, err := os.ReadFile(file); err != nil || string(text) != n.prints("{…}\n{…}\n{…}\n", "download_messages", "dead", "-") {
			t.Errorf("the file has %q, %v", text, err)
		}

		n.fails(exitUsage, "Error: choose messages…", "delete_messages", "dead")
		n.fails(exitUsage, "Error: --search needs a value…", "delete_messages", "dead", "--search", "", "--state", "ready")
		n.fails(exitUsage, "Error: --body may be given once…", "delete_messages", "dead", "--body", "a", "--body", "b")
		n.fails(exitUsage, "Error: give --to-queue…", "move_messages", "dead", "--all")
		n.fails(exitData, "Error: no queue 'typo'…", "move_messages", "dead", "--all", "--to-queue", "typo")
		n.fails(exitData, "Error: Virtual host 'none' does not exist\n", "replay_messages", "dead", "-p", "none")
		n.want(outcome{0, "Would replay 1 of 3 chosen messages (11 bytes).\n  1 to 'orders'\nNot done: 2 that find their queue full…\n", "To act on just these, repeat the command with --preview-id …\n"},
			"replay_messages", "dead", "--dry-run")
		n.fails(exitData, "Error: …no finished preview \"unknown\"…", "-q", "replay_messages", "dead", "--preview-id", "unknown")
		n.prints("id\taction\tpreview\t…\treplay\ttrue\tdead\tdone\t3\t3\t1\n…", "-q", "list_repairs")
		n.fails(exitData, "Error: \"download\" is not the id of a message\n", "show_message", "dead", "download")
		n.want(outcome{exitData, "Replayed 1 of 3 chosen messages (11 bytes).\n  1 to 'orders'\nNot done: 2 that find their queue full, or would expire there at once.\n", "Error: some messages stay…"},
			"-q", "replay_messages", "dead")
		n.prints("Deleted 1 of 2 chosen messages (1 bytes).\nNot done: 1 that had left already.\n", "-q", "delete_messages", "dead", ids[0], ids[2])
		n.prints("{…\"done\":1,…}\n", "move_messages", "orders", "--search", "order", "--to-exchange", "amq.default", "--to-key", "dead", "--formatter", "json")
		n.prints("dead\t2\norders\t0\n", "-s", "list_queues")
	})
}

func TestARepairOutlastsItsCommandButNotItsNode(t *testing.T) {
	n := startNode(t, broker.Config{})
	c := n.dial("guest:guest", "/", "")
	c.declare(t, "q", nil)
	c.send(t, "", "q", nil, strings.Split(strings.Repeat("x", 100), "")...)
	slowly := []string{"-q", "move_messages", "q", "--all", "--to-queue", "q", "--rate", "1", "--detach"}
	id := strings.TrimSpace(n.prints("…\n", slowly...))
	n.prints(id+"\tmove\tfalse\tq\trunning\t…\t100\t…\n", "-s", "list_repairs")
	n.prints("Moved … chosen messages…", "cancel_repair", id)
	n.prints("cancelled\n", "-s", "list_repairs", "state")
	n.fails(exitData, "Error: No repair 'none'…", "cancel_repair", "none")
	n.prints("…\n", slowly...)
	n.prints("", "-q", "stop_app")
	n.prints("", "-q", "start_app")
	n.prints("", "-s", "list_repairs")
	n.prints("q\t100\n", "-s", "list_queues")
}

func TestDelayedMessagesAndOffsets(t *testing.T) {
	n := startNode(t, broker.Config{})
	c := n.dial("guest:guest", "/", "")
	must(t, c.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "direct"}))
	c.send(t, "later", "", amqp.Table{"x-delay": 3_600_000}, "soon")
	n.prints("delayed\tsoon\n", "-s", "list_messages", "--in-exchange", "later", "state", "payload")
	n.prints("", "-q", "purge_exchange", "later")
	n.prints("", "-s", "list_messages", "--in-exchange", "later")
	n.fails(exitData, "Error: …delays nothing…", "purge_exchange", "amq.topic")

	c.declare(t, "log", amqp.Table{"x-queue-type": "stream"})
	c.send(t, "", "log", nil, "0", "1", "2")
	n.prints("2\t2\n", "-s", "list_messages", "log", "--stream-offset", "2", "stream_offset", "payload")
	for to, want := range map[string]string{"1": "1\t2", "next": "3\t0", "2001-01-01T00:00:00Z": "0\t3", "-1": "2\t1"} {
		n.prints("", "-q", "set_stream_offset", "log", "billing", to)
		n.prints("name\toffset\tlag\tconsumers\nbilling\t"+want+"\t0\n", "-q", "list_stream_offsets", "log")
	}
	n.fails(exitData, "Error: …first, last, next…", "set_stream_offset", "log", "billing", "soon")
	n.prints("", "-q", "delete_stream_offset", "log", "billing")
	n.fails(exitData, "Error: the stream keeps no offset for 'billing'\n", "delete_stream_offset", "log", "billing")
}
