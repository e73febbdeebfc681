package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	amqp "github.com/rabbitmq/amqp091-go"
)

func (n *node) fetch(path string) string {
	n.t.Helper()
	response, err := http.Get("http://guest:guest@" + n.addresses["http"] + path)
	must(n.t, err)
	body, err := io.ReadAll(response.Body)
	must(n.t, err)
	must(n.t, response.Body.Close())
	return string(body)
}

// wantDamage waits until the attention list says phrase, and the metric has the lost messages.
func (n *node) wantDamage(phrase string, lost int) {
	n.t.Helper()
	await(n.t, "the attention list says "+phrase, func() bool {
		list := n.fetch("/api/attention")
		return strings.Contains(list, `"code":"damage"`) && strings.Contains(list, phrase)
	})
	metric := fmt.Sprintf("\nleveret_damage_lost_messages_total %d\n", lost)
	await(n.t, "the metrics have"+metric, func() bool { return strings.Contains(n.fetch("/metrics"), metric) })
}

// spoil replaces the value of each chosen record of a stopped node, or with nil deletes it.
func spoil(t *testing.T, dir string, value []byte, chosen func(key, value []byte) bool) {
	t.Helper()
	db, err := pebble.Open(filepath.Join(dir, "store"), &pebble.Options{})
	must(t, err)
	it, err := db.NewIter(nil)
	must(t, err)
	batch := db.NewBatch()
	for it.First(); it.Valid(); it.Next() {
		switch {
		case !chosen(it.Key(), it.Value()):
		case value == nil:
			must(t, batch.Delete(it.Key(), nil))
		default:
			must(t, batch.Set(it.Key(), value, nil))
		}
	}
	if batch.Empty() {
		t.Fatal("no record is chosen")
	}
	must(t, it.Close())
	must(t, batch.Commit(nil))
	must(t, db.Close())
}

var junk = []byte{0xFF}

func holding(text string) func(key, value []byte) bool {
	return func(_, value []byte) bool { return bytes.Contains(value, []byte(text)) }
}

// under chooses by what follows a queue's id in a key.
func under(prefix ...byte) func(key, value []byte) bool {
	return func(key, _ []byte) bool { return key[0] == 'p' && bytes.HasPrefix(key[9:], prefix) }
}

func TestRunningNodeServesAroundDamage(t *testing.T) {
	t.Parallel()
	dir := writeOrders(t)
	n := start(t, dir)
	file := edit("store/*.sst", "order-010", flip)(t, dir)
	n.client().want("orders", slices.Delete(orders(0, orderCount), 10, 11)...)
	n.wantDamage(file, 1)
	n.stop()
	if !strings.Contains(n.output.String(), "damaged data is set aside") {
		t.Errorf("the log does not tell of it:\n%s", &n.output)
	}
	command(t, 0, checkArgs(dir))
	start(t, dir).wantDamage(file, 0)
}

// The node has written the body itself, so it does not read it ahead of the delivery.
func TestDamageInTheMiddleOfADeliveryEndsItOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := start(t, dir)
	c := n.client()
	c.declare("large", nil)
	c.declare("filler", nil)
	c.publish("large", largeBody+"its very end", "small")
	await(t, "the body is in a table", func() bool {
		c.publish("filler", strings.Repeat("y", 4<<20))
		tables, err := filepath.Glob(filepath.Join(dir, "store", "*.sst"))
		return err == nil && len(tables) > 2
	})
	file := edit("store/*.sst", "its very end", flip)(t, dir)
	// The body is read from memory until the flush that wrote its table has ended.
	await(t, "the delivery is broken off", func() bool {
		d, _, err := c.Get("large", false)
		if err != nil {
			return true
		}
		if string(d.Body) != largeBody+"its very end" {
			t.Fatalf("%d bytes were delivered, which are not the body", len(d.Body))
		}
		must(t, d.Nack(false, true))
		return false
	})
	await(t, "the connection has gone", func() bool { return n.fetch("/api/connections") == "[]" })
	n.wantDamage(file, 0)
	n.client().want("large", "small")
	n.wantDamage("lacks its piece", 1)
}

func TestDamagedStream(t *testing.T) {
	t.Parallel()
	whole := t.TempDir()
	n := start(t, whole)
	c := n.client()
	c.declare("log", amqp.Table{"x-queue-type": "stream"})
	c.publish("log", "first", "second", largeBody, "last")
	must(t, c.read("log", "reader", 1)[0].Ack(false))
	c.count("log")
	n.stop()
	all := []string{"0 first", "1 second", "2 a large", "3 last"}
	for _, tc := range []struct {
		name   string
		value  []byte
		chosen func(key, value []byte) bool
		says   string
		lost   int
		reads  []string
	}{
		{"a run", junk, holding("second"), "run 2", 1, all[2:]},
		{"a missing run", nil, holding("second"), "does not hold", 1, all[2:]},
		{"a large body", nil, func(key, _ []byte) bool { return key[0] == 'b' && len(key) == 14 && key[13] == 1 }, "lacks its piece", 1, []string{all[1], all[3]}},
		{"its state", junk, under(0), "made anew", 0, all[1:]},
		{"an offset", junk, under(3, 3), "kept offsets", 0, all},
	} {
		t.Run(tc.name, func(t *testing.T) {
			dir := copyStore(t, whole)
			spoil(t, dir, tc.value, tc.chosen)
			n := start(t, dir)
			c := n.client()
			c.publish("log", "after")
			c.wantStream("log", "reader", append(slices.Clone(tc.reads), "4 after")...)
			n.wantDamage(tc.says, tc.lost)
			if count := c.count("log"); count != 5-tc.lost {
				t.Errorf("the stream counts %d messages", count)
			}
			n.stop()
			command(t, 0, checkArgs(dir))
		})
	}
}

func TestDamagedDeduplicationKeysAreForgotten(t *testing.T) {
	t.Parallel()
	whole := t.TempDir()
	n := start(t, whole)
	c := n.client()
	c.declare("once", amqp.Table{"x-message-deduplication": true, "x-cache-size": 128})
	must(t, c.send("", "once", withKey("a", "first")))
	n.stop()
	for table, want := range [][]string{{"first", "second"}, {"first", "second"}, {"first"}} {
		dir := copyStore(t, whole)
		spoil(t, dir, junk, under(3, byte(table)))
		n := start(t, dir)
		c := n.client()
		must(t, c.send("", "once", withKey("a", "second")))
		must(t, c.send("", "once", withKey("a", "third")))
		c.want("once", want...)
		if table < 2 { // the list is read only to sweep
			n.wantDamage("deduplication", 0)
		}
		n.stop()
	}
}

func TestNodeStartsWithoutUnreadableDefinitions(t *testing.T) {
	t.Parallel()
	dir := writeOrders(t)
	spoil(t, dir, junk, func(key, _ []byte) bool {
		return string(key) == "dc" || string(key) == "dv/" || string(key) == "dw\x01/3orders"
	})
	n := start(t, dir)
	n.wantDamage("definitions (4) are left out", 0)
	c := n.client()
	c.want("large", largeBody, "small")
	c.declare("new", nil)
	c.want("new") // under a used id it would have the orders
	c.publish("quiet", "its own")
	c.want("new")
	n.stop()

	to := filepath.Join(t.TempDir(), "salvaged")
	command(t, statusDamagedRecord, checkArgs(dir, "--salvage", to))
	start(t, to).client().want("salvaged-1", orders(0, orderCount)...)
}

func TestStreamWithALostBlockKeepsItsOffsetsAndItsRetention(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := start(t, dir)
	n.client().declare("log", amqp.Table{"x-queue-type": "stream", "x-max-length-bytes": 6 * len(order(0))})
	n.client().publish("log", orders(0, 6)...)
	n.stop()
	start(t, dir).stop() // which turns the log into a table
	file := edit("store/*.sst", "order-002", flip)(t, dir)
	n = start(t, dir)
	c := n.client()
	c.wantStream("log", "early", "0 order-000", "1 order-001", "3 order-003", "4 order-004", "5 order-005")
	n.wantDamage(file, 1)
	c.publish("log", orders(6, 10)...)
	await(t, "the stream is trimmed", func() bool { return c.count("log") == 6 })
	n.client().wantStream("log", "late", "4 order-004", "5 order-005", "6 order-006")
	n.stop()
	command(t, 0, checkArgs(dir))
}
