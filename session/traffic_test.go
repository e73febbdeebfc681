package session_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/vhost/setting"
)

func TestTrafficIsCountedByProtocol(t *testing.T) {
	n := startHub(t, testUnacked)
	n.Expect(&session.Protocol{Key: "unused"})
	c := n.guest()
	defer c.end(session.ErrClientClosed)
	c.declare("q")
	c.publish("q", "one", "three")

	visit := n.visit()
	_, err := visit.Publish("", "q", []byte{0, 0}, []byte("four"))
	n.must(err)
	visit.End(queue.Restore)
	c.consume(session.Consume{Queue: "q"})
	c.want("started", "deliver 1 one", "deliver 2 three", "deliver 3 four")
	c.settle(1, queue.Ack)

	published, bytes := map[string]int64{}, map[string]float64{}
	for _, traffic := range n.Traffic() {
		published[traffic.Protocol] = traffic.Channels.Read().Counts[stats.Publish]
		_, bytes[traffic.Protocol], _ = traffic.Sizes()
		var want stats.Counts
		if traffic.Protocol == lines.Key {
			want = stats.Counts{stats.Deliver: 3, stats.Ack: 1}
		}
		if got := traffic.Deliveries(setting.Classic); got != want {
			t.Errorf("deliveries by %s: %v, want %v", traffic.Protocol, got, want)
		}
	}
	if want := map[string]int64{"lines": 2, "amqp091": 1, "unused": 0}; !maps.Equal(published, want) {
		t.Errorf("publishes: %v, want %v", published, want)
	}
	if want := map[string]float64{"lines": 8, "amqp091": 4, "unused": 0}; !maps.Equal(bytes, want) {
		t.Errorf("bytes: %v, want %v", bytes, want)
	}
}

func TestDeliveriesOfOneChannelAreCountedByQueueType(t *testing.T) {
	n := startHub(t, testUnacked)
	c := n.guest()
	c.declare("classic")
	c.declare("quorum", amqp.Field{Name: setting.QueueTypeArgument, Value: "quorum"})
	c.consume(session.Consume{Queue: "classic"})
	c.consume(session.Consume{Queue: "quorum"})
	c.want("started", "started")
	for i, key := range []string{"classic", "quorum", "classic"} {
		c.publish(key, key)
		c.want(fmt.Sprint("deliver ", i+1, " ", key))
	}
	c.settle(2, queue.Ack)
	c.end(session.ErrClientClosed)

	for kind, want := range map[setting.QueueType]stats.Counts{
		setting.Classic: {stats.Deliver: 2},
		setting.Quorum:  {stats.Deliver: 1, stats.Ack: 1},
	} {
		if got := n.Traffic()[0].Deliveries(kind); got != want {
			t.Errorf("%s: %v, want %v", kind, got, want)
		}
	}
}
