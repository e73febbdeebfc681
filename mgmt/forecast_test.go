package mgmt

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/mgmt/internal/preview"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/forecast"
)

func (n *testNode) wantLoss(path, body, want string) preview.Losses {
	n.t.Helper()
	loss := answerOf[struct{ Loss preview.Losses }](n, "POST", path, body).Loss
	if loss.Summary != want {
		n.t.Errorf("%s %s:\n got %s\nwant %s", path, body, loss.Summary, want)
	}
	return loss
}

// awaitAge waits until the clock has passed the last arrival by some milliseconds.
func (n *testNode) awaitAge(millis int64) {
	then := n.Hub.Clock.Now().UnixMilli()
	n.await("time has passed", func() bool { return n.Hub.Clock.Now().UnixMilli() > then+millis })
}

func TestAnActRemovesWhatItsPreviewSaid(t *testing.T) {
	t.Parallel()
	const (
		rejecting = `"x-overflow":"reject-publish",`
		keeping   = `"x-queue-type":"quorum","x-dead-letter-strategy":"at-least-once","x-overflow":"reject-publish","x-dead-letter-exchange":"absent"`
	)
	// The queue has 300 messages. Every third has priority 9 and 1,000 bytes, and the others 100.
	for _, tc := range []struct {
		name, arguments, key, value, want string
		ready, dead                       int
	}{
		{"length", "", "max-length", "10", "290 messages will be destroyed at once.", 10, 0},
		{"room enough", "", "max-length", "300", "No message or queue is removed.", 300, 0},
		{"length that rejects", rejecting + toDead, "max-length", "10", "No message or queue is removed.", 300, 0},
		{"dead letters", toDead, "max-length", "10", "290 messages will be dead-lettered at once.", 10, 290},
		{"no such exchange", `"x-dead-letter-exchange":"absent"`, "max-length", "10",
			`290 messages will be destroyed at once. The dead-letter exchange "absent" does not exist.`, 10, 0},
		{"no binding", `"x-dead-letter-exchange":"amq.direct"`, "max-length", "10",
			`290 messages will be destroyed at once. As dead letters they reach no other queue through exchange "amq.direct".`, 10, 0},
		{"a cycle", `"x-dead-letter-exchange":""`, "message-ttl", "1",
			"300 messages will be destroyed at once. As dead letters they reach no other queue through the default exchange.", 0, 0},
		{"bytes", "", "max-length-bytes", "60000", "150 messages will be destroyed at once.", 150, 0},
		{"bytes by priority", `"x-max-priority":9`, "max-length-bytes", "60000", "60 messages will be destroyed at once.", 240, 0},
		{"TTL", toDead, "message-ttl", "1", "300 messages will be dead-lettered at once.", 0, 300},
		{"long TTL", toDead, "message-ttl", "3600000", "300 messages will expire within 60 minutes, if still there.", 300, 0},
		{"letters that wait", keeping, "message-ttl", "1",
			`300 messages will be kept from consumers, waiting for a dead-letter target. The dead-letter exchange "absent" does not exist.`, 0, 0},
		{"stream", `"x-queue-type":"stream"`, "max-length-bytes", "1200", "297 messages will be destroyed at once.", 3, 0},
		{"expiry", "", "expires", "3600000", "The queue has no consumer, and will be deleted with its 300 messages unless it is used within 60 minutes.", 300, 0},
	} {
		policy := fmt.Sprintf(`{"pattern":"^q$","apply-to":"queues","definition":{%q:%s}}`, tc.key, tc.value)
		for _, act := range []struct{ name, method, path, body string }{
			{"policy", "PUT", "/api/policies/home/p", policy},
			{"operator policy", "PUT", "/api/operator-policies/home/p", policy},
			{"edit", "PATCH", "/api/queues/home/q", fmt.Sprintf(`{"arguments":{"x-%s":%s}}`, tc.key, tc.value)},
		} {
			t.Run(tc.name+" by "+act.name, func(t *testing.T) {
				n := startNode(t)
				n.declare("dead", "")
				n.declare("q", tc.arguments)
				n.fill("q", 300, func(i int, m *amqp091.Publishing) {
					m.Body = make([]byte, 100)
					if i%3 == 0 {
						m.Body, m.Priority = make([]byte, 1000), 9
					}
				})
				n.awaitAge(2)
				n.wantLoss(act.path+"/preview", act.body, tc.want)
				n.wantBody("/api/queues/home/q?columns=messages_ready", `{"messages_ready":300}`)
				if w := n.send(admin, act.method, act.path, act.body); w.Code >= http.StatusMultipleChoices {
					t.Fatal(w.Body)
				}
				n.awaitCount("q", "messages_ready", tc.ready)
				n.awaitCount("dead", "messages_ready", tc.dead)
			})
		}
	}
}

func TestLossesThatNoNewNumberShows(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	const edit = "/api/queues/home/q"
	n.want(http.StatusCreated, "PUT", "/api/policies/home/low", `{"pattern":"","definition":{"max-length":2}}`)
	n.want(http.StatusCreated, "PUT", "/api/policies/home/high", `{"pattern":"","priority":1,"definition":{"max-length":6}}`)
	n.want(http.StatusNoContent, "PATCH", edit, `{"arguments":{"x-max-length":100}}`)
	n.fill("q", 10, nil)
	n.wantLoss(edit+"/preview", `{"arguments":{"x-max-length":null}}`, "4 messages will be destroyed at once.")
	n.want(http.StatusNoContent, "PATCH", edit, `{"arguments":{"x-max-length":null,"x-overflow":"reject-publish"}}`)
	n.wantLoss(edit+"/preview", `{"arguments":{"x-overflow":"drop-head"}}`, "4 messages will be destroyed at once.")
	n.want(http.StatusNoContent, "PATCH", edit, `{"arguments":{"x-overflow":"drop-head"}}`)
	n.awaitCount("q", "messages", 6)
	n.wantLoss("/api/policies/home/high/preview", `{"delete":true}`, "4 messages will be destroyed at once.")
	wantText(t, n.want(http.StatusBadRequest, "POST", edit+"/preview", `{"arguments":{"x-max-length":-1}}`), "x-max-length")

	n.declare("other", "")
	n.fill("other", 3, nil)
	const file = `{"policies":[{"name":"new","pattern":"","priority":2,"definition":{"max-length":1,"expires":60000}}]}`
	loss := answerOf[difference](n, "POST", "/api/definitions/home?dry_run=true", file).Effects[0].Loss
	if loss.Summary != "7 messages will be destroyed at once. 2 queues with 9 messages will be deleted unless used in time." || loss.Queues[0].Destroyed != 5 {
		t.Errorf("an import would lose %+v", loss)
	}
}

func TestTheLossOfATakeBack(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("dead", "")
	n.declare("q", toDead)
	n.fill("q", 6, nil)
	first, second := n.worker("q", "first", 2), n.worker("q", "second", 3)
	n.awaitCount("q", "messages_unacknowledged", 5)
	n.wantLoss(first.path+"/take-back/preview", "", "No message or queue is removed.")
	n.want(http.StatusNoContent, "PATCH", "/api/queues/home/q", `{"arguments":{"x-max-length":2}}`)
	n.wantLoss(second.path+"/take-back/preview", "", "Up to 2 messages will be dead-lettered at once.")
	n.want(http.StatusNoContent, "PATCH", "/api/queues/home/q", `{"arguments":{"x-message-ttl":1}}`)
	n.awaitCount("dead", "messages", 1)
	n.wantLoss(first.path+"/take-back/preview", "", "2 messages will be dead-lettered at once.")
	n.wantLoss(second.path+"/take-back/preview", "", "3 messages will be dead-lettered at once.")
	n.want(http.StatusOK, "POST", second.path+"/take-back", "")
	n.awaitCount("dead", "messages", 4)
}

func TestAForecastThatRunsOutOfTimeGivesABound(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", `"x-dead-letter-exchange":"absent"`)
	n.fill("q", 10, nil)
	q := n.Topology.VHost("home").FindQueue("q")
	prospect, err := forecast.ProspectOfEdit(q, localOperator.Grant("home"), vhost.EditQueue{Name: "q", Arguments: amqp.Table{{Name: "x-message-ttl", Value: int64(3600000)}}})
	n.must(err)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if got := forecast.Of(ended, q, prospect).Loss; got != (forecast.Loss{Destroyed: 10, AtMost: true}) {
		t.Errorf("the forecast is %+v", got)
	}
}

func TestAnImportKeepsToItsDifference(t *testing.T) {
	t.Parallel()
	const file = `{
		"queues": [{"name":"q","durable":true}, {"name":"kept","durable":true}, {"name":"added","durable":true}],
		"policies": [{"name":"p","pattern":"^q","definition":{"max-length":1}}],
		"parameters": [{"component":"federation-upstream","name":"u","value":{"uri":"amqp://ann:filed@127.0.0.1"}}]
	}`
	setUpstream := func(n *testNode, password string) {
		n.send(admin, "PUT", "/api/parameters/federation-upstream/home/u", `{"value":{"uri":"amqp://ann:`+password+`@127.0.0.1"}}`)
	}
	for _, tc := range []struct {
		name      string
		meanwhile func(*testNode)
		file      string
		status    int
	}{
		{"nothing", func(*testNode) {}, file, 204},
		{"what the file does not touch", func(n *testNode) { n.declare("other", ""); n.publishLetters("kept", "a b") }, file, 204},
		{"a client's own queue", func(n *testNode) {
			_, err := n.channel().QueueDeclare("q.reply", false, false, true, false, nil)
			n.must(err)
		}, file, 204},
		{"another file", func(*testNode) {}, strings.Replace(file, "filed", "other", 1), 409},
		{"a queue is deleted", func(n *testNode) { n.want(204, "DELETE", "/api/queues/home/kept", "") }, file, 409},
		{"a policy is set", func(n *testNode) {
			n.want(201, "PUT", "/api/policies/home/p", `{"pattern":"z","definition":{"max-length":5}}`)
		}, file, 409},
		{"a secret is changed", func(n *testNode) { setUpstream(n, "newer") }, file, 409},
		{"the policy reaches another queue", func(n *testNode) { n.declare("q2", "") }, file, 409},
		{"messages would go", func(n *testNode) { n.publishLetters("q", "a b") }, file, 409},
	} {
		t.Run(tc.name, func(t *testing.T) {
			n := startNode(t)
			n.declare("q", "")
			n.declare("kept", "")
			setUpstream(n, "older")
			shown := answerOf[difference](n, "POST", "/api/definitions/home?dry_run=true", file)
			tc.meanwhile(n)
			n.want(tc.status, "POST", "/api/definitions/home?pause_links=true&expect="+shown.Fingerprint, tc.file)
			if added := n.Topology.VHost("home").FindQueue("added") != nil; added != (tc.status == 204) {
				t.Errorf("the queue was added: %t", added)
			}
		})
	}
}

func TestAnImportShowsQueuesNoStateInBetween(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("outranked", "")
	n.declare("rerouted", "")
	n.fill("outranked", 10, nil)
	n.fill("rerouted", 10, nil)
	const file = `{
		"policies": [
			{"name":"all","pattern":"^outranked$","definition":{"max-length":1}},
			{"name":"roomy","pattern":"^outranked$","priority":1,"definition":{"max-length":100}},
			{"name":"short","pattern":"^rerouted$","definition":{"max-length":1,"dead-letter-exchange":"graves"}}
		],
		"exchanges": [{"name":"graves","type":"fanout","durable":true}],
		"queues": [{"name":"dead","durable":true}],
		"bindings": [{"source":"graves","destination":"dead","destination_type":"queue"}]
	}`
	const want = "Up to 9 messages will be destroyed at once. It is not known whether a queue will take them as dead letters."
	if got := answerOf[difference](n, "POST", "/api/definitions/home?dry_run=true", file).Effects[0].Loss.Summary; got != want {
		t.Errorf("the dry run says %s", got)
	}
	n.want(http.StatusNoContent, "POST", "/api/definitions/home", file)
	n.wantBody("/api/queues/home/outranked?columns=messages,policy", `{"policy":"roomy","messages":10}`)
	n.awaitCount("dead", "messages", 9)
}

func TestAnImportRemovesNoMoreThanItsDifference(t *testing.T) {
	t.Parallel()
	const file = `{"policies": [{"name":"p","pattern":"^q","definition":{"max-length":1}}]}`
	for _, arguments := range []string{"", toDead} {
		n := startNode(t)
		n.declare("dead", "")
		n.declare("q", arguments)
		n.publishLetters("q", "a b c d")
		shown := answerOf[difference](n, "POST", "/api/definitions/home?dry_run=true", file)
		path := "/api/definitions/home?expect=" + shown.Fingerprint
		n.publishLetters("q", "e")
		wantText(t, n.want(http.StatusConflict, "POST", path, file), "4 messages now, not 3")
		n.wantHolds("q", "a b c d e")
		ch := n.channel()
		for range 2 {
			n.must(n.take(ch, "q").Ack(false))
		}
		n.awaitCount("q", "messages", 3)
		n.want(http.StatusNoContent, "POST", path, file)
		n.awaitCount("q", "messages", 1)
	}
}

func TestAnImportExpiresAndStartsNoMoreThanItsDifference(t *testing.T) {
	t.Parallel()
	const file = `{
		"policies": [{"name":"p","pattern":"^q","definition":{"expires":3600000}}],
		"parameters": [{"component":"shovel","name":"s","value":{"src-uri":"amqp:///home","src-queue":"q","dest-uri":"amqp:///home","dest-queue":"to"}}]
	}`
	n := startNode(t)
	n.declare("q", "")
	n.publishLetters("q", "a")
	shown := answerOf[difference](n, "POST", "/api/definitions/home?dry_run=true&pause_links=true", file)
	path := "/api/definitions/home?expect=" + shown.Fingerprint
	wantText(t, n.want(http.StatusConflict, "POST", path, file), "shown as paused")
	n.publishLetters("q", "b")
	wantText(t, n.want(http.StatusConflict, "POST", path+"&pause_links=true", file), "2 messages now, not 1")
	n.want(http.StatusNoContent, "DELETE", "/api/queues/home/q/contents", "")
	n.want(http.StatusNoContent, "POST", path+"&pause_links=true", file)
}

func TestADryRunThatARouteDoesNotKnowNeverActs(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", "")
	n.publishLetters("q", "a b")
	const policy, edit = `{"pattern":"","definition":{"max-length":0}`, `{"arguments":{"x-max-length":0}`
	for _, query := range []string{"dry_run=true", "dry-run", "a=b;DryRun=1", "preview=true"} {
		for _, act := range [][3]string{
			{"PUT", "policies/home/p", policy + "}"}, {"PUT", "operator-policies/home/p", policy + "}"}, {"PATCH", "queues/home/q", edit + "}"},
			{"DELETE", "queues/home/q/contents"}, {"DELETE", "queues/home/q"}, {"DELETE", "vhosts/home"},
		} {
			wantText(t, n.want(http.StatusBadRequest, act[0], "/api/"+act[1]+"?"+query, act[2]), "nothing was done", "/preview")
		}
	}
	for _, field := range []string{`,"dry_run":true}`, `,"preview":"true"}`} {
		n.want(http.StatusBadRequest, "PUT", "/api/policies/home/p", policy+field)
		n.want(http.StatusBadRequest, "PATCH", "/api/queues/home/q", edit+field)
		n.want(http.StatusBadRequest, "DELETE", "/api/queues/home/q", "{"+field[1:])
		n.want(http.StatusBadRequest, "DELETE", "/api/queues/home/q/contents", "{"+field[1:])
		n.want(http.StatusOK, "POST", "/api/queues/home/q/preview?dry_run=true", edit+field)
	}
	n.wantHolds("q", "a b")
}
