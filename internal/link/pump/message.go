package pump

import (
	"fmt"

	"github.com/rabbitmq/amqp091-go"
)

// Message is what a pump publishes, and where.
type Message struct {
	Exchange, Key string
	amqp091.Publishing
}

// Unchanged returns a delivery as it was published.
func Unchanged(d *amqp091.Delivery) Message {
	return Message{d.Exchange, d.RoutingKey, amqp091.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode, Priority: d.Priority,
		CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp,
		Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}}
}

type route struct{ exchange, key string }

func (m *Message) route() route { return route{m.Exchange, m.Key} }

func (r route) String() string {
	if r.exchange == "" {
		return fmt.Sprintf("queue %q", r.key)
	}
	return fmt.Sprintf("exchange %q with key %q", r.exchange, r.key)
}
