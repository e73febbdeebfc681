package perf

import (
	"context"
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
)

// startBroker returns a node and a small load for it, which has no end yet.
func startBroker(t *testing.T) (*broker.Broker, Config) {
	t.Helper()
	node, err := broker.Start(broker.Config{
		DataDir: t.TempDir(), AMQPListen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", MaxMessageSize: 1 << 20,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	url := "amqp://guest:guest@" + node.AMQPAddr().String() + "/"
	return node, Config{URL: url, Publishers: 1, Consumers: 1, Queues: 1, Size: 100, Prefetch: 10}
}

// A screen keeps a run's output, and calls onLine for each live line.
type screen struct {
	strings.Builder
	onLine func()
}

func (s *screen) Write(b []byte) (int, error) {
	if s.onLine != nil && strings.Contains(string(b), "s  published") {
		s.onLine()
	}
	return s.Builder.Write(b)
}

func (s *screen) queue(n int) string {
	return regexp.MustCompile(`perf-\w+-`).FindString(s.String()) + strconv.Itoa(n)
}

func onChannel(t *testing.T, url string, f func(*amqp.Channel) error) error {
	t.Helper()
	l, err := target{url: url}.dial(t.Context(), "test")
	if err != nil {
		t.Fatal(err)
	}
	defer l.close()
	return f(l.Channel)
}

func findQueue(t *testing.T, url, name string) error {
	t.Helper()
	return onChannel(t, url, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
		return err
	})
}

func wantQueuesGone(t *testing.T, c Config, out *screen) {
	t.Helper()
	for n := 1; n <= c.Queues; n++ {
		var refusal *amqp.Error
		if err := findQueue(t, c.URL, out.queue(n)); !errors.As(err, &refusal) || refusal.Code != amqp.NotFound {
			t.Errorf("looking for queue %s gave %v, want 404", out.queue(n), err)
		}
	}
}

func TestEveryMessageIsCounted(t *testing.T) {
	_, base := startBroker(t)
	const count = 501
	for _, tc := range []struct {
		name                string
		change              func(*Config)
		confirmed, received int64
	}{
		{"plain", func(*Config) {}, 0, count},
		{"automatic acks and the smallest body", func(c *Config) { c.AutoAck, c.Size = true, minSize }, 0, count},
		{"quorum", func(c *Config) { c.QueueType, c.Persistent, c.Window = "quorum", true, 50 }, count, count},
		{"more queues than consumers", func(c *Config) { c.Publishers, c.Consumers, c.Queues = 4, 2, 5 }, 0, count},
		{"more consumers than queues", func(c *Config) { c.Publishers, c.Consumers, c.Queues, c.Window = 2, 5, 2, 1 }, count, count},
		{"no consumers", func(c *Config) { c.Consumers, c.Window = 0, 100 }, count, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, out := base, new(screen)
			c.Count = count
			tc.change(&c)
			s, err := Run(t.Context(), c, out)
			if err != nil || s.Published.Count != count || s.Confirmed.Count != tc.confirmed || s.Received.Count != tc.received {
				t.Fatalf("got %+v, %v; want %d confirmed and %d received of %d", s, err, tc.confirmed, tc.received, count)
			}
			for _, f := range []Flow{s.Confirmed, s.Received} {
				if f.Count > 0 && (f.Max <= 0 || f.Median > f.Max || f.Max > f.Elapsed) {
					t.Errorf("impossible latencies: %+v", f)
				}
			}
			wantQueuesGone(t, c, out)
		})
	}
}

func TestRateIsSharedAndDurationEndsTheRun(t *testing.T) {
	_, c := startBroker(t)
	c.Publishers, c.Rate, c.Duration = 3, 100, 500*time.Millisecond
	s, err := Run(t.Context(), c, new(screen))
	// A busy machine may send fewer, or one more for each publisher as time runs out.
	if err != nil || s.Published.Count < 10 || s.Published.Count > 60 || s.Received.Count != s.Published.Count {
		t.Errorf("got %+v, %v; want about 50 messages", s, err)
	}
}

func TestInterruptSummarisesAndCleansUp(t *testing.T) {
	t.Parallel()
	_, c := startBroker(t)
	c.Queues, c.Rate, c.Window = 2, 200, 5
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	out := new(screen)
	out.onLine = func() {
		if err := findQueue(t, c.URL, out.queue(2)); err != nil {
			t.Errorf("the queue is missing during the run: %v", err)
		}
		interrupt()
	}
	s, err := Run(ctx, c, out)
	if err != nil || !s.Interrupted || s.Received.Count == 0 || !strings.Contains(out.String(), "p99.9") {
		t.Errorf("got %+v, %v, and the output:\n%s", s, err, out)
	}
	wantQueuesGone(t, c, out)
}

func TestBrokerThatStopsFailsTheRun(t *testing.T) {
	t.Parallel()
	node, c := startBroker(t)
	c.Rate = 200
	_, err := Run(t.Context(), c, &screen{onLine: func() { _ = node.Close() }})
	wantError(t, err, "CONNECTION_FORCED")
	wantError(t, err, "may be left on the broker")
}

func TestDeletedQueueFailsTheRun(t *testing.T) {
	t.Parallel()
	_, c := startBroker(t)
	c.Rate = 200
	out := new(screen)
	out.onLine = func() {
		if err := onChannel(t, c.URL, func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(out.queue(1), false, false, false)
			return err
		}); err != nil {
			t.Error(err)
		}
	}
	_, err := Run(t.Context(), c, out)
	wantError(t, err, "cancelled the consumer")
}

func TestRefusalGivesTheBrokersReason(t *testing.T) {
	_, c := startBroker(t)
	c.Size, c.Count = 2<<20, 3
	out := new(screen)
	_, err := Run(t.Context(), c, out)
	wantError(t, err, "PRECONDITION_FAILED")
	wantQueuesGone(t, c, out)
}

func TestErrorsHideThePassword(t *testing.T) {
	node, c := startBroker(t)
	at := "@" + node.AMQPAddr().String() + "/"
	_, port, _ := strings.Cut(node.AMQPAddr().String(), ":")
	for _, tc := range []struct{ url, want string }{
		{"amqp://guest:s3cret" + at, "cannot connect to " + node.AMQPAddr().String()},
		{"amqp://guest:s3cret%zz" + at, "must look like"},
		{"amqp://guest:s3cret/x" + at, "must look like"},
		{"amqp://127.0.0.1:" + port + "/s3cret" + at, "must look like"},
		{"http://guest:s3cret" + at, "must look like"},
	} {
		c.URL, c.Count = tc.url, 1
		out := new(screen)
		_, err := Run(t.Context(), c, out)
		wantError(t, err, tc.want)
		if text := err.Error() + out.String(); strings.Contains(text, "s3cret") {
			t.Errorf("%s shows its password: %s", tc.url, text)
		}
	}
	if _, err := parseTarget("amqp:guest:s3cret" + at); err == nil {
		t.Error("a URL without // was accepted, and would reach a broker that it does not name")
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	_, base := startBroker(t)
	for want, change := range map[string]func(*Config){
		"publishers": func(c *Config) { c.Publishers = 0 },
		"consumers":  func(c *Config) { c.Consumers = -1 },
		"queues":     func(c *Config) { c.Queues = 0 },
		"size":       func(c *Config) { c.Size = minSize - 1 },
		"window":     func(c *Config) { c.Window = -1 },
		"prefetch":   func(c *Config) { c.Prefetch = 65536 },
		"rate":       func(c *Config) { c.Rate = math.NaN() },
		"duration":   func(c *Config) { c.Duration = -1 },
		"queue type": func(c *Config) { c.QueueType = "lazy" },
	} {
		c := base
		c.Count = 1
		change(&c)
		_, err := Run(t.Context(), c, new(screen))
		wantError(t, err, want)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}
