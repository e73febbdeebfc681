package main

import (
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

const oneDay = 24 * 60 * 60 * 1000

// salvage runs each step on a new node, so that it gets a table of its own and
// the last the log. It then does the damage, and starts a node on what is saved.
func salvage(t *testing.T, harm damage, says string, steps ...func(*node, client)) (*node, client) {
	t.Helper()
	dir, to := t.TempDir(), filepath.Join(t.TempDir(), "salvaged")
	for _, step := range steps {
		n := start(t, dir)
		step(n, n.client())
		n.stop()
	}
	harm(t, dir)
	command(t, statusDamagedFile, checkArgs(dir, "--salvage", to), says)
	command(t, 0, checkArgs(to))
	n := start(t, to)
	t.Cleanup(func() {
		n.stop()
		command(t, 0, checkArgs(to))
	})
	return n, n.client()
}

func idle(*node, client) {}

func TestSalvagedStreamKeepsItsOffsets(t *testing.T) {
	t.Parallel()
	write := func(_ *node, c client) {
		c.declare("log", amqp.Table{"x-queue-type": "stream"})
		c.publish("log", orders(0, 5)...)
	}
	readUpTo := func(n int) func(*node, client) {
		return func(_ *node, c client) {
			must(c.t, c.read("log", "billing", n)[n-1].Ack(true))
			must(c.t, c.Close())
		}
	}
	t.Run("around a gap", func(t *testing.T) {
		n, c := salvage(t, edit("store/*.sst", "order-002", flip), "kept 4, lost at least 1", write, readUpTo(2), idle)
		c.publish("log", order(5))
		c.wantStream("log", "billing", "3 order-003", "4 order-004", "5 order-005")
		c.wantStream("log", "new", "0 order-000", "1 order-001", "3 order-003")
		n.api("PATCH", "queues/%2F/log", `{"arguments":{"x-max-length-bytes":11000}}`)
		await(t, "retention has passed the gap", func() bool { return c.count("log") == 2 })
		c.wantStream("log", "newer", "4 order-004")
	})
	t.Run("but none beyond a lost end", func(t *testing.T) {
		more := func(_ *node, c client) { c.publish("log", orders(5, 7)...) }
		_, c := salvage(t, edit("store/*.sst", "order-006", remove), "kept 5", write, more, readUpTo(7))
		c.publish("log", "new")
		c.wantStream("log", "billing", "5 new")
	})
}

func TestSalvageLetsALostMessageBeSentAgain(t *testing.T) {
	t.Parallel()
	write := func(_ *node, c client) {
		c.declare("orders", amqp.Table{"x-message-deduplication": true})
		for i := range 4 {
			must(c.t, c.send("", "orders", withKey(i, order(i))))
		}
	}
	_, c := salvage(t, edit("store/*.sst", "order-001", flip), "kept 3, lost at least 1", write, idle)
	for range 2 {
		must(t, c.send("", "orders", withKey(1, order(1))))
	}
	c.want("orders", order(0), order(2), order(3), order(1))
}

func TestSalvageOfWaitingMessages(t *testing.T) {
	t.Parallel()
	declare := func(_ *node, c client) {
		c.declare("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
		c.declare("clock", nil)
		must(c.t, c.ExchangeDeclare("delays", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "direct"}))
		must(c.t, c.QueueBind("full", "", "delays", false, nil))
		must(c.t, c.QueueBind("clock", "clock", "delays", false, nil))
	}
	write := func(_ *node, c client) {
		for i := range 4 {
			must(c.t, c.send("delays", "", delayedBy(oneDay+int64(i), order(i))))
		}
		must(c.t, c.send("delays", "", delayedBy(1, "refused")))
		must(c.t, c.send("delays", "clock", delayedBy(1, "tick")))
		must(c.t, c.next("clock").Ack(false))
		must(c.t, c.Close())
	}
	t.Run("names the exchange", func(t *testing.T) {
		salvage(t, edit("store/*.sst", "order-002", flip), `exchange "delays" in vhost "/": kept 4, lost at least 1`, declare, write, idle)
	})
	t.Run("whose exchange is lost puts them in a queue", func(t *testing.T) {
		_, c := salvage(t, edit("store/*.sst", "password-hash", remove), `"salvaged-3"`, declare, write, idle)
		c.want("salvaged-3", "refused")
		if waiting, err := c.QueuePurge("salvaged-3", false); err != nil || waiting != 4 {
			t.Errorf("%d messages wait: %v", waiting, err)
		}
	})
	t.Run("leaves an exchange that still delays", func(t *testing.T) {
		policy := func(name string) func(*node, client) {
			return func(n *node, c client) {
				n.api("PUT", "policies/%2F/"+name, `{"pattern":"^amq.fanout$","definition":{"delayed-message":true}}`)
				c.publish("clock", strings.ToUpper(name))
			}
		}
		// The first policy's commit also says where the exchange keeps its messages.
		_, c := salvage(t, edit("store/*.sst", "FIRST", remove), "Salvaged", declare, policy("first"), policy("second"))
		c.declare("bound", nil)
		must(t, c.QueueBind("bound", "", "amq.fanout", false, nil))
		must(t, c.send("amq.fanout", "", delayedBy(oneDay, "later")))
		c.want("bound")
	})
}
