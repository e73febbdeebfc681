package main

import (
	"encoding/json"
	"errors"
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

const fixture = "../../testdata/store-format-1"

var (
	regenerate = flag.Bool("regenerate", false, "write the stored fixture, or the list of exported names, anew")

	largeBody = strings.Repeat("a large body. ", 80_000)
	// exchangeKinds gives each a binding key that the routing key "1" matches.
	exchangeKinds = map[string]string{
		"direct": "1", "fanout": "", "topic": "*", "headers": "", "x-consistent-hash": "1", "x-modulus-hash": "", "x-random": "",
	}
	// fixtureRoutes is what is put over HTTP, in order, and must read the same for good.
	fixtureRoutes = [][2]string{
		{"vhosts/shop", `{"description":"the shop","tags":["live"],"default_queue_type":"quorum"}`},
		{"users/billing", `{"password_hash":"kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR","hashing_algorithm":"rabbit_password_hashing_sha256","tags":["monitoring"]}`},
		{"permissions/shop/billing", `{"configure":"^c","write":"^w","read":"^r"}`},
		{"topic-permissions/shop/billing", `{"exchange":"amq.topic","write":"^a","read":"^b"}`},
		{"global-parameters/region", `{"value":{"name":"north"}}`},
		{"parameters/federation-upstream/shop/far", `{"value":{"uri":"amqp://127.0.0.1:1","max-hops":2}}`},
		{"policies/%2F/cap", `{"pattern":"^capped$","definition":{"max-length":2}}`},
		{"operator-policies/%2F/limit", `{"pattern":"^capped$","apply-to":"queues","definition":{"max-length-bytes":999}}`},
	}
	fixtureHeaders = amqp.Table{"kind": "fixture", "n": int32(7)}
	fixtureKeys    = []any{"text", int32(7), strings.Repeat("hashed", 10)}
	fixtureQueues  = map[string]amqp.Table{
		"routed": nil, "plain": nil, "large-1": nil, "large-2": nil, "capped": nil, "expired": nil,
		"ranked":   {"x-max-priority": int32(9)},
		"returned": {"x-queue-type": "quorum"},
		"timed":    {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "expired"},
		"parked":   {"x-queue-type": "quorum", "x-dead-letter-exchange": "late", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"},
		"released": nil, "screened": nil,
		"retried": {"x-delayed-retry-type": "all", "x-delayed-retry-min": 1, "x-delayed-retry-multiplier": 1e12},
		"unique":  {"x-message-deduplication": true},
		"log":     {"x-queue-type": "stream", "x-max-length-bytes": 6},
	}
)

func (n *node) api(method, path, body string) string {
	n.t.Helper()
	r, err := http.NewRequest(method, "http://guest:guest@"+n.addresses["http"]+"/api/"+path, strings.NewReader(body))
	must(n.t, err)
	response, err := http.DefaultClient.Do(r)
	must(n.t, err)
	text, err := io.ReadAll(response.Body)
	must(n.t, err)
	if must(n.t, response.Body.Close()); response.StatusCode >= 300 {
		n.t.Fatalf("%s %s: %s %s", method, path, response.Status, text)
	}
	return string(text)
}

// wantFields looks at a route's object, or at the only one in its list.
func (n *node) wantFields(path, fields string) {
	n.t.Helper()
	var got, want map[string]any
	must(n.t, json.Unmarshal([]byte(strings.Trim(n.api("GET", path, ""), "[]\n")), &got))
	must(n.t, json.Unmarshal([]byte(fields), &want))
	for name, value := range want {
		if !reflect.DeepEqual(got[name], value) {
			n.t.Errorf("%s has %s %v, want %v", path, name, got[name], value)
		}
	}
}

// writeFixture runs a node twice, so that the store has a table and a log.
func writeFixture(t *testing.T) {
	dir := t.TempDir()
	n := start(t, dir)
	c := n.client()
	for name, arguments := range fixtureQueues {
		c.declare(name, arguments)
	}
	for kind, key := range exchangeKinds {
		must(t, c.ExchangeDeclare(kind, kind, true, false, false, false, nil))
		must(t, c.QueueBind("routed", key, kind, false, amqp.Table{"kind": "fixture"}))
	}
	must(t, c.ExchangeDeclare("inner", "fanout", true, false, true, false, nil))
	must(t, c.ExchangeDeclare("outer", "direct", true, false, false, false, amqp.Table{"alternate-exchange": "fanout"}))
	must(t, c.ExchangeBind("inner", "in", "outer", false, nil))
	must(t, c.QueueBind("large-1", "", "inner", false, nil))
	must(t, c.QueueBind("large-2", "", "inner", false, nil))
	for _, route := range fixtureRoutes {
		n.api("PUT", route[0], route[1])
	}
	n.api("PUT", "vhost-limits/shop/max-queues", `{"value":77}`)
	n.api("PUT", "user-limits/billing/max-channels", `{"value":88}`)
	must(t, c.send("outer", "in", amqp.Publishing{Body: []byte(largeBody), ContentType: "text/plain", Headers: fixtureHeaders}))
	c.publish("capped", "dropped", "old", "new")
	c.publish("returned", "twice")
	for _, priority := range []uint8{1, 9, 0, 5} {
		must(t, c.send("", "ranked", amqp.Publishing{Priority: priority, Body: []byte{'0' + priority}}))
	}
	// One transaction is one run, so that settling part of it leaves marks.
	c = n.transaction()
	for _, body := range []string{"held", "settled", "fresh"} {
		must(t, c.Publish("", "plain", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(body)}))
	}
	must(t, c.TxCommit())
	writeWaitingAndKeys(t, n.client())
	n.stop()

	n = start(t, dir)
	c = n.client()
	c.next("plain")
	must(t, c.next("plain").Ack(false))
	for range 2 {
		must(t, c.next("returned").Reject(true))
	}
	c.publish("parked", "waits")
	must(t, c.next("parked").Reject(false))
	// Ten years is the most there is, and so how long this fixture keeps its message.
	must(t, c.send("", "timed", amqp.Publishing{Body: []byte("far"), Expiration: "315360000000"}))
	must(t, c.send("", "timed", amqp.Publishing{Body: []byte("near"), Expiration: "2000"}))
	must(t, c.send("delays", "", delayedBy(2000, "near")))
	c.publish("log", "dd")
	n.stop()
	must(t, os.RemoveAll(fixture))
	command(t, 0, backupArgs(dir, fixture))
}

func writeWaitingAndKeys(t *testing.T, c client) {
	must(t, c.ExchangeDeclare("delays", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	must(t, c.QueueBind("released", "", "delays", false, nil))
	must(t, c.send("delays", "", delayedBy(1<<42, "far")))
	must(t, c.ExchangeDeclare("screen", "x-message-deduplication", true, false, false, false, nil))
	must(t, c.QueueBind("screened", "", "screen", false, nil))
	for _, key := range fixtureKeys {
		must(t, errors.Join(c.send("", "unique", withKey(key, "first")), c.send("screen", "", withKey(key, "first"))))
	}
	// The first wait is a millisecond, and the second ten years.
	c.publish("retried", "waits")
	must(t, c.next("retried").Reject(true))
	must(t, c.next("retried").Reject(true))
	c.publish("retried", "due")
	must(t, c.next("retried").Reject(true))
	await(t, "a retry is due", func() bool { return c.count("retried") == 1 })
	c.publish("log", "aa", "bb", "cc")
	must(t, c.read("log", "billing", 2)[1].Ack(true))
	must(t, c.Close())
}

func wantWaitingAndKeys(t *testing.T, c client) {
	if d := c.next("released"); string(d.Body) != "near" || d.Headers["x-delay"] != int64(-2000) {
		t.Errorf("%q is released, with %v", d.Body, d.Headers)
	}
	c.want("released")
	for _, key := range append([]any{"new"}, fixtureKeys...) {
		must(t, errors.Join(c.send("", "unique", withKey(key, "second")), c.send("screen", "", withKey(key, "second"))))
	}
	c.want("unique", "first", "first", "first", "second")
	c.want("screened", "first", "first", "first", "second")
	c.want("retried", "due")
	if waiting, err := c.QueuePurge("retried", false); err != nil || waiting != 1 {
		t.Errorf("%d retries wait: %v", waiting, err)
	}
	c.wantStream("log", "billing", "2 cc", "3 dd")
	c.wantStream("log", "new", "1 bb", "2 cc", "3 dd")
}

func (n *node) transaction() client {
	conn, err := amqp.Dial("amqp://guest:guest@" + n.addresses["amqp"])
	must(n.t, err)
	ch, err := conn.Channel()
	must(n.t, err)
	must(n.t, ch.Tx())
	return client{ch, n.t}
}

func (c client) want(queue string, bodies ...string) {
	c.t.Helper()
	got, err := c.drain(queue)
	if must(c.t, err); !slices.Equal(got, bodies) {
		c.t.Errorf("%s holds %.20q, want %.20q", queue, got, bodies)
	}
}

func wantFixture(t *testing.T, dir string) {
	n := start(t, dir)
	c := n.client()
	for name, arguments := range fixtureQueues {
		_, err := c.QueueDeclarePassive(name, true, false, false, false, nil)
		must(t, err)
		c.declare(name, arguments) // refused if they differ
	}
	for kind := range exchangeKinds {
		must(t, c.send(kind, "1", amqp.Publishing{Body: []byte(kind), Headers: fixtureHeaders}))
		c.want("routed", kind)
	}
	for _, queue := range []string{"large-1", "large-2"} {
		d := c.next(queue)
		if string(d.Body) != largeBody || d.ContentType != "text/plain" || d.Headers["n"] != int32(7) || d.Exchange != "outer" || d.RoutingKey != "in" {
			t.Errorf("%s: the large message has changed", queue)
		}
	}
	must(t, c.send("outer", "in", amqp.Publishing{Body: []byte("through")}))
	c.want("large-1", "through")
	must(t, c.send("outer", "astray", amqp.Publishing{Body: []byte("alternate")}))
	c.want("routed", "alternate")

	c.publish("capped", "newest")
	c.want("capped", "new", "newest")
	for _, route := range fixtureRoutes {
		n.wantFields(route[0], route[1])
	}
	n.wantFields("vhost-limits/shop", `{"value":{"max-queues":77}}`)
	n.wantFields("user-limits/billing", `{"value":{"max-channels":88}}`)
	c.want("ranked", "9", "5", "1", "0")
	if d := c.next("plain"); string(d.Body) != "held" || !d.Redelivered {
		t.Errorf("plain starts with %q, redelivered %t", d.Body, d.Redelivered)
	}
	c.want("plain", "fresh")
	if d := c.next("returned"); string(d.Body) != "twice" || d.Headers["x-delivery-count"] != int64(2) {
		t.Errorf("returned holds %q with %v", d.Body, d.Headers)
	}
	if d := c.next("expired"); string(d.Body) != "near" {
		t.Errorf("%q has expired", d.Body)
	}
	c.want("timed", "far")

	c.want("parked")
	must(t, c.ExchangeDeclare("late", "fanout", true, false, false, false, nil))
	must(t, c.QueueBind("routed", "", "late", false, nil))
	if d := c.next("routed"); string(d.Body) != "waits" || d.Headers["x-first-death-reason"] != "rejected" {
		t.Errorf("the parked letter is %q with %v", d.Body, d.Headers)
	}
	wantWaitingAndKeys(t, c)
	n.stop()
	command(t, 0, checkArgs(dir))
}

func TestFixtureOpensWhole(t *testing.T) {
	t.Parallel()
	if *regenerate {
		writeFixture(t)
	}
	dir := copyStore(t, fixture)
	verify := untouched(t, dir)
	command(t, 0, checkArgs(dir), "is whole: 17 queues, 27 messages")
	salvaged := filepath.Join(t.TempDir(), "salvaged")
	if out := command(t, 0, checkArgs(dir, "--salvage", salvaged), "Salvaged 17 queues and 27 messages"); strings.Contains(out, "lost") {
		t.Errorf("the salvage of a whole store speaks of loss:\n%s", out)
	}
	verify()
	for name, dir := range map[string]string{"as stored": dir, "salvaged": salvaged} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantFixture(t, dir)
		})
	}
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	dir, to := copyStore(t, fixture), filepath.Join(t.TempDir(), "copy")
	must(t, os.WriteFile(filepath.Join(dir, "FORMAT"), []byte("leveret store 3\n"), 0o600))
	defer untouched(t, dir)()
	const refusal = "it is in format 3 and this build reads up to format 2"
	launch(t, dir).wantFailure(refusal)
	for _, args := range [][]string{checkArgs(dir), checkArgs(dir, "--salvage", to), backupArgs(dir, to)} {
		command(t, 1, args, refusal)
		if _, err := os.Stat(to); err == nil {
			t.Errorf("%v left a folder behind", args)
		}
	}
}
