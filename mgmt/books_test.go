package mgmt

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

type exitCount struct {
	Reason     string
	DeadLetter string `json:"dead_letter"`
	Count      int
}

// awaitExits takes "reason/dead_letter count", in order of reason.
func (n *testNode) awaitExits(source, want string) {
	n.t.Helper()
	var got string
	defer func() {
		if got != want {
			n.t.Logf("%s has %q", source, got)
		}
	}()
	n.await(want, func() bool {
		object := decoded[struct {
			Left        []exitCount `json:"messages_left"`
			Unexplained int         `json:"messages_unexplained"`
		}](n, n.want(http.StatusOK, "GET", "/api/"+source, ""))
		var all []string
		for _, e := range object.Left {
			all = append(all, fmt.Sprintf("%s/%s %d", e.Reason, e.DeadLetter, e.Count))
		}
		slices.Sort(all)
		got = strings.Join(all, ", ")
		return got == want && object.Unexplained == 0
	})
}

func (n *testNode) wantAttention(code, name string) {
	n.t.Helper()
	answer := n.want(http.StatusOK, "GET", "/api/attention", "")
	type item struct{ Code, Name string }
	if !slices.Contains(decoded[struct{ Items []item }](n, answer).Items, item{code, name}) {
		n.t.Errorf("%s is not said of %s: %s", code, name, answer)
	}
}

func TestEachWayOutIsCounted(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("dead", "")
	n.declare("elsewhere", "")
	n.declare("q", toDead+`,"x-max-length":7,"x-message-deduplication":true`)
	n.publish("amq.default", "q", "{}", "pushed out", "acked", "rejected", "sent", "moved", "deleted", "purged")
	n.publish("amq.default", "q", `{"headers":{"x-deduplication-header":"k"}}`, "purged too", "repeat")
	ch := n.channel()
	n.must(n.take(ch, "q").Ack(false))
	n.must(n.take(ch, "q").Reject(false))
	_, _, err := ch.Get("q", true)
	n.must(err)
	n.wantRepair("queues/home/q/messages/move", `{"match":{"body":"moved"},"to":{"queue":"elsewhere"}}`, "done 1 elsewhere 1")
	n.wantRepair("queues/home/q/messages/delete", `{"match":{"body":"deleted"}}`, "done 1")
	n.publish("amq.default", "q", `{"expiration":"0"}`, "expired")
	n.want(http.StatusNoContent, "DELETE", "/api/queues/home/q/contents", "")
	n.awaitExits("queues/home/q", "acknowledged/none 1, deleted/none 1, duplicate/none 1, expired/taken 1, maxlen/taken 1, "+
		"moved/none 1, purged/none 2, rejected/taken 1, sent_without_ack/none 1")

	n.want(http.StatusNoContent, "DELETE", "/api/queues/home/dead", "")
	n.publish("amq.default", "q", `{"expiration":"0"}`, "lost")
	n.awaitExits("queues/home/q", "acknowledged/none 1, deleted/none 1, duplicate/none 1, expired/dropped 1, expired/taken 1, maxlen/taken 1, "+
		"moved/none 1, purged/none 2, rejected/taken 1, sent_without_ack/none 1")
	n.wantAttention("dead_letters_dropped", "q")
	n.wantSeries("/metrics",
		`leveret_messages_left_total{from="classic",reason="deleted_with_queue",dead_letter="none"} 3`,
		`leveret_messages_left_total{from="classic",reason="expired",dead_letter="dropped"} 1`,
		`rabbitmq_global_messages_dead_lettered_expired_total{queue_type="rabbit_classic_queue",dead_letter_strategy="at_most_once"} 2`,
		`rabbitmq_global_messages_dead_lettered_maxlen_total{queue_type="rabbit_quorum_queue",dead_letter_strategy="disabled"} 0`)
	n.wantSeries("/metrics/per-object", `leveret_queue_messages_left_total{vhost="home",queue="q",reason="purged",dead_letter="none"} 2`)
}

func TestStreamsAndExchangesCountWhatLeavesThem(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("log", `"x-queue-type":"stream","x-max-length-bytes":2`)
	n.publish("amq.default", "log", "{}", "a", "b", "c")
	n.awaitExits("queues/home/log", "maxlen/none 1")

	n.declare("q", "")
	n.declareDelaying("later", "q")
	n.publish("later", "", `{"headers":{"x-delay":1}}`, "routed")
	n.awaitExits("exchanges/home/later", "routed/none 1")
	// With no binding at all, a due message would wait for one.
	n.want(http.StatusCreated, "POST", "/api/bindings/home/e/later/e/amq.direct", "")
	n.want(http.StatusNoContent, "DELETE", "/api/queues/home/q", "")
	n.publish("later", "", `{"headers":{"x-delay":1}}`, "lost")
	n.awaitExits("exchanges/home/later", "routed/none 1, unroutable/none 1")
	n.wantAttention("delayed_dropped", "later")
}

func TestAConsumerThatKeepsCrashingParksItsMessages(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", `"x-queue-type":"quorum","x-max-length":10,"x-overflow":"reject-publish"`)
	numbers := strings.Fields("0 1 2 3 4 5 6 7 8 9")
	n.publish("amq.default", "q", "{}", numbers...)
	for range 21 {
		ch := n.channel()
		for range 10 {
			n.take(ch, "q")
		}
		n.must(ch.Close())
	}
	n.awaitCount("q", "messages_parked", 10)
	n.wantBody("/api/queues/home/q?columns=messages,messages_ready,messages_dlx", `{"messages_dlx":0,"messages":0,"messages_ready":0}`)
	n.wantAttention("parked", "q")
	n.wantSeries("/metrics", "leveret_queue_messages_parked 10")
	want := strings.Join(numbers, " ")
	if got := payloads(n.browse("queues/home/q", "state=parked")); got != want {
		t.Errorf("the parked messages are %q", got)
	}
	if got := payloads(n.browse("queues/home/q", "reverse=true&count=1")); got != "9 8 7 6 5 4 3 2 1 0" {
		t.Errorf("backwards they are %q", got)
	}

	n.wantRepair("queues/home/q/replay", "{}", "done 10 q 10")
	n.wantHolds("q", want)
	if d := n.take(n.channel(), "q"); d.Headers["x-delivery-count"] != nil {
		t.Errorf("a replayed message has the headers %v", d.Headers)
	}
}

func TestLookingNeverCounts(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", `"x-queue-type":"quorum","x-delivery-limit":1,"x-delayed-retry-type":"all","x-delayed-retry-min":3600000`)
	n.publish("amq.default", "q", "{}", "m")
	for _, mode := range slices.Repeat([]string{"ack_requeue_true", "reject_requeue_true"}, 21) {
		wantText(t, n.want(http.StatusOK, "POST", "/api/queues/home/q/get", `{"count":1,"encoding":"auto","ackmode":"`+mode+`"}`), `"payload":"m"`)
	}
}

func TestAMovePushesNothingOut(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.declare("short", `"x-max-length":10`)
	n.declare("brief", `"x-message-ttl":0`)
	n.fill("short", 5, nil)
	n.fill("q", 100, nil)
	n.wantRepair("queues/home/q/messages/move", `{"all":true,"to":{"queue":"short"}}`, "done 5 refused 95 short 5")
	n.wantRepair("queues/home/q/messages/move", `{"all":true,"to":{"queue":"brief"}}`, "done 0 refused 95")
	n.awaitCount("q", "messages", 95)
	n.awaitCount("short", "messages", 10)
	n.awaitExits("queues/home/short", "")
}
