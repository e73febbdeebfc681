package topology

import (
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
)

var deduplicating = amqp.Table{{Name: "x-message-deduplication", Value: true}}

func (n *node) wantWindow(queue string, want any) {
	n.t.Helper()
	if got := n.FindQueue(queue).Settings()["cache-size"].Value; got != want {
		n.t.Errorf("%s has the size %v, want %v", queue, got, want)
	}
}

func TestANewPolicyGetsNoWindowThoughItMatchesNothingYet(t *testing.T) {
	n := startNode(t)
	n.do(vhost.SetPolicy{Name: "p", Pattern: "jobs", ApplyTo: "queues", Definition: amqp.Table{{Name: "message-deduplication", Value: true}}})
	n.restart()
	n.do(vhost.DeclareQueue{Name: "jobs", Durable: true})
	n.wantWindow("jobs", nil)
}

func TestWhatTheFirstReleaseStoredKeepsItsWindow(t *testing.T) {
	n := startNode(t)
	n.topology.upgraded = false
	byArgument := vhost.DeclareQueue{Name: "by argument", Durable: true, Arguments: deduplicating}
	byType := vhost.DeclareExchange{Name: "by type", Type: "x-message-deduplication", Durable: true}
	n.do(byArgument, byType,
		vhost.DeclareQueue{Name: "timed", Durable: true, Arguments: deduplicating.With("x-cache-ttl", int64(1000))},
		vhost.DeclareQueue{Name: "sized", Durable: true, Arguments: deduplicating.With("x-cache-size", int64(5))},
		vhost.DeclareQueue{Name: "by policy", Durable: true},
		vhost.SetPolicy{Name: "p", Pattern: "policy", ApplyTo: "queues", Definition: amqp.Table{{Name: "message-deduplication", Value: true}}})

	n.restart()
	n.do(vhost.DeclareQueue{Name: "new", Durable: true, Arguments: deduplicating})
	n.restart()

	n.do(byArgument, byType)
	for _, name := range []string{"by argument", "timed", "by policy"} {
		n.wantWindow(name, int64(128))
	}
	n.wantWindow("sized", int64(5))
	n.wantWindow("new", nil)
	x, _ := n.Exchange("by type")
	if size, _ := x.Arguments.Get("x-cache-size"); size != int64(128) {
		t.Errorf("the exchange has the size %v", size)
	}
}
