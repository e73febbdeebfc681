package topology

import (
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
)

// An event holds a client's arguments one level deeper than they came. Headers
// past the limit would stop the node when the event is dead-lettered.
func TestEventStaysWithinTheNestingLimit(t *testing.T) {
	n := startNode(t)
	n.do(vhost.AddEventExchange{}, declare("q"),
		vhost.Bind{Binding: vhost.Binding{Source: vhost.EventExchange, Destination: "q", Key: "deep"}})
	deepest := table()
	for range amqp.MaxNesting - 1 {
		deepest = table("a", deepest)
	}
	publish.Announce(n.VHost, vhost.NewEvent("deep", "name", "x", "arguments", deepest), time.Now())

	d, _, err := n.queue("q").Get(true)
	if n.must(err); d.Message == nil {
		t.Fatal("no event came")
	}
	var c record.Content
	var p amqp.Properties
	d.Message.Open(&c)
	n.must(p.Parse(c.Properties))
	if _, named := p.Headers.Get("name"); !named {
		t.Error("the event lost its other headers")
	}
}
