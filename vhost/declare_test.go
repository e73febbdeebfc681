package vhost_test

import (
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

func TestRefusedDeclarations(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(declare("q", "x-max-length", 1), exchange("x", "direct"), vhost.DeclareQueue{Name: "mine", Exclusive: true, Owner: 1})
		for _, c := range []struct {
			command vhost.Command
			code    amqp.Code
			text    string
		}{
			{declare("amq.q"), amqp.AccessRefused, "reserved prefix"},
			{declare("q", "x-max-length", 2), amqp.PreconditionFailed, "inequivalent arg 'x-max-length'"},
			{declare("new", "x-max-length", -1), amqp.PreconditionFailed, "invalid arg 'x-max-length'"},
			{vhost.DeclareQueue{Name: "new", Arguments: table("x-queue-type", "stream")}, amqp.PreconditionFailed, "'non-durable'"},
			{vhost.DeclareQueue{Name: "mine", Exclusive: true, Owner: 2}, amqp.ResourceLocked, "exclusive access"},
			{vhost.DeleteQueue{Name: "mine", Owner: 2}, amqp.ResourceLocked, "exclusive access"},
			{exchange("x", "topic"), amqp.PreconditionFailed, "inequivalent arg 'type'"},
			{exchange("new", "sideways"), amqp.PreconditionFailed, "unknown exchange type"},
			{bind("", "q", "k"), amqp.AccessRefused, "default exchange"},
			{bind("x", "missing", "k"), amqp.NotFound, "no queue 'missing'"},
		} {
			n.wantRefusal(c.command, c.code, c.text)
		}
		if queues, _ := n.Size(); queues != 2 || n.BindingCount() != 0 {
			t.Errorf("they have left %d queues and %d bindings", queues, n.BindingCount())
		}
	})
}

func TestOnlyWhatIsDurableIsRestored(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(declare("q"), vhost.DeclareQueue{Name: "transient"}, exchange("x", "direct"), vhost.DeclareExchange{Name: "gone", Type: "direct"})
		n.do(bind("x", "q", "k"), bind("x", "transient", "k"), bind("gone", "q", "k"))
		n.do(vhost.EditQueue{Name: "q", Arguments: table("x-max-length", 5)})
		n.restart()
		if _, there := n.Exchange("gone"); there || n.FindQueue("transient") != nil || n.BindingCount() != 1 || !n.HasBinding(bind("x", "q", "k").Binding) {
			t.Errorf("the vhost has the bindings %v, the queues %v, and the transient exchange: %t", n.Bindings(), n.Queues(), there)
		}
		// An edit does not lock out an application that still declares the first arguments.
		n.do(declare("q"), declare("q", "x-max-length", 5))
	})
}

func TestWhatAStreamCannotDo(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(declare("s", "x-queue-type", "stream"), declare("q"))
		_, _, err := n.queue("s").Get(true)
		n.wantError(err, amqp.NotImplemented, "basic.get not supported by stream queues queue 's'")
		_, err = n.queue("s").Purge()
		n.wantError(err, amqp.NotImplemented, "queue.purge not supported")
		_, err = n.queue("q").Offsets()
		n.wantError(err, amqp.PreconditionFailed, "queue 'q' in vhost '/' is not a stream")
	})
}

func lengthPolicy(name, pattern string, priority int64, length int) vhost.SetPolicy {
	return vhost.SetPolicy{Name: name, Pattern: pattern, ApplyTo: "queues", Priority: priority, Definition: table("max-length", length)}
}

func TestThePolicyOfHighestPriorityHoldsAsItsPreviewSaid(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(declare("q"))
		operator := lengthPolicy("operator", "q", 0, 2)
		operator.Operator = true
		for _, c := range []struct {
			rule   string
			policy vhost.SetPolicy
			want   setting.Choice
		}{
			{"the first holds", lengthPolicy("m", "^q$", 1, 9), setting.Choice{Value: int64(9), Source: setting.FromPolicy}},
			{"a lower one does not", lengthPolicy("low", "", 0, 1), setting.Choice{Value: int64(9), Source: setting.FromPolicy}},
			{"among equals the name decides", lengthPolicy("a", "q", 1, 7), setting.Choice{Value: int64(7), Source: setting.FromPolicy}},
			{"one that no longer matches gives way", lengthPolicy("a", "other", 1, 7), setting.Choice{Value: int64(9), Source: setting.FromPolicy}},
			{"an operator policy holds beside it", operator, setting.Choice{Value: int64(2), Source: setting.FromOperatorPolicy}},
		} {
			effects, err := n.PreviewPolicies([]vhost.SetPolicy{c.policy}, nil)
			n.must(err)
			var previewed setting.Choice
			for e := range effects {
				previewed = e.After.Settings["max-length"]
			}
			n.do(c.policy)
			n.restart()
			if got := n.queue("q").Settings()["max-length"]; got != c.want || previewed != c.want {
				t.Errorf("%s: %v is in force and %v was previewed, want %v", c.rule, got, previewed, c.want)
			}
		}
	})
}
