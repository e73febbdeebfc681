package mgmt

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

type browsed struct {
	ID, State, Reason, Exchange, Payload string
	RoutingKey                           string `json:"routing_key"`
	ReplayTo                             string `json:"replay_to"`
	DueAt                                int64  `json:"due_at"`
	StreamOffset                         int64  `json:"stream_offset"`
	DeliveryCount                        int64  `json:"delivery_count"`
	Bytes                                int    `json:"payload_bytes"`
	Encoding                             string `json:"payload_encoding"`
	Truncated                            bool   `json:"payload_truncated"`
	Unpacked                             bool   `json:"payload_unpacked"`
	Properties                           struct{ Headers map[string]any }
}

func decoded[T any](n *testNode, text string) (value T) {
	n.t.Helper()
	n.must(json.Unmarshal([]byte(text), &value))
	return value
}

// browse follows a listing of "queues/home/NAME" or "exchanges/home/NAME" to its end.
func (n *testNode) browse(source, query string) (all []browsed) {
	n.t.Helper()
	for cursor := ""; ; {
		page := decoded[struct {
			Items []browsed
			Next  string
		}](n, n.want(http.StatusOK, "GET", "/api/"+source+"/messages?"+query+"&cursor="+cursor, ""))
		if all, cursor = append(all, page.Items...), page.Next; cursor == "" {
			return all
		}
	}
}

func payloads(messages []browsed) string {
	var all []string
	for _, m := range messages {
		all = append(all, m.Payload)
	}
	return strings.Join(all, " ")
}

func (n *testNode) wantHolds(queue, want string) {
	n.t.Helper()
	if got := payloads(n.browse("queues/home/"+queue, "")); got != want {
		n.t.Errorf("%s holds %.200q, want %.200q", queue, got, want)
	}
}

func (n *testNode) await(what string, holds func() bool) {
	n.t.Helper()
	for end := time.Now().Add(20 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			n.t.Fatal("it never came to pass that " + what)
		}
	}
}

func (n *testNode) awaitCount(queue, field string, count int) {
	n.t.Helper()
	want := fmt.Sprintf(`{%q:%d}`, field, count)
	n.await(queue+" has "+want, func() bool {
		return n.want(http.StatusOK, "GET", "/api/queues/home/"+queue+"?columns="+field, "") == want
	})
}

func (n *testNode) declare(queue, arguments string) {
	n.t.Helper()
	n.want(http.StatusCreated, "PUT", "/api/queues/home/"+queue, `{"durable":true,"arguments":{`+arguments+`}}`)
}

func (n *testNode) declareDelaying(exchange, boundQueue string) {
	n.want(http.StatusCreated, "PUT", "/api/exchanges/home/"+exchange, `{"type":"x-delayed-message","durable":true,"arguments":{"x-delayed-type":"fanout"}}`)
	n.want(http.StatusCreated, "POST", "/api/bindings/home/e/"+exchange+"/q/"+boundQueue, "")
}

func (n *testNode) publish(exchange, key, properties string, bodies ...string) {
	n.t.Helper()
	for _, body := range bodies {
		n.want(http.StatusOK, "POST", "/api/exchanges/home/"+exchange+"/publish", publication(key, properties, body))
	}
}

func (n *testNode) channel() *amqp091.Channel {
	ch, err := n.dial(admin, "home").Channel()
	n.must(err)
	return ch
}

// fill publishes the numbers below count, padded, and returns when they are confirmed.
func (n *testNode) fill(queue string, count int, shape func(int, *amqp091.Publishing)) (numbers []string) {
	ch := n.channel()
	n.must(ch.Confirm(false))
	var confirms []*amqp091.DeferredConfirmation
	for i := range count {
		numbers = append(numbers, fmt.Sprintf("%05d", i))
		m := amqp091.Publishing{Body: []byte(numbers[i] + strings.Repeat(".", 500)), DeliveryMode: amqp091.Persistent}
		if shape != nil {
			shape(i, &m)
		}
		confirm, err := ch.PublishWithDeferredConfirm("", queue, false, false, m)
		n.must(err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		confirm.Wait()
	}
	return numbers
}

func (n *testNode) take(ch *amqp091.Channel, queue string) amqp091.Delivery {
	n.t.Helper()
	d, found, err := ch.Get(queue, false)
	if n.must(err); !found {
		n.t.Fatalf("%s is empty", queue)
	}
	return d
}

func TestBrowsingReachesAnyDepthAndChangesNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	for name, arguments := range map[string]string{"lanes": `"x-max-priority":3`, "quorum": `"x-queue-type":"quorum","x-delivery-limit":1`, "log": `"x-queue-type":"stream"`} {
		n.declare(name, arguments)
		numbers := n.fill(name, 3000, func(i int, m *amqp091.Publishing) {
			if name == "lanes" {
				m.Priority, m.DeliveryMode = uint8(i/700%3), uint8(1+i%2)
			}
		})
		backwards := slices.Clone(numbers)
		slices.Reverse(backwards)
		cases := map[string][]string{"": numbers, "offset=2990": numbers[2990:], "offset=3000": nil, "reverse=true": backwards, "reverse=true&offset=2500": backwards[2500:]}
		if name == "log" {
			cases["stream_offset=2900"], cases["stream_offset=9&reverse=true"], cases["stream_offset=4000"] = numbers[2900:], backwards[2990:], nil
		}
		for query, want := range cases {
			if got := payloads(n.browse("queues/home/"+name, "count=500&truncate=5&"+query)); got != strings.Join(want, " ") {
				t.Errorf("%s?%s gives %.60s… of %d bytes", name, query, got, len(got))
			}
		}
	}
	if last := n.browse("queues/home/log", "offset=2999"); last[0].StreamOffset != 2999 {
		t.Errorf("the stream ends with %+v", last)
	}
	if d := n.take(n.channel(), "quorum"); d.Redelivered || d.MessageCount != 2999 || !bytes.HasPrefix(d.Body, []byte("00000")) || len(d.Headers) > 0 {
		t.Errorf("after browsing, a get gives %+v", d)
	}
}

func TestBrowsingShowsEachState(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", `"x-queue-type":"quorum","x-delayed-retry-type":"returned","x-delayed-retry-min":3600000,"x-overflow":"reject-publish",
		"x-dead-letter-strategy":"at-least-once","x-dead-letter-exchange":"amq.fanout"`)
	n.publish("amq.default", "q", "{}", "retried", "rejected", "held", "fresh")
	ch := n.channel()
	n.must(n.take(ch, "q").Nack(false, true))
	n.must(n.take(ch, "q").Reject(false))
	n.take(ch, "q")
	var got []string
	for _, m := range n.browse("queues/home/q", "") {
		got = append(got, fmt.Sprint(m.Payload, " ", m.State, " ", m.Reason, " ", m.DueAt > time.Now().UnixMilli()))
		if one := decoded[browsed](n, n.want(http.StatusOK, "GET", "/api/queues/home/q/messages/"+m.ID, "")); one.Payload != m.Payload {
			t.Errorf("%s is %+v", m.ID, one)
		}
	}
	if want := []string{"rejected dead rejected false", "held unacknowledged  false", "fresh ready  false", "retried delayed  true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := payloads(n.browse("queues/home/q", "reverse=true&count=1")) + "|" + payloads(n.browse("queues/home/q", "state=delayed")); got != "retried fresh held rejected|retried" {
		t.Errorf("got %q", got)
	}
	n.wantBody("/api/queues/home/q?columns=messages,messages_delayed,messages_ready", `{"messages":3,"messages_ready":1,"messages_delayed":1}`)
	n.wantRepair("queues/home/q/messages/delete", `{"all":true}`, "done 2 in_use 2")
	n.wantHolds("q", "rejected held")
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestSearch(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.want(http.StatusCreated, "POST", "/api/bindings/home/e/amq.fanout/q/q", "")
	n.publish("amq.fanout", "order.1", `{"headers":{"tenant":"a=b","try":3,"urgent":true}}`, "A paid")
	n.publish("amq.fanout", "order.10", `{"message_id":"paid-7","headers":{"try":30,"path":[{"via":"hub"}]}}`, "B")
	n.publish("amq.fanout", "", "{}", zipped("C paid"), "D"+strings.Repeat(" ", 3<<20)+"paid", zipped("E"+strings.Repeat(" ", 1<<20)+"paid"))
	for query, want := range map[string]string{
		"body=paid": "A C D", "search=paid": "A B C D", "search=Paid": "", "search=order.1": "A B", "search=hub": "B", "search=tenant": "A", "search=headers": "", "search=S": "",
		"routing_key=order.1": "A", "routing_key=": "C D E", "header=try": "A B", "header=try%3D3": "A", "header=tenant%3Da%3Db": "A", "header=urgent%3Dtrue": "A",
		"header=try&header=path": "B", "header=try&body=paid": "A", "body=paid&reverse=true&count=1": "D C A", "body=paid&offset=1": "C D",
	} {
		if got := payloads(n.browse("queues/home/q", "truncate=1&"+query)); got != want {
			t.Errorf("%s finds %q, want %q", query, got, want)
		}
	}
}

func TestPayloadsAsShown(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	encoded := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for _, tc := range []struct{ rule, body, query, want string }{
		{"text", "<é>", "", "string <é> false false"},
		{"a character is not cut", "aé", "truncate=2", "string a true false"},
		{"binary", "\xff\x00", "", "base64 /wA= false false"},
		{"base64 on request", "ab", "encoding=base64", "base64 YWI= false false"},
		{"gzip", zipped("hello"), "", "string hello false true"},
		{"gzip as stored", zipped("hello"), "unpack=false", "base64 " + encoded(zipped("hello")) + " false false"},
		{"a bomb", zipped(strings.Repeat("0", 20<<20)), "truncate=3", "string 000 true true"},
		{"damaged gzip", zipped("hello")[:15], "", "base64 " + encoded(zipped("hello")[:15]) + " false false"},
		{"a large body", strings.Repeat("x", 2<<20), "truncate=4", "string xxxx true false"},
	} {
		n.publish("amq.default", "q", "{}", tc.body)
		m := n.browse("queues/home/q", tc.query)[0]
		if got := fmt.Sprint(m.Encoding, " ", m.Payload, " ", m.Truncated, " ", m.Unpacked); got != tc.want || m.Bytes != len(tc.body) {
			t.Errorf("%s: got %s of %d bytes, want %s", tc.rule, got, m.Bytes, tc.want)
		}
		body := "/api/queues/home/q/messages/" + m.ID + "/body"
		if w := n.send(admin, "GET", body, ""); w.Body.String() != tc.body || w.Header().Get("Content-Type") != "application/octet-stream" {
			t.Errorf("%s: the body comes as %d bytes with %v", tc.rule, w.Body.Len(), w.Header())
		}
		n.want(http.StatusNoContent, "DELETE", "/api/queues/home/q/contents", "")
		n.want(http.StatusNotFound, "GET", body, "")
	}
}

func TestBadListingsAreRefused(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	for query, reason := range map[string]string{
		"count=0": "count", "count=501": "count", "offset=-1": "offset", "truncate=x": "truncate", "encoding=hex": "encoding", "state=new": "state",
		"header=": "header", "cursor=1": "cursor", "cursor=-1.0.0": "cursor", "stream_offset=1": "stream", "body=100%": "escape",
	} {
		if got := n.want(http.StatusBadRequest, "GET", "/api/queues/home/q/messages?"+query, ""); !strings.Contains(got, reason) {
			t.Errorf("%s: %s", query, got)
		}
	}
	n.want(http.StatusBadRequest, "GET", "/api/queues/home/q/messages/7", "")
	n.want(http.StatusBadRequest, "GET", "/api/exchanges/home/amq.topic/messages", "")
	n.want(http.StatusNotFound, "GET", "/api/exchanges/home/none/messages", "")
	n.want(http.StatusNotFound, "GET", "/api/queues/home/none/messages", "")
	_, err := n.channel().QueueDeclare("mine", false, false, true, false, nil)
	n.must(err)
	n.want(http.StatusBadRequest, "GET", "/api/queues/home/mine/messages", "")
}

func (n *testNode) wantSeries(path string, series ...string) {
	n.t.Helper()
	text := n.want(http.StatusOK, "GET", path, "")
	for _, line := range series {
		if !strings.Contains(text, "\n"+line+"\n") {
			n.t.Errorf("%s lacks %s", path, line)
		}
	}
}

func TestAnExchangesWaitingMessages(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.declareDelaying("later", "q")
	const later = "exchanges/home/later"
	for _, hours := range []int{3, 1, 4, 2} {
		n.publish("later", "", fmt.Sprintf(`{"headers":{"x-delay":%d}}`, hours*3_600_000), strconv.Itoa(hours))
	}
	waiting := n.browse(later, "count=1")
	if got := payloads(waiting) + "|" + payloads(n.browse(later, "reverse=true&offset=1")); got != "1 2 3 4|3 2 1" {
		t.Errorf("got %s", got)
	}
	n.wantBody("/api/"+later+"?columns=messages_delayed", `{"messages_delayed":4}`)
	n.wantBody("/api/exchanges/home/amq.topic?columns=messages_delayed,deduplication", `{}`)
	n.wantSeries("/metrics", "leveret_exchange_messages_delayed 4", "leveret_queue_messages_delayed 0")
	n.wantSeries("/metrics/detailed?family=exchange_metrics", `leveret_detailed_exchange_messages_delayed{vhost="home",exchange="later"} 4`)

	n.wantRepair(later+"/messages/move", `{"ids":["`+waiting[2].ID+`"],"to":{"exchange":"later"}}`, "done 1 q 1")
	n.wantRepair(later+"/messages/delete", `{"match":{"body":"1"}}`, "done 1")
	if m := n.browse("queues/home/q", ""); len(m) != 1 || m[0].Properties.Headers["x-delay"] != -3*3_600_000.0 || payloads(n.browse(later, "")) != "2 4" {
		t.Errorf("the queue has %+v, and the exchange %+v", m, n.browse(later, ""))
	}
	wantText(t, n.want(http.StatusBadRequest, "DELETE", "/api/"+later+"/contents?preview=true", ""), "preview")
	n.wantBody("/api/"+later+"?columns=messages_delayed", `{"messages_delayed":2}`)
	n.want(http.StatusNoContent, "DELETE", "/api/"+later+"/contents", "")
	n.wantBody("/api/"+later+"?columns=messages_delayed", `{"messages_delayed":0}`)
}

func TestADelayedMessageGoesOutOnce(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.declareDelaying("later", "q")
	n.publish("later", "", `{"headers":{"x-delay":1}}`, "delayed")
	n.publish("later", "", "{}", "at once")
	n.awaitCount("q", "messages_ready", 2)
	n.wantBody("/api/exchanges/home/later?columns=message_stats.publish_in,message_stats.publish_out", `{"message_stats":{"publish_in":2,"publish_out":2}}`)
}

func TestDuplicatesAreCounted(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", `"x-message-deduplication":true`)
	n.want(http.StatusCreated, "PUT", "/api/exchanges/home/once", `{"type":"x-message-deduplication"}`)
	n.want(http.StatusCreated, "POST", "/api/bindings/home/e/once/q/q", "")
	n.publish("amq.default", "q", `{"headers":{"x-deduplication-header":"a"}}`, "1", "2", "3")
	n.publish("once", "", `{"headers":{"x-deduplication-header":"b"}}`, "4", "5")
	n.wantBody("/api/queues/home/q?columns=deduplication", `{"deduplication":{"keys":2,"dropped":2}}`)
	n.wantBody("/api/exchanges/home/once?columns=deduplication", `{"deduplication":{"keys":1,"dropped":1}}`)
	n.wantSeries("/metrics/per-object", `leveret_queue_duplicates_dropped_total{vhost="home",queue="q"} 2`)
	n.wantSeries("/metrics", "leveret_queue_duplicates_dropped_total 2", "leveret_exchange_duplicates_dropped_total 1")
	n.want(http.StatusNoContent, "DELETE", "/api/queues/home/q", "")
	n.wantSeries("/metrics", "leveret_queue_duplicates_dropped_total 2", "leveret_exchange_duplicates_dropped_total 1")
}

func TestKeptOffsets(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("log", `"x-queue-type":"stream"`)
	n.declare("q", "")
	n.publish("amq.default", "log", "{}", "0", "1", "2", "3")
	const offsets = "/api/queues/home/log/offsets"
	n.want(http.StatusCreated, "PUT", offsets+"/billing", `{"offset":1}`)
	for body, next := range map[string]int{`{"offset":"first"}`: 0, `{"offset":"next"}`: 4, `{"offset":"1h"}`: 0, `{"timestamp":9999999999}`: 4, `{"offset":3}`: 3} {
		n.want(http.StatusNoContent, "PUT", offsets+"/billing", body)
		n.wantBody(offsets, fmt.Sprintf(`[{"name":"billing","offset":%d,"lag":%d,"consumers":0}]`, next, 4-next))
	}
	for _, body := range []string{"", `{"offset":"soon"}`, `{"offset":1,"timestamp":1}`, `{"timestamp":"now"}`, `{"ofset":1}`} {
		n.want(http.StatusBadRequest, "PUT", offsets+"/billing", body)
	}
	n.want(http.StatusBadRequest, "GET", "/api/queues/home/q/offsets", "")
	n.want(http.StatusNoContent, "PUT", offsets+"/billing", `{"offset":1}`)
	n.wantSeries("/metrics", "leveret_stream_max_lag_messages 3")
	n.wantSeries("/metrics/per-object", `leveret_stream_consumer_lag_messages{vhost="home",queue="log",consumer="billing"} 3`)

	ch := n.channel()
	n.must(ch.Qos(1, 0, false))
	deliveries, err := ch.Consume("log", "billing", false, false, false, false, amqp091.Table{"x-stream-automatic-offset-tracking": true})
	if n.must(err); string((<-deliveries).Body) != "1" {
		t.Error("the consumer does not start at its offset")
	}
	n.want(http.StatusBadRequest, "DELETE", offsets+"/billing", "")
	n.must(ch.Cancel("billing", false))
	n.want(http.StatusNoContent, "DELETE", offsets+"/billing", "")
	n.want(http.StatusNotFound, "DELETE", offsets+"/billing", "")
	n.wantBody(offsets, "[]")
}
