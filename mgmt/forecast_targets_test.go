package mgmt

import (
	"fmt"
	"net/http"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// wantLeft waits until the books of all queues agree with a preview.
func (n *testNode) wantLeft(destroyed, deadLettered int64) {
	n.t.Helper()
	type books struct {
		Left []struct {
			DeadLetter string `json:"dead_letter"`
			Count      int64
		} `json:"messages_left"`
	}
	n.await(fmt.Sprintf("%d are destroyed and %d dead-lettered", destroyed, deadLettered), func() bool {
		left := map[bool]int64{}
		for _, q := range answerOf[[]books](n, "GET", "/api/queues/home?columns=messages_left", "") {
			for _, exit := range q.Left {
				left[exit.DeadLetter == "taken"] += exit.Count
			}
		}
		return left[false] == destroyed && left[true] == deadLettered
	})
}

func TestAPreviewFollowsDeadLettersIntoTheirTargets(t *testing.T) {
	t.Parallel()
	const (
		full      = ` Queue "dead" cannot keep all the dead letters that reach it.`
		rejecting = `,"x-overflow":"reject-publish"`
		onward    = `,"x-dead-letter-exchange":"","x-dead-letter-routing-key":"last"`
	)
	// q has 100 messages and loses 95 to dead, which has 4. Each has 505 bytes.
	for _, tc := range []struct {
		name, dead, last, want string
		inDead, inLast         int
	}{
		{"room enough", `"x-max-length":99`, "", "95 messages will be dead-lettered at once.", 99, 0},
		{"its own are pushed out", `"x-max-length":97`, "", "2 messages will be destroyed at once. 95 messages will be dead-lettered at once." + full, 97, 0},
		{"letters are pushed out too", `"x-max-length":10`, "", "89 messages will be destroyed at once. 95 messages will be dead-lettered at once." + full, 10, 0},
		{"bytes push its own out", `"x-max-length-bytes":49000`, "", "2 messages will be destroyed at once. 95 messages will be dead-lettered at once." + full, 97, 0},
		{"bytes push letters out", `"x-max-length-bytes":5100`, "", "89 messages will be destroyed at once. 95 messages will be dead-lettered at once." + full, 10, 0},
		{"a stream's retention", `"x-queue-type":"stream","x-max-length-bytes":5100`, "",
			"89 messages will be destroyed at once. 95 messages will be dead-lettered at once." + full, 10, 0},
		{"it refuses", `"x-max-length":10` + rejecting, "", "89 messages will be destroyed at once. 6 messages will be dead-lettered at once." + full, 10, 0},
		{"it refuses bytes", `"x-max-length-bytes":5100` + rejecting, "", "89 messages will be destroyed at once. 6 messages will be dead-lettered at once." + full, 10, 0},
		{"it passes on what it refuses", `"x-max-length":10,"x-overflow":"reject-publish-dlx"` + onward, "", "184 messages will be dead-lettered at once." + full, 10, 89},
		{"it passes on what it pushes out", `"x-max-length":10` + onward, "", "184 messages will be dead-lettered at once." + full, 10, 89},
		{"the next refuses", `"x-max-length":10` + onward, `"x-max-length":20` + rejecting,
			"69 messages will be destroyed at once. 115 messages will be dead-lettered at once." + full, 10, 20},
		{"letters cannot go back", `"x-max-length":10,"x-overflow":"reject-publish-dlx","x-dead-letter-exchange":"","x-dead-letter-routing-key":"q"`, "",
			"89 messages will be destroyed at once. 95 messages will be dead-lettered at once." + full, 10, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			n := startNode(t)
			n.declare("last", tc.last)
			n.declare("dead", tc.dead)
			n.declare("q", toDead)
			n.fill("dead", 4, nil)
			n.fill("q", 100, nil)
			const edit = `{"arguments":{"x-max-length":5}}`
			loss := n.wantLoss("/api/queues/home/q/preview", edit, tc.want)
			n.want(http.StatusNoContent, "PATCH", "/api/queues/home/q", edit)
			n.wantLeft(loss.Destroyed, loss.DeadLettered)
			n.awaitCount("dead", "messages_ready", tc.inDead)
			n.awaitCount("last", "messages_ready", tc.inLast)
		})
	}
}

func TestAPreviewGivesATargetItsNewSettings(t *testing.T) {
	t.Parallel()
	const full = ` Queue "dead" cannot keep all the dead letters that reach it.`
	for _, tc := range []struct{ definition, want string }{
		{`"max-length":10`, "80 messages will be destroyed at once. 90 messages will be dead-lettered at once." + full},
		{`"message-ttl":0`, "100 messages will be destroyed at once. 100 messages will be dead-lettered at once." + full},
		{`"max-length":90,"message-ttl":3600000`, "10 messages will be dead-lettered at once. 100 more messages will expire later, if still there."},
	} {
		n := startNode(t)
		n.declare("dead", "")
		n.declare("q", toDead)
		n.fill("q", 100, nil)
		policy := `{"pattern":"","apply-to":"queues","definition":{` + tc.definition + `}}`
		loss := n.wantLoss("/api/policies/home/p/preview", policy, tc.want)
		n.want(http.StatusCreated, "PUT", "/api/policies/home/p", policy)
		n.wantLeft(loss.Destroyed, loss.DeadLettered)
	}
}

func TestAPreviewSeesThatATargetLosesItsLimit(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("dead", "")
	n.declare("q", toDead)
	n.fill("q", 10, nil)
	n.want(http.StatusCreated, "PUT", "/api/policies/home/p", `{"pattern":"^dead$","definition":{"max-length":0}}`)
	const policy = `{"pattern":"^q$","definition":{"max-length":0}}`
	n.wantLoss("/api/policies/home/p/preview", policy, "10 messages will be dead-lettered at once.")
	n.want(http.StatusNoContent, "PUT", "/api/policies/home/p", policy)
	n.awaitCount("dead", "messages", 10)
}

func TestALetterIsSafeIfOneTargetTakesIt(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("q", `"x-dead-letter-exchange":"amq.fanout"`)
	for name, most := range map[string]int{"small": 2, "large": 6} {
		n.declare(name, fmt.Sprintf(`"x-max-length":%d,"x-overflow":"reject-publish"`, most))
		n.want(http.StatusCreated, "POST", "/api/bindings/home/e/amq.fanout/q/"+name, "")
	}
	n.fill("q", 10, nil)
	const edit = `{"arguments":{"x-max-length":0}}`
	loss := answerOf[struct {
		Loss struct{ Destroyed int64 }
	}](n, "POST", "/api/queues/home/q/preview", edit).Loss
	if loss.Destroyed != 4 {
		t.Errorf("the preview says that %d will be destroyed, want 4", loss.Destroyed)
	}
	n.want(http.StatusNoContent, "PATCH", "/api/queues/home/q", edit)
	n.wantLeft(4, 6)
}

func TestLettersThatAFullTargetRefusesMayWait(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.declare("dead", `"x-max-length":3,"x-overflow":"reject-publish"`)
	n.declare("q", toDead+`,"x-queue-type":"quorum","x-dead-letter-strategy":"at-least-once","x-overflow":"reject-publish"`)
	n.fill("q", 10, nil)
	const edit = `{"arguments":{"x-message-ttl":0}}`
	n.wantLoss("/api/queues/home/q/preview", edit, "3 messages will be dead-lettered at once. 7 messages will be kept from consumers, "+
		`waiting for a dead-letter target. Queue "dead" cannot keep all the dead letters that reach it.`)
	n.want(http.StatusNoContent, "PATCH", "/api/queues/home/q", edit)
	n.wantLeft(0, 3)
}

func TestAPreviewGivesABoundWhereItCannotKnow(t *testing.T) {
	t.Parallel()
	const policy = `{"pattern":"^q","apply-to":"queues","definition":{"max-length":0}}`
	const full = ` Queue "dead" cannot keep all the dead letters that reach it.`
	t.Run("letters of unlike sizes", func(t *testing.T) {
		n := startNode(t)
		n.declare("dead", `"x-max-length-bytes":25`)
		n.declare("q", toDead)
		n.fill("q", 10, func(i int, m *amqp091.Publishing) { m.Body = make([]byte, 10-i) })
		n.wantLoss("/api/policies/home/p/preview", policy, "Up to 8 messages will be destroyed at once. Up to 10 messages will be dead-lettered at once."+full)
	})
	t.Run("two queues compete for a target", func(t *testing.T) {
		n := startNode(t)
		n.declare("dead", `"x-max-length":18,"x-overflow":"reject-publish"`)
		for _, name := range []string{"q1", "q2"} {
			n.declare(name, toDead)
			n.fill(name, 10, nil)
		}
		n.wantLoss("/api/policies/home/p/preview", policy, "Up to 4 messages will be destroyed at once. Up to 20 messages will be dead-lettered at once."+full)
	})
	t.Run("the act takes their alternate exchange away", func(t *testing.T) {
		n := startNode(t)
		n.declare("dead", "")
		n.declare("q", `"x-dead-letter-exchange":"amq.direct"`)
		n.want(http.StatusCreated, "POST", "/api/bindings/home/e/amq.fanout/q/dead", "")
		n.want(http.StatusCreated, "PUT", "/api/policies/home/p", `{"pattern":"direct","definition":{"alternate-exchange":"amq.fanout"}}`)
		n.fill("q", 10, nil)
		n.wantLoss("/api/policies/home/other/preview", policy, "10 messages will be dead-lettered at once.")
		n.wantLoss("/api/policies/home/p/preview", policy,
			"Up to 10 messages will be destroyed at once. It is not known whether a queue will take them as dead letters.")
		n.want(http.StatusNoContent, "PUT", "/api/policies/home/p", policy)
		n.wantLeft(10, 0)
	})
	t.Run("two queues push each other's out", func(t *testing.T) {
		n := startNode(t)
		n.declare("dead", `"x-max-length":50,"x-dead-letter-exchange":"","x-dead-letter-routing-key":"q"`)
		n.declare("q", toDead)
		n.fill("dead", 50, nil)
		n.fill("q", 50, nil)
		n.wantLoss("/api/queues/home/q/preview", `{"arguments":{"x-max-length":49}}`,
			`Up to 53 messages will be destroyed at once. Up to 3 messages will be dead-lettered at once. Queue "q" cannot keep all the dead letters that reach it.`)
	})
}

func TestAPreviewRoutesTheLettersThatWait(t *testing.T) {
	t.Parallel()
	const keeping = `"x-queue-type":"quorum","x-dead-letter-strategy":"at-least-once","x-overflow":"reject-publish","x-message-ttl":0,`
	const full = ` Queue "dead" cannot keep all the dead letters that reach it.`
	// Six wait in q, as dead takes only two.
	for _, tc := range []struct{ name, queue, edit, want string }{
		{"into a cycle", "q", `"x-dead-letter-routing-key":"q"`,
			"6 messages will be destroyed at once. As dead letters they reach no other queue through the default exchange."},
		{"to another target", "q", `"x-dead-letter-routing-key":"other"`, "6 messages will be dead-lettered at once."},
		{"to none", "q", `"x-dead-letter-routing-key":"absent"`, "No message or queue is removed."},
		{"no exchange", "q", `"x-dead-letter-exchange":null,"x-dead-letter-routing-key":null`, "No message or queue is removed."},
		{"they stop waiting", "q", `"x-dead-letter-strategy":"at-most-once"`, "6 messages will be destroyed at once." + full},
		{"the target makes room", "dead", `"x-overflow":"drop-head"`, "6 messages will be destroyed at once. 6 messages will be dead-lettered at once." + full},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel() // letters are offered again after a second
			n := startNode(t)
			n.declare("other", "")
			n.declare("dead", `"x-max-length":2,"x-overflow":"reject-publish"`)
			n.declare("q", keeping+toDead)
			n.fill("q", 8, nil)
			n.wantLeft(0, 2)
			path, edit := "/api/queues/home/"+tc.queue, `{"arguments":{`+tc.edit+`}}`
			loss := n.wantLoss(path+"/preview", edit, tc.want)
			n.want(http.StatusNoContent, "PATCH", path, edit)
			n.wantLeft(loss.Destroyed, 2+loss.DeadLettered)
		})
	}
}
