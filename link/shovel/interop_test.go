package shovel_test

import (
	"maps"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/link/linktest"
)

type object = linktest.Object

const path = "parameters/shovel/$V/s"

// define sets the shovel s, which unless told otherwise is within the broker, and retries quickly.
func define(b *linktest.Broker, value object) {
	all := object{"src-uri": b.LocalURI(), "dest-uri": b.LocalURI()}
	if b.Node != nil {
		all["reconnect-delay"] = 0.02
	}
	maps.Copy(all, value)
	b.API("PUT", path, object{"value": all})
}

func everyField() amqp091.Publishing {
	return amqp091.Publishing{
		Headers: amqp091.Table{
			"bool": true, "int8": int8(-8), "uint8": uint8(200), "int16": int16(-16), "uint16": uint16(60000), "int32": int32(-32),
			"uint32": uint32(math.MaxUint32), "int64": int64(math.MinInt64), "float32": float32(1.5), "float64": math.Pi,
			"decimal": amqp091.Decimal{Scale: 2, Value: 314}, "string": "caf\xc3\xa9 \xff", "bytes": []byte{0, 255}, "time": time.Unix(1e9, 0), "void": nil,
			"array": []any{int32(1), "two", []any{false}}, "table": amqp091.Table{"inner": amqp091.Table{}},
		},
		ContentType: "text/plain", ContentEncoding: "identity", DeliveryMode: 2, Priority: 7, CorrelationId: "c", ReplyTo: "r", Expiration: "600000",
		MessageId: "m", Timestamp: time.Unix(1e9, 0), Type: "t", UserId: "guest", AppId: "a", Body: make([]byte, 300_000),
	}
}

// crosses has runner shovel from one broker to another.
func crosses(t *testing.T, runner, from, to *linktest.Broker) {
	from.Declare("in", nil)
	to.Declare("out", nil)
	sent := everyField()
	from.Publish("", "in", append(linktest.Numbered(0, 1500), sent)...)
	value := object{"src-queue": "in", "dest-queue": "out"}
	for key, b := range map[string]*linktest.Broker{"src-uri": from, "dest-uri": to} {
		if b != runner {
			value[key] = b.URI()
		}
	}
	define(runner, value)
	to.WantNumbered("out", 0, 1500)
	d := to.Take("out", 1)[0]
	got := amqp091.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode, Priority: d.Priority,
		CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp,
		Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
	if !reflect.DeepEqual(got, sent) {
		got.Body, sent.Body = nil, nil
		t.Errorf("sent %+v\n got %+v and %d bytes", sent, got, len(d.Body))
	}
	runner.AwaitOne("shovels/$V", object{"name": "s", "state": "running"})
	runner.API("DELETE", path, nil)
	from.AwaitOne("queues/$V", object{"name": "in", "messages": 0})
}

func TestMessagesCrossUnchangedAndInOrder(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"push", "pull", "within"} {
		t.Run(way, func(t *testing.T) {
			a, b := linktest.Start(t), linktest.Start(t)
			ends := map[string][2]*linktest.Broker{"push": {a, b}, "pull": {b, a}, "within": {a, a}}[way]
			crosses(t, a, ends[0], ends[1])
		})
	}
}

func TestInteropShovels(t *testing.T) {
	for name, roles := range map[string][3]int{
		"Leveret pushes": {0, 0, 1}, "Leveret pulls": {0, 1, 0}, "RabbitMQ pushes": {1, 1, 0}, "RabbitMQ pulls": {1, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rabbit := linktest.Reference(t)
			both := []*linktest.Broker{linktest.Start(t), rabbit}
			crosses(t, both[roles[0]], both[roles[1]], both[roles[2]])
		})
	}
}
