package shovel

import (
	"maps"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/internal/link/pump"
	"github.com/leveret/leveret/internal/link/spec"
)

const forwardHeader, timestampHeader = "x-shovelled", "x-shovelled-timestamp"

// router returns what the settings do to each message.
func (t *task) router(source, target spec.URI) func(*amqp091.Delivery, *pump.Message) bool {
	hop := t.hop(source, target)
	return func(_ *amqp091.Delivery, m *pump.Message) bool {
		if t.Target.HasExchange {
			m.Exchange = t.Target.Exchange
		}
		if t.Target.Queue != "" {
			m.Exchange, m.Key = "", t.Target.Queue
		} else if t.Target.HasKey {
			m.Key = t.Target.Key
		}
		for name, value := range t.Properties {
			setProperty(&m.Publishing, name, value)
		}
		if t.AddForwardHeaders || t.AddTimestamp {
			own := m.Headers
			m.Headers = make(amqp091.Table, len(own)+2)
			maps.Copy(m.Headers, own)
		}
		if t.AddForwardHeaders {
			earlier, _ := m.Headers[forwardHeader].([]any)
			m.Headers[forwardHeader] = append([]any{hop}, earlier...)
		}
		if t.AddTimestamp {
			m.Headers[timestampHeader] = time.Now().Unix()
		}
		return true
	}
}

// hop is this shovel's entry in forwardHeader.
func (t *task) hop(source, target spec.URI) amqp091.Table {
	hop := amqp091.Table{
		"shovelled-by": t.clusterName(), "shovel-type": "dynamic", "shovel-name": t.parameter.Name, "shovel-vhost": t.parameter.VHost,
		"src-uri": source.String(), "dest-uri": target.String(),
	}
	for side, e := range map[string]spec.End{"src": t.Source, "dest": t.Target} {
		if e.Queue != "" {
			hop[side+"-queue"] = e.Queue
		}
		if e.HasExchange {
			hop[side+"-exchange"] = e.Exchange
		}
		if e.HasKey {
			hop[side+"-exchange-key"] = e.Key
		}
	}
	return hop
}

func setProperty(p *amqp091.Publishing, name string, value any) {
	text, _ := value.(string)
	number, _ := value.(int64)
	switch name {
	case "content_type":
		p.ContentType = text
	case "content_encoding":
		p.ContentEncoding = text
	case "correlation_id":
		p.CorrelationId = text
	case "reply_to":
		p.ReplyTo = text
	case "expiration":
		p.Expiration = text
	case "message_id":
		p.MessageId = text
	case "type":
		p.Type = text
	case "user_id":
		p.UserId = text
	case "app_id":
		p.AppId = text
	case "delivery_mode":
		p.DeliveryMode = uint8(number)
	case "priority":
		p.Priority = uint8(number)
	case "timestamp":
		p.Timestamp = time.Unix(number, 0)
	}
}
