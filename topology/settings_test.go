package topology

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

func TestEachValueKnowsItsSource(t *testing.T) {
	type commands = []vhost.Command
	ttl := declare("q", "x-message-ttl", 30)
	for _, tc := range []struct {
		rule     string
		commands commands
		key      string
		value    any
		source   setting.Source
	}{
		{"an argument", commands{ttl}, "message-ttl", int64(30), setting.FromArgument},
		{"a lower policy", commands{ttl, policy(false, "message-ttl", 20)}, "message-ttl", int64(20), setting.FromPolicy},
		{"a higher policy", commands{ttl, policy(false, "message-ttl", 40)}, "message-ttl", int64(30), setting.FromArgument},
		{"a lower operator policy", commands{ttl, policy(false, "message-ttl", 20), policy(true, "message-ttl", 10)},
			"message-ttl", int64(10), setting.FromOperatorPolicy},
		{"an edit may raise past argument and policy", commands{ttl, policy(false, "message-ttl", 20), edit("q", "x-message-ttl", 120)},
			"message-ttl", int64(120), setting.FromEdit},
		{"but not past an operator policy", commands{ttl, policy(true, "message-ttl", 60), edit("q", "x-message-ttl", 120)},
			"message-ttl", int64(60), setting.FromOperatorPolicy},
		{"nor past one that comes later", commands{ttl, edit("q", "x-message-ttl", 120), policy(true, "message-ttl", 60)},
			"message-ttl", int64(60), setting.FromOperatorPolicy},
		{"nor by lifting the limit", commands{declare("q"), policy(true, "delivery-limit", 5), edit("q", "x-delivery-limit", -1)},
			"delivery-limit", int64(5), setting.FromOperatorPolicy},
		{"nor by another overflow", commands{declare("q"), policy(true, "overflow", "drop-head"), edit("q", "x-overflow", "reject-publish")},
			"overflow", "drop-head", setting.FromOperatorPolicy},
		{"a void edit takes the argument away", commands{ttl, edit("q", "x-message-ttl", nil)}, "message-ttl", nil, ""},
		{"and leaves the policy", commands{ttl, policy(false, "message-ttl", 40), edit("q", "x-message-ttl", nil)},
			"message-ttl", int64(40), setting.FromPolicy},
		{"a deleted policy", commands{declare("q"), policy(false, "message-ttl", 40), vhost.DeletePolicy{Name: "p"}}, "message-ttl", nil, ""},
		{"a quorum queue's default", commands{declare("q", "x-queue-type", "quorum")}, "delivery-limit", int64(20), setting.FromDefault},
		{"a new queue of the same name has no edits", commands{ttl, edit("q", "x-message-ttl", 5), vhost.DeleteQueue{Name: "q"}, ttl},
			"message-ttl", int64(30), setting.FromArgument},
	} {
		t.Run(tc.rule, func(t *testing.T) {
			n := startNode(t)
			n.do(tc.commands...)
			for _, when := range []string{"at once", "after a restart"} {
				if got, want := n.queue("q").Settings()[tc.key], (setting.Choice{Value: tc.value, Source: tc.source}); got != want {
					t.Errorf("%s: got %v, want %v", when, got, want)
				}
				n.restart()
			}
		})
	}
}

func TestRedeclareMatchesTheOriginalOrTheEdited(t *testing.T) {
	n := startNode(t)
	original := declare("q", "x-message-ttl", 30_000, "x-max-length", 5)
	n.do(original, edit("q", "x-message-ttl", 60_000, "x-max-length", nil))
	for range 2 {
		n.do(original, declare("q", "x-message-ttl", 60_000))
		n.wantRefusal(declare("q", "x-message-ttl", 45_000), amqp.PreconditionFailed, "received '45000' but current is '60000'")
		n.wantRefusal(declare("q", "x-message-ttl", 60_000, "x-max-length", 5), amqp.PreconditionFailed, "inequivalent arg 'x-max-length'")
		if got := n.queue("q").Settings()["message-ttl"].Value; got != int64(60_000) {
			t.Errorf("a redeclaration changed the TTL to %v", got)
		}
		n.restart()
	}
}

func TestBadEditChangesNothing(t *testing.T) {
	n := startNode(t)
	n.do(declare("q", "x-max-length", 5))
	n.wantRefusal(edit("missing", "x-max-length", 1), amqp.NotFound, "no queue 'missing'")
	n.wantRefusal(edit("q", "x-max-length", 1, "x-message-ttl", "60000"), amqp.PreconditionFailed, `not the string "60000"`)
	n.wantRefusal(edit("q", "x-max-length", 1, "x-queue-type", "quorum"), amqp.PreconditionFailed, "an edit can change only x-expires")
	n.wantRefusal(edit("q", "x-max-length", 1, "x-dead-letter-routing-key", "k"), amqp.PreconditionFailed, "set x-dead-letter-exchange too")
	if got := n.queue("q").Settings()["max-length"].Value; got != int64(5) {
		t.Errorf("the length limit is %v, want 5", got)
	}
}

func TestEditsActOnQueuedMessages(t *testing.T) {
	toDead := edit("q", "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "dead")
	for rule, test := range map[string]func(*node){
		"priorities switched on": func(n *node) {
			n.do(edit("q", "x-max-priority", 5))
			n.wantBodies("q", "9531")
		},
		"and off again": func(n *node) {
			n.do(edit("q", "x-max-priority", 5), edit("q", "x-max-priority", nil))
			n.wantBodies("q", "1953")
		},
		"a lower limit dead-letters the head": func(n *node) {
			n.do(toDead, edit("q", "x-max-length", 1))
			synctest.Wait()
			n.wantBodies("dead", "195")
			n.wantBodies("q", "3")
		},
		"a lower limit that refuses drops nothing": func(n *node) {
			n.do(edit("q", "x-max-length", 1, "x-overflow", "reject-publish"))
			if n.publish("q", 7) != 1 {
				n.t.Error("a publish over the limit was taken")
			}
			n.wantBodies("q", "1953")
		},
		"a TTL counts from arrival": func(n *node) {
			time.Sleep(time.Minute)
			n.publish("q", 7)
			n.do(toDead, edit("q", "x-message-ttl", 30_000))
			synctest.Wait()
			n.wantBodies("dead", "1953")
			n.wantBodies("q", "7")
		},
		"a raised TTL saves what is queued": func(n *node) {
			n.do(edit("q", "x-message-ttl", 30_000), edit("q", "x-message-ttl", 120_000))
			time.Sleep(time.Minute)
			n.wantBodies("q", "1953")
		},
	} {
		t.Run(rule, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := startNode(t)
				n.do(declare("q"), declare("dead"))
				n.publish("q", 1, 9, 5, 3)
				n.restart() // so that they are on disk only
				test(n)
			})
		})
	}
}
