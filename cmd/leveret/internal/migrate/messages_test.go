package migrate

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp/client"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/message/verbatim"
)

var (
	seed         = flag.Uint64("migrate.seed", 1, "chooses where runs are cut")
	matchNothing = regexp.MustCompile(`^$`)

	quorum = amqp091.Table{"x-queue-type": "quorum"}
	stream = amqp091.Table{"x-queue-type": "stream"}
)

// scenarios hold for any source. Their target takes bodies of up to 4 MiB.
var scenarios = []struct {
	name string
	run  func(*testing.T, *pair)
}{
	{"a message arrives unchanged in its own queue", arrivesUnchanged},
	{"each kind of queue keeps its order", keepsOrder},
	{"a stream is copied from where the last run stopped", copiesStream},
	{"a target that has no room loses nothing", waitsForRoom},
	{"refusals do not use up a delivery limit", outlastsDeliveryLimit},
	{"a cut on a last delivery loses nothing", survivesCutOnLastDelivery},
	{"a lifted limit lets refused messages stay in order", keepsRefusedAtSource},
	{"a limit that cannot be lifted holds its queue back", holdsBackFixedLimits},
	{"a stream that was declared anew is not called copied", noticesNewStream},
	{"a time that the publisher set shortens no TTL", distrustsPublishers},
	{"a dead letter keeps its deadline", datesDeadLetters},
	{"runs that are cut lose nothing", survivesCuts},
	{"Ctrl-C repeats nothing", stopsCleanly},
	{"following waits for consumers to switch", follows},
	{"what a client holds is still at the source", countsUnacknowledged},
	{"letters that wait are still at the source", countsWaitingLetters},
	{"a message keeps its deadline", keepsDeadline},
	{"the source's policies are known", knowsPolicies},
}

func runScenarios(t *testing.T, from func(*testing.T) *node) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.run(t, newPair(t, from(t), broker.Config{MaxMessageSize: 4 << 20}))
		})
	}
}

func TestFromLeveret(t *testing.T) {
	t.Parallel()
	runScenarios(t, func(t *testing.T) *node { return startLeveret(t, broker.Config{}) })
}

func TestInteropFromRabbitMQ(t *testing.T) { runScenarios(t, reference) }

func arrivesUnchanged(t *testing.T, p *pair) {
	for _, queue := range []string{"first", "copied", "hidden", "dead"} {
		p.from.declare(queue, nil)
		must(t, p.from.channel().QueueBind(queue, "to."+queue, "amq.direct", false, nil))
	}
	author := "author-" + strings.TrimPrefix(p.VHost, "migrate/")
	p.from.put(object{"password": "secret", "tags": ""}, "users", author)
	t.Cleanup(func() { _ = p.from.api.Delete(remote.API("users", author)) })
	p.from.permit(author, p.VHost, ".*")
	p.from.ch = p.from.dial(url.UserPassword(author, "secret"), p.VHost)
	sent := amqp091.Publishing{
		ContentType: "text/plain", ContentEncoding: "utf-8", DeliveryMode: 2, Priority: 3, CorrelationId: "c", ReplyTo: "r", Expiration: "600000",
		MessageId: "m", Timestamp: time.Unix(1e9, 0), Type: "t", UserId: author, AppId: "a", Body: bytes.Repeat([]byte("large "), 500_000),
		Headers: amqp091.Table{
			"CC": []any{"to.copied"}, "BCC": []any{"to.hidden"}, "bool": true, "int8": int8(-8), "uint8": uint8(200), "int16": int16(-16),
			"uint16": uint16(60000), "int32": int32(-32), "uint32": uint32(4e9), "int64": int64(math.MinInt64), "float32": float32(1.5), "float64": 0.1,
			"decimal": amqp091.Decimal{Scale: 2, Value: 1234}, "text": "\xff\x00é", "bytes": []byte{0, 1}, "time": time.Unix(2e9, 0), "void": nil,
			"array": []any{int32(1), "two", []any{nil}}, "table": amqp091.Table{"inner": amqp091.Table{"empty": ""}},
		},
	}
	p.from.publish("amq.direct", "to.first", sent)
	delete(sent.Headers, "BCC") // no consumer ever sees it
	p.from.declare("dying", amqp091.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": "to.dead"})
	p.from.publish("", "dying", numbered(0, 1)...)
	p.from.awaitReady("dead", 1)

	p.run(nil, "Moved 4 messages. Still at the source: 0.")
	for _, queue := range []string{"first", "copied", "hidden"} {
		got := p.to.take(queue)
		if len(got) != 1 {
			t.Fatalf("%s has %d messages", queue, len(got))
		}
		d := got[0]
		arrived := amqp091.Publishing{
			Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode, Priority: d.Priority,
			CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp,
			Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
		}
		if !reflect.DeepEqual(arrived, sent) || d.Exchange != "amq.direct" || d.RoutingKey != "to.first" {
			t.Errorf("%s has, from %q with key %q:\n%.900v\nwant\n%.900v", queue, d.Exchange, d.RoutingKey, fmt.Sprint(arrived), fmt.Sprint(sent))
		}
	}
	// A dead letter's history still counts, so it can be replayed.
	p.to.edit("dying", object{"x-message-ttl": nil})
	must(t, p.to.api.Do(http.MethodPost, remote.API("queues", p.VHost, "dead", "replay"), object{"all": true}, nil))
	p.to.wantNumbers("dying", 0, 1)
}

func keepsOrder(t *testing.T, p *pair) {
	const n = 3000
	kinds := map[string]amqp091.Table{
		"classic": nil, "quorum": quorum, "single": {"x-queue-type": "quorum", "x-single-active-consumer": true}, "a/b %2F\tc": nil,
	}
	for queue, arguments := range kinds {
		p.from.fill(queue, arguments, n)
	}
	_, err := p.from.channel().QueueDeclare("auto-delete", true, true, false, false, nil)
	must(t, err)
	p.from.publish("", "auto-delete", numbered(0, 100)...)
	p.from.declare("priorities", amqp091.Table{"x-max-priority": 2})
	for _, priority := range []uint8{0, 2, 1} {
		messages := numbered(200-100*int(priority), 300-100*int(priority))
		for i := range messages {
			messages[i].Priority = priority
		}
		p.from.publish("", "priorities", messages...)
	}

	p.run(nil, "quorum 3,000 0 3,000", `"a/b %2F\tc" 3,000 0 3,000`, "Moved 12,400 messages. Still at the source: 0.")
	for queue := range kinds {
		p.to.wantNumbers(queue, 0, n)
		p.from.awaitReady(queue, 0)
	}
	p.from.awaitReady("auto-delete", 0)
	p.to.wantNumbers("auto-delete", 0, 100)
	p.to.wantNumbers("priorities", 0, 300)
}

func copiesStream(t *testing.T, p *pair) {
	p.from.fill("events", stream, 5000)
	p.run(nil, "events 5,000 0 5,000 copied")
	p.run(nil, "Moved 0 messages")
	p.from.publish("", "events", numbered(5000, 5003)...)
	p.run(nil, "events 3 0 5,003 copied")
	p.to.wantNumbers("events", 0, 5003)

	must(t, p.to.api.Delete(remote.API("queues", p.VHost, "events")))
	p.to.declare("events", stream)
	p.run(nil, "events 5,003 0 5,003 copied")
	p.to.wantNumbers("events", 0, 5003)
}

func noticesNewStream(t *testing.T, p *pair) {
	p.from.fill("events", stream, 10)
	p.run(nil, "events 10 0 10 copied")
	must(t, p.from.api.Delete(remote.API("queues", p.VHost, "events")))
	p.from.declare("events", stream)
	p.from.publish("", "events", numbered(10, 40)...)
	text := p.run(ErrIncomplete, "events 0 30 10 it was declared anew since it was copied up to offset 10")
	note := regexp.MustCompile(notePrefix + `\w+`).FindString(text[strings.Index(text, "declared anew"):])
	must(t, p.to.api.Delete(remote.API("global-parameters", note)))
	p.run(nil, "events 30 0 40 copied")
	p.to.wantNumbers("events", 0, 40)
}

func waitsForRoom(t *testing.T, p *pair) {
	changes := map[string]object{
		"drops-head": {"x-max-length": 30}, "bytes": {"x-max-length-bytes": 5*30 + 4},
		"diverts": {"x-max-length-bytes": 5*30 + 4, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"},
	}
	for queue := range changes {
		p.from.fill(queue, nil, 50)
	}
	p.from.fill("missing", nil, 5)
	p.from.fill("hasty", nil, 5)
	p.from.fill("oversize", nil, 5)
	p.from.publish("", "oversize", amqp091.Publishing{Body: make([]byte, 5<<20)}, amqp091.Publishing{})
	p.from.declare("dead", nil)
	p.from.declare("repeats", nil)
	same := amqp091.Publishing{Headers: amqp091.Table{"x-deduplication-header": "same"}}
	p.from.publish("", "repeats", same, same, same)
	p.prepareTarget()
	for queue, arguments := range changes {
		p.to.edit(queue, arguments)
	}
	p.to.edit("hasty", object{"x-message-ttl": 600000})
	p.to.edit("repeats", object{"x-message-deduplication": true})
	must(t, p.to.api.Delete(remote.API("queues", p.VHost, "missing")))

	const full = " 30 20 30 the target queue is at its length limit"
	p.run(ErrIncomplete, "drops-head"+full, "bytes"+full, "diverts"+full, "missing 0 5 - the target has no such queue", "repeats 3 0 3",
		"hasty 0 5 0 its messages would expire sooner", "oversize 5 2 5 the next message has 5242880 bytes", "Still at the source: 72.", "may be repeated")
	for queue := range changes {
		p.to.wantNumbers(queue, 0, 30)
	}
	p.to.declare("missing", nil)
	p.AllowShorterTTL = true
	p.run(ErrIncomplete, "Moved 70 messages. Still at the source: 2.")
	for queue := range changes {
		p.to.wantNumbers(queue, 30, 50)
	}
	p.to.wantNumbers("missing", 0, 5)
	p.to.wantNumbers("dead", 0, 0)
}

func outlastsDeliveryLimit(t *testing.T, p *pair) {
	// The large one is refused with others behind it in hand.
	messages := numbered(0, 40)
	messages[10].Body = append(messages[10].Body, make([]byte, 1000)...)
	p.from.declare("payments", amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 3})
	p.EvenWithDeliveryLimit = true
	p.from.publish("", "payments", messages...)
	p.prepareTarget()
	p.to.edit("payments", object{"x-max-length-bytes": 150})
	var last string
	for range 6 {
		last = p.run(ErrIncomplete, "Still at the source: 30.")
	}
	wantPhrases(t, last, " at the delivery limit are only in "+p.RescueDir)
	others := *p
	others.Queues = matchNothing
	others.run(nil, "Keep "+p.RescueDir)
	p.to.edit("payments", object{"x-max-length-bytes": nil})
	p.run(nil, "Moved 30 messages")
	for i, d := range p.to.take("payments") {
		if !bytes.Equal(d.Body, messages[i].Body) || len(d.Headers) > 0 {
			t.Fatalf("message %d is %s, with the headers %v", i, d.Body, d.Headers)
		}
	}
	if left, err := os.ReadDir(p.RescueDir); err != nil || len(left) > 0 {
		t.Errorf("the rescue folder holds %v: %v", left, err)
	}
}

// through returns the options with the source's AMQP and the target's API on a wire.
func (p *pair) through(w *wire) Options {
	o := p.Options
	o.FromAMQP, o.To, o.Out = "amqp://"+w.to(p.from.amqp.Host), at(p.t, "http://guest:guest@"+w.to(p.to.http.Host)), io.Discard
	return o
}

// survivesCuts is kill -9 as the brokers see it: all connections end at once, in the middle of anything.
func survivesCuts(t *testing.T, p *pair) {
	const n = 4000
	t.Log("-migrate.seed", *seed)
	random := rand.New(rand.NewPCG(*seed, 0))
	kinds := map[string]amqp091.Table{"classic": nil, "quorum": quorum, "stream": stream}
	for queue, arguments := range kinds {
		p.from.fill(queue, arguments, n)
	}
	cuts := 0
	for i := range 12 {
		ctx, cancel := context.WithCancel(t.Context())
		if err := Run(ctx, p.through(newWire(t, random.IntN(2000<<min(i, 7)), cancel))); err != nil {
			cuts++
		}
		cancel()
	}
	if cuts < 6 {
		t.Fatalf("only %d runs were cut", cuts)
	}
	for queue := range kinds {
		await(t, "the source sees the cut", func() bool { return p.from.look(queue).Consumers == 0 })
	}
	p.run(nil)
	for queue := range kinds {
		var firsts []int
		seen := map[int]bool{}
		for _, i := range p.to.takeNumbers(queue) {
			if !seen[i] {
				seen[i], firsts = true, append(firsts, i)
			}
		}
		if queue == "quorum" && p.from.dir == "" {
			slices.Sort(firsts) // RabbitMQ itself reorders what comes back a second time
		}
		if !slices.Equal(firsts, span(0, n)) {
			t.Errorf("%s has %d of %d messages, in the order %.2000s", queue, len(firsts), n, fmt.Sprint(firsts))
		}
	}
}

func stopsCleanly(t *testing.T, p *pair) {
	const n = 10000
	// With a limit of 1, a message that was given back twice would be gone.
	p.from.fill("orders", amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 1}, n)
	p.EvenWithDeliveryLimit = true
	p.prepareTarget()
	for _, enough := range []int{1, 20, 200, 2000} {
		_, stop := p.start()
		await(t, "messages move", func() bool { return p.to.look("orders").Messages >= enough })
		_ = stop() // it may just have finished
	}
	p.run(nil)
	p.to.wantNumbers("orders", 0, n)
}

func follows(t *testing.T, p *pair) {
	p.from.fill("idle", nil, 5)
	p.from.fill("events", stream, 5)
	p.from.declare("busy", quorum)
	app := p.from.dial(p.from.amqp.User, p.VHost)
	must(t, app.Qos(1, 0, false))
	_, err := app.Consume("busy", "app", false, false, false, false, nil)
	must(t, err)
	p.from.publish("", "busy", numbered(0, 5)...)
	p.run(ErrIncomplete, "idle 5 0 5", "it has consumers at the source")

	p.Follow = true
	out, stop := p.start()
	says := func(phrase string) {
		t.Helper()
		await(t, "it says "+phrase, func() bool { return strings.Contains(out.String(), phrase) })
	}
	says("waits: it has consumers at the source")
	p.from.publish("", "idle", numbered(5, 10)...)
	p.from.publish("", "events", numbered(5, 10)...)
	p.to.awaitReady("idle", 10)
	p.to.awaitReady("events", 10)
	must(t, app.Close())
	says("none has come to the target yet")
	p.from.awaitReady("busy", 5)

	deliveries, err := p.to.dial(p.to.amqp.User, p.VHost).Consume("busy", "app", true, false, false, false, nil)
	must(t, err)
	for i := range 5 {
		select {
		case d := <-deliveries:
			if string(d.Body) != fmt.Sprintf("%05d", i) {
				t.Fatalf("message %d is %s", i, d.Body)
			}
		case <-time.After(patience):
			t.Fatalf("message %d did not come:\n%s", i, out)
		}
	}
	if err := stop(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	wantPhrases(t, out.String(), "Moved 15 messages. Still at the source: 0.")
	p.to.wantNumbers("events", 0, 10)
}

func TestFollowingFindsNewQueues(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.Follow, p.Patience = true, 50*time.Millisecond
	out, stop := p.start()
	await(t, "it follows", func() bool { return strings.Contains(out.String(), "Following") })
	p.from.fill("late", nil, 5)
	await(t, "the queue is imported", func() bool { return strings.Contains(out.String(), `add queue "late"`) })
	p.to.awaitReady("late", 5)
	must(t, stop())
}

// No client library here could send or show these.
func TestPropertiesArriveByteForByte(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.declare("q", nil)
	properties := amqp.Properties{
		Present:   amqp.HasPriority | amqp.HasContentType | amqp.HasClusterID | amqp.HasHeaders | amqp.HasDeliveryMode,
		ClusterID: []byte("cluster"), DeliveryMode: 1, Headers: amqp.AppendField(amqp.AppendField(amqp.AppendField(nil, "z", true), "a", nil), "z", false),
	}
	sent := verbatim.Head{Exchange: []byte("gone"), RoutingKey: []byte("\xff"), Properties: properties.Append(nil)}
	must(t, p.from.api.Do(http.MethodPost, remote.API("queues", p.VHost, "q", "import"), sent.Append(nil), nil))
	p.run(nil, "Moved 1 message.")
	conn, err := address{hostPort: p.to.amqp.Host, user: "guest", password: "guest"}.dial(t.Context(), p.VHost)
	must(t, err)
	defer conn.hangUp()
	var got client.Message
	must(t, conn.fetch(request{queue: "q", count: 1, byGet: true}, func(e *client.Event) { got = e.Message }))
	if got.Exchange != "gone" || got.RoutingKey != "\xff" || !bytes.Equal(got.Properties, sent.Properties) || len(got.Body) > 0 {
		t.Errorf("got %q, want %q", got, sent.Append(nil))
	}
}

func TestManyQueuesShareFewConnections(t *testing.T) {
	t.Parallel()
	const queues = 200
	p := twoLeverets(t)
	var list []object
	for i := range queues {
		list = append(list, object{"name": fmt.Sprint("q", i)})
	}
	must(t, p.from.api.Do(http.MethodPost, remote.API("definitions", p.VHost), object{"queues": list}, nil))
	for i := range queues {
		p.from.publish("", fmt.Sprint("q", i), numbered(0, 1)...)
	}
	w := newWire(t, math.MaxInt, nil)
	p.FromAMQP, p.Parallel = "amqp://"+w.to(p.from.amqp.Host), 4
	p.run(nil, "Moved 200 messages")
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.opened > p.Parallel+1 { // the report tries one
		t.Errorf("it opened %d connections", w.opened)
	}
}

func TestTargetThatGoesAwayEndsTheRun(t *testing.T) {
	t.Parallel()
	p := twoLeverets(t)
	p.from.fill("orders", nil, 5000)
	p.prepareTarget()
	direct := p.To
	p.To, p.Patience = p.through(newWire(t, 30_000, func() {})).To, 100*time.Millisecond
	p.run(errTargetGone, "Run the same command again")
	p.To = direct
	p.run(nil)
	if got := slices.Compact(slices.Sorted(slices.Values(p.to.takeNumbers("orders")))); len(got) != 5000 {
		t.Errorf("%d messages arrived", len(got))
	}
}

func TestBarFitsTheTerminal(t *testing.T) {
	for width, want := range map[int]string{80: "[######------------------] 1,000 of 4,000 messages, 50 a second", 11: "[######---"} {
		if got := bar(1000, 3000, 50, width); got != want {
			t.Errorf("at a width of %d the bar is %q, want %q", width, got, want)
		}
	}
}
