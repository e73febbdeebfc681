package mgmt

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/diagnose"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/vhost"
)

const diagnosisPatience = 20 * time.Second

// answerOf decodes an administrator's 200.
func answerOf[T any](n *testNode, method, path, body string) (answer T) {
	n.t.Helper()
	n.must(json.Unmarshal([]byte(n.want(200, method, path, body)), &answer))
	return answer
}

func (n *testNode) putQueue(name, arguments string) {
	n.t.Helper()
	n.want(201, "PUT", "/api/queues/home/"+name, `{"durable":true,"arguments":{`+arguments+`}}`)
}

type queueDiagnosis struct {
	diagnose.Queue
	Publishers []struct {
		Sender   map[string]string
		Messages int
	} `json:"publishers"`
}

func (d queueDiagnosis) codes() string {
	var codes []string
	for _, cause := range d.Causes {
		codes = append(codes, cause.Code+":"+string(cause.Severity))
	}
	return strings.Join(codes, " ")
}

// awaitCauses takes a queue's name, and any query after it.
func (n *testNode) awaitCauses(queue, want string) (d queueDiagnosis) {
	n.t.Helper()
	name, query, _ := strings.Cut(queue, "?")
	for end := time.Now().Add(diagnosisPatience); time.Now().Before(end); time.Sleep(time.Millisecond) {
		if d = answerOf[queueDiagnosis](n, "GET", "/api/queues/home/"+name+"/diagnosis?"+query, ""); d.codes() == want {
			return d
		}
	}
	n.t.Fatalf("the causes of %s are %q, want %q: %s", queue, d.codes(), want, d.Summary)
	return d
}

func wantText(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is not in %s", part, got)
		}
	}
}

// app is a connection with one channel.
type app struct {
	*amqp091.Channel
	n    *testNode
	conn *amqp091.Connection
}

func (n *testNode) app(user, name string) app {
	n.t.Helper()
	conn, err := amqp091.DialConfig(fmt.Sprintf("amqp://%s:%s@%s/home", user, password, n.amqp.Addr()), amqp091.Config{Properties: amqp091.Table{"connection_name": name}})
	n.must(err)
	n.t.Cleanup(func() { _ = conn.Close() }) // the test may have closed it
	ch, err := conn.Channel()
	n.must(err)
	return app{ch, n, conn}
}

// sync returns once the node has acted on all that was sent, and fails if it closed the channel.
func (a app) sync() {
	a.n.t.Helper()
	a.n.must(a.ExchangeDeclarePassive("amq.direct", "direct", true, false, false, false, nil))
}

func (a app) send(exchange, key string, count int) {
	a.n.t.Helper()
	for i := range count {
		a.n.must(a.Publish(exchange, key, false, false, amqp091.Publishing{Body: fmt.Append(nil, i)}))
	}
	a.sync()
}

type worker struct {
	app
	deliveries <-chan amqp091.Delivery
	path       string
}

func (n *testNode) worker(queue, tag string, prefetch int) worker {
	n.t.Helper()
	a := n.app(admin, tag)
	n.must(a.Qos(prefetch, 0, false))
	deliveries, err := a.Consume(queue, tag, false, false, false, false, nil)
	n.must(err)
	channel := fmt.Sprintf("%s -> %s (1)", a.conn.LocalAddr(), a.conn.RemoteAddr())
	return worker{a, deliveries, "/api/channels/" + url.PathEscape(channel) + "/consumers/" + url.PathEscape(tag)}
}

func (w worker) next(body string) amqp091.Delivery {
	w.n.t.Helper()
	select {
	case d := <-w.deliveries:
		if string(d.Body) != body {
			w.n.t.Fatalf("got the message %q, want %q", d.Body, body)
		}
		return d
	case <-time.After(diagnosisPatience):
		w.n.t.Fatalf("the message %q did not come", body)
		return amqp091.Delivery{}
	}
}

func (w worker) diagnosis() diagnose.Consumer {
	return answerOf[diagnose.Consumer](w.n, "GET", w.path, "")
}

func (w worker) takeBack(body string, want int) {
	w.n.t.Helper()
	wantText(w.n.t, w.n.want(200, "POST", w.path+"/take-back", body), fmt.Sprintf(`{"messages":%d}`, want))
}

func (n *testNode) wantCounts(queue string, ready, unacked int) {
	n.t.Helper()
	n.wantBody("/api/queues/home/"+queue+"?columns=messages_ready,messages_unacknowledged",
		string(object.Append(nil, object.Object{"messages_ready", ready, "messages_unacknowledged", unacked}, nil)))
}

func TestDiagnosisFollowsAQueue(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.putQueue("orders", "")
	if d := n.awaitCauses("orders", ""); d.Summary != "It is empty." || d.Severity != "ok" || d.OldestAge != nil || *d.TimeToDrain != 0 {
		t.Errorf("an empty queue: %+v", d)
	}
	n.app(admin, "small").send("", "orders", 5)
	checkout := n.app(admin, "checkout")
	checkout.send("", "orders", 40)
	n.must(checkout.conn.Close())
	d := n.awaitCauses("orders", "no_consumer:warning")
	wantText(t, d.Summary, "It grows by", "It has no consumer, and 45 messages wait.")
	if len(d.Publishers) != 2 || d.Publishers[0].Sender["client_name"] != "checkout" || d.Publishers[0].Messages != 40 || d.Publishers[1].Messages != 5 {
		t.Errorf("the publishers are %v", d.Publishers)
	}
	if d.OldestAge == nil || d.TimeToDrain != nil || d.Trend != "growing" {
		t.Errorf("a growing queue: %+v", d)
	}

	w := n.worker("orders", "w/1", 2)
	first := w.next("0")
	wantText(t, n.awaitCauses("orders", "at_prefetch:warning").Summary, "Its one consumer is at its prefetch limit.")
	d = n.awaitCauses("orders?stuck_after=1", "stuck_consumer:critical")
	wantText(t, d.Summary, `Consumer "w/1" holds 2 messages, the oldest for`, "has never acknowledged one.")
	if c := w.diagnosis(); c.State != "at_prefetch" || c.LastAckAt != nil || len(c.Deliveries) != 2 || c.Deliveries[0].Tag != 1 || c.OldestAge == nil || c.ClientName != "w/1" {
		t.Errorf("before an ack: %+v", c)
	}
	before := time.Now().UnixMilli()
	n.must(first.Ack(false))
	w.sync()
	if c := w.diagnosis(); c.LastAckAt == nil || *c.LastAckAt < before || c.Deliveries[0].Tag != 2 {
		t.Errorf("after an ack: %+v", c)
	} else {
		n.wantBody("/api/consumers?columns=oldest_unacknowledged_at,last_ack_at", fmt.Sprintf(`[{"oldest_unacknowledged_at":%d,"last_ack_at":%d}]`, c.Deliveries[0].At, *c.LastAckAt))
	}
	n.want(400, "GET", "/api/queues/home/orders/diagnosis?stuck_after=soon", "")
	n.want(404, "GET", "/api/queues/home/none/diagnosis", "")
	n.want(404, "GET", w.path+"x", "")
}

func TestDiagnosisFindsALoopAndBadSettings(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.putQueue("poisoned", "")
	n.putQueue("full", `"x-max-length":2,"x-dead-letter-exchange":"","x-dead-letter-routing-key":"waiting"`)
	n.putQueue("waiting", `"x-message-ttl":600000,"x-dead-letter-exchange":"typo"`)
	n.putQueue("log", `"x-queue-type":"stream"`)
	a := n.app(admin, "")
	a.send("", "poisoned", 3)
	w := n.worker("poisoned", "w", 1)
	for range 30 {
		n.must(w.next("0").Nack(false, true))
	}
	n.awaitCauses("poisoned", "redelivery_loop:warning")

	a.send("", "full", 5)
	wantText(t, n.awaitCauses("full", "no_consumer:warning at_limit:warning").Summary, "limit of 2 messages, and dead-letters")
	d := n.awaitCauses("waiting", "dead_letter_exchange_missing:warning waiting_to_expire:info")
	if from := d.Publishers[0].Sender; from["kind"] != "dead_letters" || from["name"] != "full" {
		t.Errorf("dead letters come from %v", from)
	}
	n.want(200, "POST", "/api/exchanges/home/amq.default/publish", `{"routing_key":"log","properties":{},"payload":"","payload_encoding":"string"}`)
	if d := n.awaitCauses("log", ""); d.TimeToDrain != nil || d.Publishers[0].Sender["kind"] != "http" {
		t.Errorf("a stream: %+v", d)
	}
	wantText(t, n.want(400, "POST", n.worker("log", "r", 1).path+"/take-back", ""), "stream")
}

func TestLateSettlementOfWhatWasTakenBackDoesNothing(t *testing.T) {
	t.Parallel()
	for name, settle := range map[string]func(worker) error{
		"ack":             func(w worker) error { return w.Ack(1, false) },
		"ack of many":     func(w worker) error { return w.Ack(2, true) },
		"reject":          func(w worker) error { return w.Reject(2, false) },
		"nack to requeue": func(w worker) error { return w.Nack(0, true, true) },
		"recover":         func(w worker) error { return w.Recover(true) }, //nolint:staticcheck // old clients still send it
	} {
		t.Run(name, func(t *testing.T) {
			n := startNode(t)
			n.putQueue("q", `"x-queue-type":"quorum","x-delivery-limit":0`)
			n.app(admin, "").send("", "q", 3)
			slow := n.worker("q", "slow", 2)
			slow.next("0")
			slow.next("1")
			slow.takeBack("{}", 2)
			n.wantCounts("q", 3, 0)
			if c := slow.diagnosis(); c.State != "paused" || c.Unacked != 0 || len(c.Deliveries) != 0 {
				t.Errorf("afterwards: %+v", c)
			}
			other := n.worker("q", "other", 2)
			if !other.next("0").Redelivered || !other.next("1").Redelivered {
				t.Error("a message that was taken back is not marked redelivered")
			}

			n.must(settle(slow))
			slow.next("2")
			slow.sync()
			n.wantCounts("q", 0, 3)
			n.must(slow.Ack(3, true))
			n.must(slow.conn.Close())
			n.wantCounts("q", 0, 2)
			n.must(other.Ack(2, true))
			other.sync()
			n.wantCounts("q", 0, 0)
		})
	}
}

func TestTakingBackInATransaction(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.putQueue("q", "")
	n.app(admin, "").send("", "q", 2)
	w := n.worker("q", "w", 2)
	n.must(w.Tx())
	n.must(w.next("0").Ack(false))
	second := w.next("1")
	w.sync()
	w.takeBack("", 1)
	n.must(second.Ack(false))
	n.must(w.TxRollback())
	n.wantCounts("q", 1, 1)
	n.must(w.Ack(2, true))
	n.must(w.TxCommit())
	w.next("1")
	n.wantCounts("q", 0, 1)
}

func TestTakingBackThenContinuingOrCancelling(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.want(201, "PUT", "/api/queues/home/q", `{"auto_delete":true,"arguments":{"x-single-active-consumer":true}}`)
	n.app(admin, "").send("", "q", 1)
	active, standby := n.worker("q", "active", 1), n.worker("q", "standby", 1)
	active.next("0")
	wantText(t, n.want(400, "POST", active.path+"/take-back", `{"then":"stop"}`), "pause, continue or cancel")
	wantText(t, n.want(400, "POST", active.path+"/take-back", `{"preview":true}`), "preview")
	wantText(t, n.want(400, "POST", active.path+"/take-back?then=cancel", `{}`), "then")
	n.wantCounts("q", 0, 1)
	active.takeBack(`{"then":"continue"}`, 1)
	active.next("0")
	active.takeBack(`{"then":"pause"}`, 1)
	wantText(t, n.awaitCauses("q", "stuck_consumer:critical").Causes[0].Advice, "standby")
	active.takeBack(`{"then":"continue"}`, 0)
	active.next("0")

	cancelled := active.NotifyCancel(make(chan string, 1))
	active.takeBack(`{"then":"cancel"}`, 1)
	standby.next("0")
	if tag := <-cancelled; tag != "active" {
		t.Errorf("%q was cancelled", tag)
	}
	n.must(active.Ack(3, true))
	active.sync()
	standby.takeBack(`{"then":"cancel"}`, 1)
	n.wantCounts("q", 1, 0) // though it is auto-delete, and has lost its last consumer
}

// Workers acknowledge while their messages are taken back again and again.
func TestTakingBackUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	const total = 3000
	n := startNode(t)
	n.putQueue("q", "")
	n.app(admin, "").send("", "q", total)
	var seen sync.Map
	workers := []worker{n.worker("q", "a", 10), n.worker("q", "b", 10)}
	for _, w := range workers {
		go func() {
			for d := range w.deliveries {
				seen.Store(string(d.Body), true)
				_ = d.Ack(d.DeliveryTag%3 == 0) // a closed channel shows below
			}
		}()
	}
	q := n.Topology.VHost("home").FindQueue("q")
	for i := 0; i < 300 && q.Status().Ready > 0; i++ {
		n.want(200, "POST", workers[i%2].path+"/take-back", "")
	}
	for end := time.Now().Add(diagnosisPatience); time.Now().Before(end); time.Sleep(time.Millisecond) {
		if status := q.Status(); status.Ready+status.Unacked == 0 {
			break
		}
	}
	n.wantCounts("q", 0, 0)
	for i := range total {
		if _, found := seen.Load(fmt.Sprint(i)); !found {
			t.Fatalf("message %d was lost", i)
		}
	}
	n.wantBody("/api/queues/home/q?columns=message_stats.ack", fmt.Sprintf(`{"message_stats":{"ack":%d}}`, total))
	n.wantBody("/api/channel-errors", "[]")
}

func BenchmarkDiagnosisOf100000Queues(b *testing.B) {
	n := startNode(b)
	n.declareMany(100_000)
	n.inHome(vhost.SetPolicy{Name: "dead", ApplyTo: "queues", Definition: amqp.Table{{Name: "dead-letter-exchange", Value: "amq.fanout"}}})
	for _, tc := range [][3]string{
		{"GET", "attention"},
		{"POST", "exchanges/home/amq.default/explain", `{"routing_key":"typo"}`},
		{"GET", "exchanges/home/amq.fanout/graph"},
		{"POST", "policies/home/ttl/preview", `{"pattern":"","priority":1,"definition":{"message-ttl":1}}`},
	} {
		b.Run(path.Base(tc[1]), func(b *testing.B) {
			start := cpuTime()
			for b.Loop() {
				if w := n.send(admin, tc[0], "/api/"+tc[1], tc[2]); w.Code != 200 {
					b.Fatalf("status %d", w.Code)
				}
			}
			b.ReportMetric(float64((cpuTime()-start).Microseconds())/1000/float64(b.N), "cpu-ms/op")
		})
	}
}

func TestAttentionSaysWhatAMonitorCannotSee(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.addUser("watcher", "home", auth.Monitoring)
	n.addUser("ann", "home", auth.Management)
	for _, v := range answerOf[[]struct{ Name string }](n, "GET", "/api/vhosts", "") {
		n.send(admin, "PUT", "/api/permissions/"+url.PathEscape(v.Name)+"/watcher", `{"configure":"","write":"","read":""}`)
	}
	attention := func(user, path string) string { return n.send(user, "GET", "/api/"+path, "").Body.String() }
	wantText(t, attention("watcher", "attention"), `"total":0`)
	n.want(201, "PUT", "/api/vhosts/closed", "")
	wantText(t, attention("watcher", "attention"), `"total":1`, "vhosts_closed", " 1 vhost ")
	wantText(t, attention("watcher", "attention/home"), `"total":0`)
	wantText(t, attention("ann", "attention"), `"total":0`)
	wantText(t, attention(admin, "attention"), `"total":0`)
}

func TestIncidentsAndWhoSeesThem(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.addUser("ann", "home", auth.Management)
	n.addUser("bob", "home", auth.Management)
	n.wantBody("/api/unroutable", "[]")
	wantText(t, n.want(200, "GET", "/api/attention", ""), `{"total":0,"items":[]}`)
	n.putQueue("orders", "")
	n.want(201, "PUT", "/api/exchanges/home/lossy", `{"arguments":{"alternate-exchange":"gone"}}`)

	ann := n.app("ann", "billing")
	ann.send("", "orders", 1)
	for i := range 20 {
		ann.send("amq.topic", fmt.Sprint("old", i), 1)
	}
	n.must(ann.Publish("amq.fanout", "wanted", true, false, amqp091.Publishing{}))
	ann.send("amq.direct", "Capture", 3)
	const capture = "/api/unroutable/home?exchange=amq.direct&columns=sender.client_name,count,routing_key,returned"
	n.wantBody(capture, `[{"sender":{"client_name":"billing"},"count":3,"routing_key":"Capture","returned":false}]`)
	n.wantBody("/api/unroutable?exchange=amq.fanout&columns=returned", `[{"returned":true}]`)
	if all := answerOf[[]any](n, "GET", "/api/unroutable", ""); len(all) != 8 {
		t.Errorf("a connection remembers %d keys", len(all))
	}
	n.must(ann.conn.Close())
	n.wantBody(capture, `[{"sender":{"client_name":"billing"},"count":3,"routing_key":"Capture","returned":false}]`)

	for range 2 {
		if _, err := n.app("ann", "").QueueDeclarePassive("absent", false, false, false, false, nil); err == nil {
			t.Fatal("an absent queue was found")
		}
	}
	if err := n.app("ann", "").Recover(false); err == nil || !strings.Contains(err.Error(), "540") { //nolint:staticcheck // old clients still send it
		t.Fatalf("a recovery without requeueing: %v", err)
	}
	n.wantBody("/api/channel-errors?columns=count,channel,code,method",
		`[{"count":1,"channel":0,"code":540,"method":"basic.recover"},{"count":2,"channel":1,"code":404,"method":"queue.declare"}]`)

	for user, want := range map[string][]string{
		"ann": {"alternate_exchange_missing lossy", "channel_error", "no_consumer orders", "unroutable amq.direct", "unroutable amq.fanout", "unroutable amq.topic"},
		"bob": {"alternate_exchange_missing lossy", "no_consumer orders"},
	} {
		var attention diagnose.Attention
		n.must(json.Unmarshal(n.send(user, "GET", "/api/attention", "").Body.Bytes(), &attention))
		var got []string
		for _, item := range attention.Items {
			if item.Kind == "connection" {
				item.Name = ""
			}
			got = append(got, strings.TrimSpace(item.Code+" "+item.Name))
		}
		if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
			t.Errorf("%s is to attend to %q, want %q", user, got, want)
		}
	}
	for _, path := range []string{"unroutable", "channel-errors", "queues/home/orders/diagnosis"} {
		if own, others := n.send("ann", "GET", "/api/"+path, ""), n.send("bob", "GET", "/api/"+path, ""); !strings.Contains(own.Body.String(), `"ann"`) ||
			others.Code != 200 || strings.Contains(others.Body.String(), `"ann"`) || strings.Contains(others.Body.String(), "127.0.0.1") {
			t.Errorf("of %s, ann sees %s and bob %s", path, own.Body, others.Body)
		}
	}
	n.want(204, "PUT", "/api/nodes/"+nodeName+"/limits", `{"mem_limit":1}`)
	if first := answerOf[diagnose.Attention](n, "GET", "/api/attention", "").Items[0]; first.Code != "alarm" || first.Severity != "critical" {
		t.Errorf("during an alarm, the first item is %+v", first)
	}
}

func TestLookingBeforeDeclaringIsNoError(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	conn := n.app(admin, "").conn
	channel := func() *amqp091.Channel {
		ch, err := conn.Channel()
		n.must(err)
		return ch
	}
	look := func(queue string) {
		if _, err := channel().QueueDeclarePassive(queue, true, false, false, false, nil); err == nil {
			t.Fatalf("%s is there", queue)
		}
	}
	declare := func(queue string) {
		_, err := channel().QueueDeclare(queue, true, false, false, false, nil)
		n.must(err)
	}
	look("new")
	declare("new")
	if channel().ExchangeDeclarePassive("new", "direct", true, false, false, false, nil) == nil {
		t.Fatal("the exchange is there")
	}
	n.must(channel().ExchangeDeclare("new", "direct", true, false, false, false, nil))
	n.wantBody("/api/channel-errors", "[]")
	look("missing")
	declare("another")
	n.wantBody("/api/channel-errors?columns=code,count", `[{"count":1,"code":404}]`)
}
