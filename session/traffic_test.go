package session_test

import (
	"maps"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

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

	published := map[string]int64{}
	for _, traffic := range n.Traffic() {
		published[traffic.Protocol] = traffic.Channels.Read().Counts[stats.Publish]
		var want stats.Counts
		if traffic.Protocol == lines.Key {
			want = stats.Counts{stats.Deliver: 3, stats.Ack: 1}
		}
		if got := traffic.Deliveries[setting.Classic].Counts(); got != want {
			t.Errorf("deliveries by %s: %v, want %v", traffic.Protocol, got, want)
		}
	}
	if want := map[string]int64{"lines": 2, "amqp091": 1, "unused": 0}; !maps.Equal(published, want) {
		t.Errorf("publishes: %v, want %v", published, want)
	}

	registry := prometheus.NewRegistry()
	registry.MustRegister(n.MessageSizes())
	families, err := registry.Gather()
	n.must(err)
	bytes := map[string]float64{}
	for _, m := range families[0].Metric {
		bytes[m.Label[0].GetValue()] = m.Histogram.GetSampleSum()
	}
	if want := map[string]float64{"lines": 8, "amqp091": 4, "unused": 0}; !maps.Equal(bytes, want) {
		t.Errorf("bytes: %v, want %v", bytes, want)
	}
}
