package shovel

import (
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology/linkspec"
)

const forwardHeader, timestampHeader = "x-shovelled", "x-shovelled-timestamp"

// router returns what the settings do to each message.
func (t *task) router(source, target linkspec.URI) func(*client.Event, *client.Message) bool {
	hop := t.hop(source, target)
	edits := len(t.Properties) > 0 || t.AddForwardHeaders || t.AddTimestamp
	edit := func(p *amqp.Properties) {
		for name, value := range t.Properties {
			setProperty(p, name, value)
		}
		if t.AddForwardHeaders {
			earlier, _ := pump.Header(p, forwardHeader).([]any)
			pump.SetHeader(p, forwardHeader, append([]any{hop}, earlier...))
		}
		if t.AddTimestamp {
			pump.SetHeader(p, timestampHeader, time.Now().Unix())
		}
	}
	return func(_ *client.Event, m *client.Message) bool {
		if t.Target.HasExchange {
			m.Exchange = t.Target.Exchange
		}
		if t.Target.Queue != "" {
			m.Exchange, m.RoutingKey = "", t.Target.Queue
		} else if t.Target.HasKey {
			m.RoutingKey = t.Target.Key
		}
		if edits {
			pump.Edit(m, edit)
		}
		return true
	}
}

// hop is this shovel's entry in forwardHeader.
func (t *task) hop(source, target linkspec.URI) amqp.Table {
	hop := amqp.Table{
		{Name: "shovelled-by", Value: t.clusterName()},
		{Name: "shovel-type", Value: "dynamic"},
		{Name: "shovel-name", Value: t.parameter.Name},
		{Name: "shovel-vhost", Value: t.parameter.VHost},
		{Name: "src-uri", Value: source.String()},
		{Name: "dest-uri", Value: target.String()},
	}
	for side, e := range map[string]linkspec.End{"src": t.Source, "dest": t.Target} {
		if e.Queue != "" {
			hop = hop.With(side+"-queue", e.Queue)
		}
		if e.HasExchange {
			hop = hop.With(side+"-exchange", e.Exchange)
		}
		if e.HasKey {
			hop = hop.With(side+"-exchange-key", e.Key)
		}
	}
	return hop.Sorted()
}

// setProperty removes a property whose value is empty, or a delivery mode or priority of 0.
func setProperty(p *amqp.Properties, name string, value any) {
	text, _ := value.(string)
	number, _ := value.(int64)
	var flag amqp.PropertyFlags
	switch name {
	case "content_type":
		flag, p.ContentType = amqp.HasContentType, []byte(text)
	case "content_encoding":
		flag, p.ContentEncoding = amqp.HasContentEncoding, []byte(text)
	case "correlation_id":
		flag, p.CorrelationID = amqp.HasCorrelationID, []byte(text)
	case "reply_to":
		flag, p.ReplyTo = amqp.HasReplyTo, []byte(text)
	case "expiration":
		flag, p.Expiration = amqp.HasExpiration, []byte(text)
	case "message_id":
		flag, p.MessageID = amqp.HasMessageID, []byte(text)
	case "type":
		flag, p.Type = amqp.HasType, []byte(text)
	case "user_id":
		flag, p.UserID = amqp.HasUserID, []byte(text)
	case "app_id":
		flag, p.AppID = amqp.HasAppID, []byte(text)
	case "cluster_id":
		flag, p.ClusterID = amqp.HasClusterID, []byte(text)
	case "delivery_mode":
		flag, p.DeliveryMode = amqp.HasDeliveryMode, uint8(number)
	case "priority":
		flag, p.Priority = amqp.HasPriority, uint8(number)
	case "timestamp":
		flag, p.Timestamp = amqp.HasTimestamp, uint64(number)
	}
	p.Present |= flag
	if text == "" && number == 0 && flag != amqp.HasTimestamp {
		p.Present &^= flag
	}
}
