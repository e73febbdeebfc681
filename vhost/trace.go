package vhost

import (
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// TraceExchange gets a copy of each publish and delivery while a vhost is traced.
const TraceExchange = "amq.rabbitmq.trace"

// tracePatience slows a traced consumer down, and does not stop it for a queue of traces that is stuck.
const tracePatience = time.Second

// Origin is the channel on which a traced message came or went.
type Origin struct {
	Node, Connection, User string
	Channel                uint16
}

// Tracing reports whether publishes and deliveries are to be traced.
func (v *VHost) Tracing() bool { return v.tracing.Load() }

// TracePublish traces what Batch.Add has routed, and returns what its
// publisher should wait for. No lock may be held.
func (v *VHost) TracePublish(from Origin, p *Publish) (congested []<-chan struct{}) {
	return v.trace(from, &p.Content, "publish."+string(p.Exchange), amqp.Field{Name: "routed_queues", Value: p.reached})
}

// TraceDelivery traces a delivery from a queue, and waits while the traces are
// ahead of the disk. No lock may be held.
func (v *VHost) TraceDelivery(to Origin, queueName string, m record.Message, redelivered bool) {
	var c record.Content
	m.Open(&c)
	flag := int32(0)
	if redelivered {
		flag = 1
	}
	for _, relief := range v.trace(to, &c, "deliver."+queueName, amqp.Field{Name: "redelivered", Value: flag}) {
		select {
		case <-relief:
		case <-time.After(tracePatience):
			return
		}
	}
}

func (v *VHost) trace(o Origin, c *record.Content, key string, detail amqp.Field) []<-chan struct{} {
	if string(c.Exchange) == TraceExchange {
		return nil
	}
	p := message.Properties(c)
	headers := amqp.Table{
		{Name: "exchange_name", Value: string(c.Exchange)}, {Name: "routing_keys", Value: message.ShownKeys(c)},
		{Name: "properties", Value: p.Table()}, {Name: "node", Value: o.Node}, detail, {Name: "vhost", Value: v.name},
		{Name: "connection", Value: o.Connection}, {Name: "channel", Value: int32(o.Channel)}, {Name: "user", Value: o.User},
	}
	return v.emit(
		record.Content{Exchange: []byte(TraceExchange), RoutingKey: []byte(key[:min(len(key), amqp.MaxShortString)]), Body: c.Body, Blob: c.Blob},
		amqp.Properties{Present: amqp.HasHeaders, Headers: encodeOwnHeaders(headers)}, queue.DiskShort)
}
