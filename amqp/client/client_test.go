package client_test

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/broker"
)

const patience = time.Minute

var noProperties = []byte{0, 0}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startBroker(t *testing.T) (address string) {
	t.Helper()
	node, err := broker.Start(broker.Config{DataDir: t.TempDir(), AMQPListen: "127.0.0.1:0", HTTPListen: broker.None, MetricsListen: broker.None, DiskFreeLimit: 1})
	must(t, err)
	t.Cleanup(func() { must(t, node.Close()) })
	return node.AMQPAddr().String()
}

// connect returns a channel in confirm mode, at a broker that has the queue q.
func connect(t *testing.T) (*client.Conn, *client.Channel) {
	t.Helper()
	c, err := client.Dial(t.Context(), startBroker(t), nil, client.Config{VHost: "/", User: "guest", Password: "guest"})
	must(t, err)
	t.Cleanup(c.Cut)
	ch, err := c.Channel()
	must(t, err)
	_, err = ch.Call(&amqp.ConfirmSelect{})
	must(t, err)
	_, err = ch.DeclareQueue(&amqp.QueueDeclare{Queue: "q", Durable: true})
	must(t, err)
	return c, ch
}

func receive[M amqp.Method](t *testing.T, ch *client.Channel) client.Event {
	t.Helper()
	e, err := ch.Receive(patience)
	must(t, err)
	if wanted, ok := e.Method.(M); !ok {
		t.Fatalf("got %s, want %s", e.Method.ID(), wanted.ID())
	}
	return e
}

func publish(t *testing.T, ch *client.Channel, m client.Message) {
	t.Helper()
	tag, err := ch.Publish(&m, true)
	must(t, err)
	if got := receive[*amqp.BasicAck](t, ch).Method.(*amqp.BasicAck).DeliveryTag; got != tag {
		t.Fatalf("message %d is confirmed as %d", tag, got)
	}
}

func TestMessagesCrossByteForByte(t *testing.T) {
	var deep any = "bottom"
	for range 40 {
		deep = []any{deep}
	}
	headers := amqp.Table{{Name: "z", Value: uint16(1)}, {Name: "a", Value: make([]any, 90_000)}, {Name: "z", Value: deep}}
	odd := amqp.Properties{
		Present: amqp.HasContentType | amqp.HasHeaders | amqp.HasPriority | amqp.HasClusterID,
		Headers: headers.Append(nil), ClusterID: []byte("east"),
	}
	_, ch := connect(t)
	for _, size := range []int{0, 1, 64<<10 - 8, 64<<10 - 7, 128<<10 - 8, 128<<10 - 7, 3 << 20} {
		sent := client.Message{RoutingKey: "q", Properties: odd.Append(nil), Body: bytes.Repeat([]byte("0123456"), size)[:size]}
		publish(t, ch, sent)
		must(t, ch.Send(&amqp.BasicGet{Queue: "q", NoAck: true}))
		if got := receive[*amqp.BasicGetOk](t, ch); !reflect.DeepEqual(got.Message, sent) {
			t.Errorf("the message with a body of %d bytes has changed", size)
		}
	}
	must(t, ch.Send(&amqp.BasicGet{Queue: "q"}))
	receive[*amqp.BasicGetEmpty](t, ch)
}

func TestInboxKeepsTheOrderOfTheWire(t *testing.T) {
	c, ch := connect(t)
	_, err := ch.Publish(&client.Message{RoutingKey: "nowhere", Properties: noProperties, Body: []byte("back")}, true)
	must(t, err)
	if e := receive[*amqp.BasicReturn](t, ch); string(e.Body) != "back" || e.RoutingKey != "nowhere" {
		t.Errorf("returned %+v", e)
	}
	receive[*amqp.BasicAck](t, ch)

	publish(t, ch, client.Message{RoutingKey: "q", Properties: noProperties})
	for _, redelivered := range []bool{false, true} {
		consumer, err := c.Channel()
		must(t, err)
		_, err = consumer.Call(&amqp.BasicConsume{Queue: "q", ConsumerTag: "c"})
		must(t, err)
		if e := receive[*amqp.BasicDeliver](t, consumer); e.Tag != 1 || e.Redelivered != redelivered {
			t.Errorf("delivered %+v, want tag 1 and redelivered %t", e, redelivered)
		}
		if _, err := consumer.Receive(time.Millisecond); !errors.Is(err, client.ErrTimeout) {
			t.Errorf("an empty queue gave %v", err)
		}
		must(t, consumer.Send(&amqp.BasicCancel{ConsumerTag: "c"}))
		receive[*amqp.BasicCancelOk](t, consumer)
		must(t, consumer.Close())
	}
	must(t, c.Close())
}

func TestRefusalsEndOnlyWhatTheyMust(t *testing.T) {
	c, ch := connect(t)
	_, err := ch.Publish(&client.Message{Properties: make([]byte, 128<<10)}, false)
	if !errors.Is(err, client.ErrPropertiesTooLarge) {
		t.Errorf("properties of a whole frame gave %v", err)
	}
	if _, err := c.Request(&amqp.QueueDeclare{Queue: "missing", Passive: true}); !client.RefusedWith(err, amqp.NotFound) {
		t.Errorf("a missing queue gave %v", err)
	}
	publish(t, ch, client.Message{RoutingKey: "q", Properties: noProperties})

	_, err = ch.Publish(&client.Message{Exchange: "missing", Properties: noProperties}, false)
	must(t, err)
	if err := ch.Close(); !client.RefusedWith(err, amqp.NotFound) {
		t.Errorf("closing after a refused publish gave %v", err)
	}
	_, err = c.Request(&amqp.ExchangeUnbind{Destination: "amq.topic", Source: "amq.direct"})
	must(t, err)

	if _, err := c.Request(&amqp.BasicQos{PrefetchSize: 1}); !client.RefusedWith(err, amqp.NotImplemented) {
		t.Errorf("a prefetch in bytes gave %v", err)
	}
	if err := c.Close(); !client.RefusedWith(err, amqp.NotImplemented) {
		t.Errorf("closing a refused connection gave %v", err)
	}
}

func TestLogins(t *testing.T) {
	address := startBroker(t)
	for _, tc := range []struct {
		config client.Config
		want   string
	}{
		{client.Config{VHost: "/", Password: "guest", Mechanisms: []string{"external", "amqplain"}}, ""},
		{client.Config{VHost: "/", Password: "wrong"}, "ACCESS_REFUSED"},
		{client.Config{VHost: "missing", Password: "guest"}, "NOT_ALLOWED"},
		{client.Config{VHost: "/", Mechanisms: []string{"external"}}, "and not external"},
	} {
		tc.config.User = "guest"
		c, err := client.Dial(t.Context(), address, nil, tc.config)
		if tc.want == "" {
			must(t, err)
			must(t, c.Close())
		} else if err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%+v gave %v, want %s", tc.config, err, tc.want)
		}
	}
}
