package brokertest_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/broker/brokertest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type client struct {
	*amqp.Channel
	t      *testing.T
	closed chan *amqp.Error
}

func dial(t *testing.T, b *brokertest.Broker) client {
	t.Helper()
	conn, err := amqp.Dial(b.URL())
	must(t, err)
	ch, err := conn.Channel()
	must(t, err)
	must(t, ch.Confirm(false))
	return client{ch, t, ch.NotifyClose(make(chan *amqp.Error, 1))}
}

func (c client) declare(name string, arguments amqp.Table) {
	c.t.Helper()
	_, err := c.QueueDeclare(name, true, false, false, false, arguments)
	must(c.t, err)
}

func (c client) publish(exchange, key, body string, headers amqp.Table) {
	c.t.Helper()
	confirm, err := c.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: headers, Body: []byte(body)})
	if must(c.t, err); !confirm.Wait() {
		c.t.Fatal("a message was not confirmed")
	}
}

func (c client) consume(queue string) <-chan amqp.Delivery {
	c.t.Helper()
	deliveries, err := c.Consume(queue, "", false, false, false, false, nil)
	must(c.t, err)
	return deliveries
}

func (c client) want(deliveries <-chan amqp.Delivery, body string) amqp.Delivery {
	c.t.Helper()
	d := next(c.t, deliveries)
	if string(d.Body) != body {
		c.t.Fatalf("got %q, want %q", d.Body, body)
	}
	return d
}

func next[T any](t *testing.T, from <-chan T) (got T) {
	t.Helper()
	select {
	case got = <-from:
	case <-time.After(20 * time.Second):
		t.Fatal("nothing comes")
	}
	return got
}

func TestBrokersInOneProcessShareNothing(t *testing.T) {
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			c := dial(t, brokertest.Start(t))
			c.declare("q", amqp.Table{"x-max-length": i + 1})
			c.publish("", "q", t.Name(), nil)
			c.want(c.consume("q"), t.Name())
		})
	}
}

func TestRestartKeepsThePortsAndTheMessages(t *testing.T) {
	b := brokertest.Start(t)
	c, url := dial(t, b), b.URL()
	c.declare("q", nil)
	c.publish("", "q", "kept", nil)
	b.RestartAfter(func() {
		if _, err := amqp.Dial(url); err == nil {
			t.Error("a broker that is down takes a connection")
		}
	})
	if reason := next(t, c.closed); reason == nil || reason.Code != amqp.ConnectionForced {
		t.Errorf("the connection ended with %v", reason)
	}
	if b.Restart(); b.URL() != url {
		t.Errorf("%s has become %s", url, b.URL())
	}
	c = dial(t, b)
	c.want(c.consume("q"), "kept")
}

func TestACutConnectionsMessagesComeAgain(t *testing.T) {
	b := brokertest.Start(t)
	c := dial(t, b)
	c.declare("q", nil)
	c.publish("", "q", "held", nil)
	c.want(c.consume("q"), "held")
	b.CutConnections()
	if reason := next(t, c.closed); reason == nil || reason.Server {
		t.Errorf("the connection ended with %+v", reason)
	}
	if c = dial(t, b); !c.want(c.consume("q"), "held").Redelivered {
		t.Error("the message is not marked as redelivered")
	}
}

func TestACutHasTakenEffectWhenItReturns(t *testing.T) {
	b := brokertest.Start(t)
	c := dial(t, b)
	c.declare("q", nil)
	c.publish("", "q", "held", nil)
	for round := range 200 {
		_, err := c.QueueDeclare("own", false, false, true, false, nil)
		must(t, err)
		_, found, err := c.Get("q", false)
		if must(t, err); !found {
			t.Fatalf("after %d cuts the message is still held", round)
		}
		b.CutConnections()
		c = dial(t, b)
	}
}

func TestAdvanceFiresWhatIsDueAndNoMore(t *testing.T) {
	b := brokertest.Start(t)
	c := dial(t, b)
	c.declare("out", nil)
	c.declare("short", amqp.Table{"x-message-ttl": time.Hour.Milliseconds(), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "out"})
	must(t, c.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	must(t, c.QueueBind("out", "", "later", false, nil))
	c.publish("later", "", "delayed", amqp.Table{"x-delay": (48 * time.Hour).Milliseconds()})
	c.publish("", "short", "expired", nil)
	out := c.consume("out")
	for _, step := range []struct {
		by   time.Duration
		want string
	}{{59 * time.Minute, ""}, {time.Minute, "expired"}, {46 * time.Hour, ""}, {time.Hour, "delayed"}} {
		if b.Advance(step.by); step.want == "" {
			c.publish("", "out", "", nil)
		}
		must(t, c.want(out, step.want).Ack(false))
		c.declare("out", nil) // the acknowledgement has arrived, so it cannot time out
	}

	c.publish("", "out", "held", nil)
	c.want(out, "held")
	b.Advance(time.Hour)
	if reason := next(t, c.closed); reason == nil || reason.Code != amqp.PreconditionFailed {
		t.Errorf("a consumer that timed out ended with %v", reason)
	}
}

func TestAPutPutsOffAQueuesExpiry(t *testing.T) {
	b := brokertest.Start(t)
	for round, want := 0, http.StatusCreated; round < 10; round, want = round+1, http.StatusNoContent {
		request, err := http.NewRequest(http.MethodPut, b.HTTPURL()+"/api/queues/%2F/q", strings.NewReader(`{"arguments": {"x-expires": 3600000}}`))
		must(t, err)
		answer, err := http.DefaultClient.Do(request)
		must(t, err)
		if must(t, answer.Body.Close()); answer.StatusCode != want {
			t.Fatalf("declaration %d got %d, not %d", round, answer.StatusCode, want)
		}
		b.Advance(40 * time.Minute)
	}
}

func TestTheURLsHaveTheConfiguredLogin(t *testing.T) {
	b := brokertest.Start(t, func(c *broker.Config) { c.Seed.User, c.Seed.Password, c.Seed.VHost = "a@b", "p/w:?", "shop/eu" })
	dial(t, b).declare("q", nil)
	answer, err := http.Get(b.HTTPURL() + "/api/queues/shop%2Feu/q")
	must(t, err)
	if must(t, answer.Body.Close()); answer.StatusCode != http.StatusOK {
		t.Error(answer.Status)
	}
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		var t exampleTest
		brokertest.Start(&t)
		b.StopTimer()
		t.end()
		b.StartTimer()
	}
}
