package publish

import (
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// tracePatience slows a traced consumer down, and does not stop it for a queue of traces that is stuck.
const tracePatience = time.Second

// Origin is the channel on which a traced message came or went.
type Origin struct {
	Node, Connection, User string
	Channel                uint16
}

func (m *Message) noteReached(queues []*vhost.Queue) {
	for _, q := range queues {
		m.reached = append(m.reached, q.Name())
	}
}

// TracePublish traces what Batch.Add has routed, and returns what its
// publisher should wait for. No lock may be held.
func TracePublish(v *vhost.VHost, from Origin, m *Message) (congested []<-chan struct{}) {
	return trace(v, from, &m.Content, "publish."+string(m.Exchange), amqp.Field{Name: "routed_queues", Value: m.reached})
}

// TraceDelivery traces a delivery from a queue, and waits while the traces are
// ahead of the disk. No lock may be held.
func TraceDelivery(v *vhost.VHost, to Origin, queueName string, m record.Message, redelivered bool) {
	var c record.Content
	m.Open(&c)
	flag := int32(0)
	if redelivered {
		flag = 1
	}
	congested := trace(v, to, &c, "deliver."+queueName, amqp.Field{Name: "redelivered", Value: flag})
	for _, relief := range congested {
		select {
		case <-relief:
		case <-time.After(tracePatience):
			return
		}
	}
}

func trace(v *vhost.VHost, o Origin, c *record.Content, key string, detail amqp.Field) (congested []<-chan struct{}) {
	if string(c.Exchange) == vhost.TraceExchange {
		return nil
	}
	properties := message.Properties(c)
	headers := amqp.Table{
		{Name: "exchange_name", Value: string(c.Exchange)},
		{Name: "routing_keys", Value: message.ShownKeys(c)},
		{Name: "properties", Value: properties.Table()},
		{Name: "node", Value: o.Node},
		detail,
		{Name: "vhost", Value: v.Name()},
		{Name: "connection", Value: o.Connection},
		{Name: "channel", Value: int32(o.Channel)},
		{Name: "user", Value: o.User},
	}
	key = key[:min(len(key), amqp.MaxShortString)]
	traced := record.Content{Exchange: []byte(vhost.TraceExchange), RoutingKey: []byte(key), Body: c.Body, Blob: c.Blob}
	return emit(v, traced, amqp.Properties{Present: amqp.HasHeaders, Headers: encodeOwnHeaders(headers)}, queue.DiskShort)
}
