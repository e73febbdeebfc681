package mgmt

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/topology"
)

const publishPath, getPath = "/api/exchanges/home/amq.default/publish", "/api/queues/home/q/get"

func publication(key, properties, body string) string {
	return fmt.Sprintf(`{"routing_key":%q,"properties":%s,"payload":%q,"payload_encoding":"base64"}`,
		key, properties, base64.StdEncoding.EncodeToString([]byte(body)))
}

func order(mode string, count int) string {
	return fmt.Sprintf(`{"ackmode":%q,"count":%d,"encoding":"auto"}`, mode, count)
}

type gotten struct {
	Payload     string
	Encoding    string `json:"payload_encoding"`
	Bytes       int    `json:"payload_bytes"`
	Redelivered bool
}

func startWithQueue(t *testing.T, arguments string, bodies ...string) *testNode {
	n := startNode(t)
	n.want(201, "PUT", "/api/queues/home/q", `{"durable":true,"arguments":`+arguments+`}`)
	for _, body := range bodies {
		n.want(200, "POST", publishPath, publication("q", `{"delivery_mode":2}`, body))
	}
	return n
}

func (n *testNode) get(order string) (all []gotten) {
	n.t.Helper()
	n.must(json.Unmarshal([]byte(n.want(200, "POST", getPath, order)), &all))
	return all
}

func (n *testNode) wantLength(queue string, ready int) {
	n.t.Helper()
	n.wantBody("/api/queues/home/"+queue+"?columns=messages,messages_ready", fmt.Sprintf(`{"messages":%d,"messages_ready":%[1]d}`, ready))
}

func TestPublishAnswersAfterTheSync(t *testing.T) {
	t.Parallel()
	n := startWithQueue(t, "{}")
	answered := make(chan int, 1)
	n.syncs.Lock()
	go func() {
		answered <- n.send(admin, "POST", publishPath, publication("q", `{"delivery_mode":2}`, "paid")).Code
	}()
	// Once the message is queued, a handler that did not wait would have long answered.
	for q, looks := n.Topology.VHost("home").FindQueue("q"), 0; looks < 1000 && len(answered) == 0; runtime.Gosched() {
		if q.DiskTallies().Persistent.Live > 0 {
			looks++
		}
	}
	early := len(answered) > 0
	n.syncs.Unlock()
	if status := <-answered; early || status != 200 {
		t.Errorf("answered before the sync: %t; status %d", early, status)
	}
	n.wantBody("/api/queues/home/q?columns=messages_persistent,message_stats.disk_writes,message_stats.publish",
		`{"messages_persistent":1,"message_stats":{"publish":1,"disk_writes":1}}`)
	n.wantBody("/api/overview?columns=message_stats.publish,queue_totals.messages", `{"queue_totals":{"messages":1},"message_stats":{"publish":1}}`)
}

func TestPublishRefusals(t *testing.T) {
	t.Parallel()
	n := startWithQueue(t, "{}")
	n.Hub.Limits.MessageSize = 10
	n.do(topology.SetTopicPermission{User: admin, VHost: "home", Exchange: "amq.topic", Write: "^mine"})
	for _, tc := range [][3]string{
		{publishPath, publication("q", "{}", "eleven bytes"), "max size 10"},
		{publishPath, publication("q", `{"user_id":"other"}`, ""), "user_id"},
		{publishPath, publication("q", `{"priority":"high"}`, ""), "priority"},
		{publishPath, publication("q", `{"reply_to":"amq.rabbitmq.reply-to"}`, ""), "reply"},
		{publishPath, publication("q", `{"headers":{"h":"`+strings.Repeat("x", 128<<10)+`"}}`, ""), "frame"},
		{publishPath, publication(strings.Repeat("q", 256), "{}", ""), "routing key"},
		{"/api/exchanges/home/amq.topic/publish", publication("yours", "{}", ""), "topic 'yours'"},
	} {
		if reason := n.want(400, "POST", tc[0], tc[1]); !strings.Contains(reason, tc[2]) {
			t.Errorf("%s does not mention %s", reason, tc[2])
		}
	}
	n.want(204, "PUT", "/api/nodes/"+nodeName+"/limits", `{"mem_limit":0}`)
	n.want(503, "POST", publishPath, publication("q", "{}", ""))
	n.want(503, "GET", "/api/health/checks/local-alarms", "")
	n.wantLength("q", 0)

	n.want(204, "PUT", "/api/nodes/"+nodeName+"/limits", `{"mem_fraction":0.5}`)
	n.want(204, "PUT", "/api/users/administrator", `{"tags":"administrator, impersonator"}`)
	n.want(200, "POST", publishPath, publication("q", `{"user_id":"other"}`, ""))
	n.wantLength("q", 1)
}

func TestPayloadsComeBackWhole(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("€\"\n", 300_000) // a blob, whose pieces end within characters
	for name, tc := range map[string]struct{ body, encoding string }{
		"empty": {"", "string"}, "text": {"a\\b\x00é", "string"}, "bytes": {"\xff\x00", "base64"}, "half a character": {"a\xe2\x82", "base64"},
		"long text": {long, "string"}, "long bytes": {long + "\x80", "base64"},
	} {
		n := startWithQueue(t, "{}", tc.body)
		want := gotten{tc.body, tc.encoding, len(tc.body), false}
		if tc.encoding == "base64" {
			want.Payload = base64.StdEncoding.EncodeToString([]byte(tc.body))
		}
		if got := n.get(order("ack_requeue_true", 1)); len(got) != 1 || got[0] != want {
			t.Errorf("%s: got %.60v", name, got)
		}
		got := n.get(`{"ackmode":"ack_requeue_true","count":1,"encoding":"base64","truncate":4}`)
		if start := base64.StdEncoding.EncodeToString([]byte(tc.body[:min(4, len(tc.body))])); got[0] != (gotten{start, "base64", len(tc.body), true}) {
			t.Errorf("%s: truncated to %.60v", name, got)
		}
		d, _, err := n.Topology.VHost("home").FindQueue("q").Get(true)
		n.must(err)
		if isBlob := d.Message.Blob().ID != 0; isBlob != (len(tc.body) > 1<<20) {
			t.Errorf("%s: in a blob: %t", name, isBlob)
		}
	}
}

func TestAckModes(t *testing.T) {
	t.Parallel()
	for mode, want := range map[string]struct{ left, dead int }{
		"ack_requeue_true": {3, 0}, "reject_requeue_true": {3, 0}, "ack_requeue_false": {1, 0}, "reject_requeue_false": {1, 2},
	} {
		n := startWithQueue(t, `{"x-dead-letter-exchange":"","x-dead-letter-routing-key":"dead"}`, "a", "b", "c")
		n.want(201, "PUT", "/api/queues/home/dead", `{"durable":true}`)
		if got := n.get(order(mode, 2)); len(got) != 2 || got[0].Payload != "a" || got[1].Payload != "b" {
			t.Errorf("%s: got %v", mode, got)
		}
		n.wantLength("q", want.left)
		n.want(204, "DELETE", "/api/queues/home/q", "") // which waits for its dead letters
		n.wantLength("dead", want.dead)
	}
}

func TestGetIsBounded(t *testing.T) {
	t.Parallel()
	n := startWithQueue(t, "{}")
	ch, err := n.dial(admin, "home").Channel()
	n.must(err)
	for _, tc := range []struct{ count, size, want int }{{10_001, 1, 10_000}, {10, 8 << 20, 8}} {
		for range tc.count {
			n.must(ch.Publish("", "q", false, false, amqp091.Publishing{Body: make([]byte, tc.size)}))
		}
		_, err = ch.QueueDeclarePassive("q", true, false, false, false, nil)
		n.must(err)
		if got := n.get(`{"ackmode":"ack_requeue_false","count":1000000,"encoding":"auto","truncate":1}`); len(got) != tc.want {
			t.Errorf("got %d messages of %d bytes, want %d", len(got), tc.size, tc.want)
		}
		n.wantLength("q", tc.count-tc.want)
		n.want(204, "DELETE", "/api/queues/home/q/contents", "")
	}
}

func TestGetLosesNothingIfTheClientGoesAway(t *testing.T) {
	t.Parallel()
	// More than the sockets hold, on a queue that drops whatever comes back.
	body := strings.Repeat("x", 8<<20)
	n := startWithQueue(t, `{"x-queue-type":"quorum","x-delivery-limit":0}`, body, body, body, body)
	site := httptest.NewServer(n.handler)
	r, err := http.NewRequest("POST", site.URL+getPath, strings.NewReader(order("ack_requeue_false", 4)))
	n.must(err)
	r.SetBasicAuth(admin, password)
	answer, err := site.Client().Do(r)
	n.must(err)
	_, err = io.CopyN(io.Discard, answer.Body, 9<<20)
	n.must(errors.Join(err, answer.Body.Close()))
	site.Close() // it waits for the handler

	n.wantLength("q", 4)
	if got := n.get(order("ack_requeue_false", 1)); got[0].Payload != body || !got[0].Redelivered {
		t.Errorf("the first message is now %.60v", got)
	}
}

func TestGetsAnswerIsWholeOnceItsMessagesAreGone(t *testing.T) {
	t.Parallel()
	n := startWithQueue(t, `{"x-queue-type":"quorum"}`, "paid")
	handled := make(chan struct{})
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.handler.ServeHTTP(w, r)
		close(handled)
		<-r.Context().Done() // the server never gets to end the response
	}))
	defer site.Close()
	r, err := http.NewRequest("POST", site.URL+getPath, strings.NewReader(order("ack_requeue_false", 1)))
	n.must(err)
	r.SetBasicAuth(admin, password)
	answer, err := site.Client().Do(r)
	n.must(err)
	<-handled
	n.wantLength("q", 0)
	site.CloseClientConnections() // as the node's death would
	body, err := io.ReadAll(answer.Body)
	if err := errors.Join(err, answer.Body.Close()); err != nil || !json.Valid(body) || !strings.Contains(string(body), "paid") {
		t.Errorf("the client has %q, and the error %v", body, err)
	}
}

// TestHugePropertiesAreNotDecoded runs alone, as it reads what the whole process allocates.
func TestHugePropertiesAreNotDecoded(t *testing.T) {
	n := startWithQueue(t, "{}")
	body := publication("q", `{"headers":{"a":[`+strings.Repeat(`{"a":0},`, 200_000)+`0]}}`, "")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	reason := n.want(400, "POST", publishPath, body)
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; spent > 20*uint64(len(body)) || !strings.Contains(reason, "properties") {
		t.Errorf("a body of %d bytes took %d, and gave %s", len(body), spent, reason)
	}
}
