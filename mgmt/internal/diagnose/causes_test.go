package diagnose

import (
	"testing"
	"time"

	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
)

func TestCauses(t *testing.T) {
	type states = map[string]int
	for _, tc := range []struct {
		rule           string
		ready, unacked int64
		flow
		states
		want string
	}{
		{"draining needs no cause", 6000, 10, flow{published: 100, delivered: 300, done: 300, grew: -200}, states{atPrefetch: 1},
			"It drains by 20 messages a second, and will be empty in about 5 minutes."},
		{"jitter is not growth", 5, 10, flow{published: 10_000, delivered: 9995, done: 9995, grew: 5}, states{atPrefetch: 1},
			"It stays at about 15 messages."},
		{"a standing backlog has a cause", 5000, 20, flow{published: 100, delivered: 100, done: 100}, states{atPrefetch: 2},
			"It stays at about 5,020 messages. at_prefetch:info"},
		{"consumers with room can be too slow", 500, 3, flow{published: 120, delivered: 50, done: 50, grew: 70}, states{working: 1, atPrefetch: 1},
			"It grows by 7 messages a second. too_slow:warning"},
		{"getting is consuming", 500, 0, flow{published: 12, delivered: 7, done: 7, grew: 5}, nil,
			"It grows by 30 messages a minute. too_slow:warning"},
		{"a full socket is not a full prefetch", 500, 0, flow{published: 100, grew: 100}, states{notReading: 1},
			"It grows by 10 messages a second. not_reading:warning"},
		{"an idle backlog is only noted", 500, 0, flow{}, nil, "It stays at about 500 messages. no_consumer:info"},
		{"redeliveries that are acknowledged are no loop", 0, 0, flow{delivered: 100, redelivered: 100, done: 100, grew: -100}, states{idle: 1}, "It is empty."},
		{"nor are those that are still held", 0, 100, flow{delivered: 100, redelivered: 100}, states{working: 1}, "It stays at about 100 messages."},
		{"a loop shows through other work", 0, 1, flow{published: 50, delivered: 1050, redelivered: 1000, done: 50}, states{working: 1},
			"It stays at about 1 message. redelivery_loop:warning"},
	} {
		s := &symptoms{Status: queue.Status{Ready: tc.ready, Unacked: tc.unacked}, flow: tc.flow, states: tc.states}
		s.Consumers, s.window = s.served(), 10*time.Second
		s.consumers = make([]view.Consumer, s.Consumers)
		got := s.course()
		for _, f := range (Doctor{}).causes(s) {
			got += " " + f.Code + ":" + string(f.Severity)
		}
		if got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.rule, got, tc.want)
		}
	}
}

func TestTheWindowIsAsShortAsTheTrafficAllows(t *testing.T) {
	now := time.Unix(1000, 0)
	for perInterval, want := range map[int64]time.Duration{100: 7 * time.Second, 5: 22 * time.Second, 0: 62 * time.Second} {
		var history []stats.Point
		for i := range int64(maxIntervals + 1) {
			history = append(history, stats.Point{At: now.Add(-time.Duration(2+5*i) * time.Second), Counts: stats.Counts{stats.Publish: -i * perInterval}})
		}
		if f := flowOf(stats.Counts{}, history, now); f.window != want {
			t.Errorf("at %d an interval the window is %v, want %v", perInterval, f.window, want)
		}
	}
}

func TestCertificatesNeedAttentionInTime(t *testing.T) {
	d := Doctor{Hub: &session.Hub{}, Now: time.Unix(1e9, 0)}
	items := d.nodeItems(Node{Alarms: resource.Alarms{}, CertificatesExpire: map[string]time.Time{
		"amqp/ssl": d.Now.Add(-time.Hour), "https": d.Now.Add(72 * time.Hour), "https/prometheus": d.Now.Add(certificateNotice + time.Hour),
	}})
	if len(items) != 2 || items[0].Severity != Critical || items[1].Summary != "The certificate of the https listener expires in 3 days." {
		t.Errorf("the items are %v", items)
	}
}
