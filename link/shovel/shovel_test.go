package shovel_test

import (
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/link/linktest"
)

func TestMain(m *testing.M) { linktest.Main(m) }

func start(t *testing.T, queues ...string) *linktest.Broker {
	t.Parallel()
	b := linktest.Start(t)
	for _, name := range queues {
		b.Declare(name, nil)
	}
	return b
}

func awaitState(b *linktest.Broker, state string) object {
	return b.AwaitOne("links/$V", object{"name": "s", "state": state})
}

// awaitTrouble waits for a state whose error says phrase.
func awaitTrouble(t *testing.T, b *linktest.Broker, state, phrase string) {
	t.Helper()
	linktest.Await(t, func() error {
		if s := awaitState(b, state); !strings.Contains(s["error"].(string), phrase) {
			return fmt.Errorf("want an error with %q: %v", phrase, s)
		}
		return nil
	})
}

func awaitMissing(t *testing.T, b *linktest.Broker, path string) {
	t.Helper()
	linktest.Await(t, func() error {
		if status, text := b.Request("GET", path, nil); status != http.StatusNotFound {
			return fmt.Errorf("%s is still there: %s; links: %v", path, text, b.API("GET", "links", nil))
		}
		return nil
	})
}

func bind(b *linktest.Broker, exchange, key, queue string) {
	b.API("POST", "bindings/$V/e/"+exchange+"/q/"+queue, object{"routing_key": key})
}

func TestEachAckModeMovesAllAndDeclaresItsQueues(t *testing.T) {
	b := start(t)
	for _, mode := range []string{"on-confirm", "on-publish", "no-ack"} {
		define(b, object{"src-queue": mode, "dest-queue": mode + ".out", "dest-queue-args": object{"x-queue-type": "quorum"}, "ack-mode": mode, "prefetch-count": 7})
		b.AwaitOne("queues/$V", object{"name": mode + ".out", "type": "quorum", "durable": true})
		b.Publish("", mode, linktest.Numbered(0, 100)...)
		b.WantNumbered(mode+".out", 0, 100)
		b.AwaitOne("shovels/$V", object{"src_queue": mode, "forwarded": 100, "pending": 0, "lag": 0})
		b.AwaitOne("queues/$V", object{"name": mode, "messages": 0})
	}
}

func TestAPredeclaredQueueIsWaitedFor(t *testing.T) {
	b := start(t)
	define(b, object{"src-queue": "in", "dest-queue": "out", "src-predeclared": true})
	awaitTrouble(t, b, "terminated", "no queue 'in'")
	b.Declare("in", nil)
	awaitTrouble(t, b, "running", "no queue 'in'")
}

func TestExchangeAndKeyAreKeptUnlessGiven(t *testing.T) {
	a := start(t, "in")
	b := linktest.Start(t)
	b.Declare("out", nil)
	bind(a, "amq.direct", "k", "in")
	for _, tc := range []struct {
		value         object
		exchange, key string
	}{
		{object{}, "amq.direct", "k"}, {object{"dest-exchange": "amq.topic"}, "amq.topic", "k"}, {object{"dest-exchange-key": ""}, "amq.direct", ""},
	} {
		bind(b, tc.exchange, tc.key, "out")
		tc.value["src-queue"], tc.value["dest-uri"], tc.value["src-delete-after"] = "in", b.URI(), 1
		a.Publish("amq.direct", "k", amqp091.Publishing{})
		define(a, tc.value)
		if d := b.Take("out", 1)[0]; d.Exchange != tc.exchange || d.RoutingKey != tc.key {
			t.Errorf("%v: got %q and %q", tc.value, d.Exchange, d.RoutingKey)
		}
		awaitMissing(t, a, path)
	}
}

func TestFromAnExchangeNothingIsLostWhilePausedAndNothingIsLeftBehind(t *testing.T) {
	b := start(t, "out")
	value := object{"src-exchange": "amq.topic", "src-exchange-key": "a.#", "dest-queue": "out"}
	define(b, value)
	awaitState(b, "running")
	b.API("PUT", path+"/paused", nil)
	awaitState(b, "paused")
	b.Publish("amq.topic", "b", linktest.Numbered(100, 1)...)
	b.Publish("amq.topic", "a.b", linktest.Numbered(0, 3)...)
	value["ack-mode"] = "on-publish"
	define(b, value)
	b.AwaitOne("links/$V", object{"state": "paused"})
	b.API("DELETE", path+"/paused", nil)
	b.WantNumbered("out", 0, 3)
	buffer := b.AwaitOne("queues/$V", object{"consumers": 1})["name"].(string)
	b.API("DELETE", "shovels/vhost/$V/s", nil)
	awaitMissing(t, b, "queues/$V/"+buffer)
}

func TestHeadersAndPropertiesAreAdded(t *testing.T) {
	b := start(t, "in", "out")
	b.Publish("", "in", amqp091.Publishing{Type: "old", AppId: "kept", Headers: amqp091.Table{"x-shovelled": []any{"earlier"}}})
	define(b, object{
		"src-queue": "in", "dest-queue": "out", "dest-uri": b.URI(), "dest-add-forward-headers": true, "dest-add-timestamp-header": true,
		"dest-publish-properties": object{"type": "new", "delivery_mode": 2},
	})
	d := b.Take("out", 1)[0]
	want := []any{amqp091.Table{
		"shovelled-by": b.API("GET", "cluster-name", nil).(object)["name"], "shovel-type": "dynamic", "shovel-name": "s", "shovel-vhost": b.VHost,
		"src-uri": b.LocalURI(), "dest-uri": "amqp://" + b.AMQP + "/" + b.VHost, "src-queue": "in", "dest-queue": "out",
	}, "earlier"}
	if at, _ := d.Headers["x-shovelled-timestamp"].(int64); at == 0 || !reflect.DeepEqual(d.Headers["x-shovelled"], want) || d.Type != "new" || d.AppId != "kept" || d.DeliveryMode != 2 {
		t.Errorf("got %+v", d)
	}
}

func TestCCStaysAndMakesNoCopy(t *testing.T) {
	b := start(t, "in", "out", "other")
	b.Publish("", "nowhere", amqp091.Publishing{Headers: amqp091.Table{"CC": []any{"in", "other"}}})
	define(b, object{"src-queue": "in", "dest-queue": "out", "dest-uri": b.URI()})
	if d := b.Take("out", 1)[0]; fmt.Sprint(d.Headers) != "map[CC:[in other]]" {
		t.Errorf("got %v", d.Headers)
	}
	b.AwaitOne("links/$V", object{"forwarded": 1, "lag": 0})
	b.AwaitReady("other", 1)
}

func TestAnothersUserIDWaitsForAnImpersonator(t *testing.T) {
	b := start(t, "in", "out")
	b.API("PUT", "users/ann", object{"password": "p", "tags": ""})
	b.API("PUT", "permissions/$V/ann", object{"configure": ".*", "write": ".*", "read": ".*"})
	messages := linktest.Numbered(0, 3)
	messages[0].UserId = "guest"
	b.Publish("", "in", messages...)
	define(b, object{"src-queue": "in", "dest-queue": "out", "dest-uri": "amqp://ann:p@" + b.AMQP + "/" + b.VHost})
	awaitTrouble(t, b, "blocked", "user_id")
	b.API("PUT", "users/ann", object{"password": "p", "tags": "impersonator"})
	if d := b.Take("out", 1)[0]; d.UserId != "guest" || d.Redelivered {
		t.Errorf("got %+v", d)
	}
	b.WantNumbered("out", 1, 2)
	b.AwaitOne("links/$V", object{"state": "running", "restarts": 0})

	define(b, object{"src-queue": "in", "dest-queue": "out"})
	b.AwaitOne("connections", object{"user": "rmq-internal"})
	b.Publish("", "in", messages[0])
	if d := b.Take("out", 1)[0]; d.UserId != "guest" {
		t.Errorf("in process, got %+v", d)
	}
}

// refusals has a target reject and return messages, from a source that would drop any that it delivered twice.
func refusals(t *testing.T, a, b *linktest.Broker) {
	a.Declare("in", object{"x-queue-type": "quorum", "x-delivery-limit": 0})
	b.Declare("small", object{"x-max-length": 5, "x-overflow": "reject-publish"})
	b.Declare("late", nil)
	bind(b, "amq.direct", "small", "small")
	for _, key := range []string{"small", "late"} {
		bind(a, "amq.direct", key, "in")
	}
	a.Publish("amq.direct", "late", linktest.Numbered(100, 20)...)
	define(a, object{"src-queue": "in", "dest-uri": b.URI()})
	awaitTrouble(t, a, "blocked", `no route for exchange "amq.direct" with key "late"`)
	a.Publish("amq.direct", "small", linktest.Numbered(0, 6)...)
	awaitTrouble(t, a, "blocked", "rejected")
	a.Publish("amq.direct", "small", linktest.Numbered(6, 24)...)
	a.AwaitOne("links/$V", object{"forwarded": 5, "pending": 45, "state": "blocked"})
	b.WantNumbered("small", 0, 30)
	bind(b, "amq.direct", "late", "late")
	b.WantNumbered("late", 100, 20)
	a.AwaitOne("links/$V", object{"forwarded": 50, "pending": 0, "state": "running", "restarts": 0})
	a.AwaitOne("queues/$V", object{"name": "in", "messages": 0})
}

func TestWhatIsRejectedOrUnroutableWaitsInOrder(t *testing.T) {
	refusals(t, start(t), linktest.Start(t))
}

func TestWhatWasRefusedIsSentAgainInFewCommits(t *testing.T) {
	b := start(t, "in")
	var commits atomic.Int64
	target := linktest.StartWith(t, rig.Parts{Committing: func(int) func() {
		commits.Add(1)
		return func() {}
	}})
	limit := func(length int) {
		definition := object{"max-length": length, "overflow": "reject-publish"}
		target.API("PUT", "policies/$V/limit", object{"pattern": "out", "definition": definition})
	}
	target.Declare("out", nil)
	limit(0)
	b.Publish("", "in", linktest.Numbered(0, 1000)...)
	define(b, object{"src-queue": "in", "dest-queue": "out", "dest-uri": target.URI()})
	b.AwaitOne("links/$V", object{"state": "blocked", "pending": 1000})

	// The target fills up again in the middle of a batch.
	before := commits.Load()
	limit(950)
	b.AwaitOne("links/$V", object{"state": "blocked", "pending": 50})
	if used := commits.Load() - before; used > 400 {
		t.Errorf("950 messages took %d commits", used)
	}
	limit(1000)
	target.AwaitReady("out", 1000)
	target.WantNumbered("out", 0, 1000)
	b.AwaitOne("links/$V", object{"state": "running", "forwarded": 1000, "restarts": 0})
}

func TestInteropRefusals(t *testing.T) {
	t.Parallel()
	rabbit := linktest.Reference(t)
	refusals(t, linktest.Start(t), rabbit)
}

func TestAMissingExchangeIsWaitedFor(t *testing.T) {
	b := start(t, "in", "out")
	b.Publish("", "in", linktest.Numbered(0, 10)...)
	define(b, object{"src-queue": "in", "dest-exchange": "x"})
	awaitTrouble(t, b, "blocked", "no exchange 'x'")
	b.API("PUT", "exchanges/$V/x", object{"type": "fanout"})
	bind(b, "x", "", "out")
	b.WantNumbered("out", 0, 10)
}

func TestDeleteAfter(t *testing.T) {
	b := start(t, "in", "out")
	b.Publish("", "in", linktest.Numbered(0, 50)...)
	for _, tc := range []struct {
		after        any
		first, moved int
	}{{0, 0, 0}, {20, 0, 20}, {"queue-length", 20, 30}, {"queue-length", 50, 0}} {
		define(b, object{"src-queue": "in", "dest-queue": "out", "src-delete-after": tc.after})
		awaitMissing(t, b, path)
		b.AwaitReady("out", tc.moved)
		b.WantNumbered("out", tc.first, tc.moved)
		b.AwaitReady("in", 50-tc.first-tc.moved)
	}
}

func TestQueueLengthEndsWhenOthersHaveEmptiedTheQueue(t *testing.T) {
	b := start(t, "in", "out")
	b.Publish("", "in", linktest.Numbered(0, 50)...)
	define(b, object{"src-queue": "in", "dest-exchange": "amq.fanout", "src-delete-after": "queue-length", "prefetch-count": 3})
	b.AwaitOne("links/$V", object{"state": "blocked", "pending": 3})
	b.API("DELETE", "queues/$V/in/contents", nil)
	bind(b, "amq.fanout", "", "out")
	awaitMissing(t, b, path)
	b.WantNumbered("out", 0, 3)
}

func TestDeleteAfterCountsOnAcrossARestart(t *testing.T) {
	b := start(t, "in", "out")
	b.Publish("", "in", linktest.Numbered(0, 6)...)
	define(b, object{"src-queue": "in", "dest-queue": "out", "src-delete-after": 10})
	b.AwaitOne("shovels/$V", object{"remaining": 4})
	linktest.Must(t, b.Node.StopApp())
	linktest.Must(t, b.Node.StartApp())
	b.Publish("", "in", linktest.Numbered(6, 14)...)
	awaitMissing(t, b, path)
	b.AwaitReady("out", 10)
	b.WantNumbered("in", 10, 10)
}

// distinct takes all that a queue has.
func distinct(b *linktest.Broker, queue string) map[string]bool {
	seen := map[string]bool{}
	for _, d := range b.Take(queue, int(b.API("GET", "queues/$V/"+queue, nil).(object)["messages"].(float64))) {
		seen[string(d.Body)] = true
	}
	return seen
}

func TestDeleteAfterIsExactWhileAnEndKeepsBreaking(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"src-uri", "dest-uri"} {
		var faults network
		b := linktest.Start(t, faults.use)
		b.Declare("in", nil)
		b.Publish("", "in", linktest.Numbered(0, 1000)...)
		if end == "src-uri" {
			faults.readLimit.Store(6000)
			faults.writeLimit.Store(650)
		} else {
			faults.writeLimit.Store(6000)
		}
		define(b, object{"src-queue": "in", "dest-queue": "out", end: b.URI(), "src-delete-after": 600, "prefetch-count": 20})
		awaitMissing(t, b, path)
		seen := distinct(b, "out")
		for i := range 600 {
			if !seen[strconv.Itoa(i)] {
				t.Fatalf("%s: message %d is not among the %d that were moved", end, i, len(seen))
			}
		}
		if faults.dials.Load() < 5 || len(seen) != 600 {
			t.Errorf("%s: %d were moved over %d connections", end, len(seen), faults.dials.Load())
		}
	}
}

func TestAMessageThatLastedAtTheSourceLastsAtTheTarget(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		source   object
		overTCP  bool
		settings object
		lasts    int
	}{
		"from a quorum queue":           {source: quorum(20), lasts: 1},
		"from another broker's":         {source: quorum(20), overTCP: true, lasts: 1},
		"from a stream":                 {source: aStream, lasts: 1},
		"from a classic queue":          {},
		"from another broker's classic": {overTCP: true},
		"made transient by the shovel":  {source: quorum(20), settings: object{"dest-publish-properties": object{"delivery_mode": 1}}},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, "out")
			b.Declare("in", tc.source)
			value := object{"src-queue": "in", "dest-queue": "out"}
			if tc.overTCP {
				value["src-uri"] = b.URI()
			}
			maps.Copy(value, tc.settings)
			define(b, value)
			awaitState(b, "running")
			b.Publish("", "in", amqp091.Publishing{DeliveryMode: amqp091.Transient})
			b.AwaitOne("links/$V", object{"forwarded": 1})
			pause(b)
			restartNode(t, b)
			b.AwaitReady("out", tc.lasts)
			for _, d := range b.Take("out", tc.lasts) {
				if d.DeliveryMode != amqp091.Transient {
					t.Errorf("its delivery mode has become %d", d.DeliveryMode)
				}
			}
		})
	}
}
