package amqp091

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/session"
)

// frameFor is the type of frame that must come while a channel awaits a part.
var frameFor = [...]amqp.FrameType{session.NoPart: amqp.FrameMethod, session.Properties: amqp.FrameHeader, session.Body: amqp.FrameBody}

func unexpectedFrame(awaited session.Part, missing uint64) (amqp.MethodID, error) {
	switch awaited {
	case session.Properties:
		return amqp.BasicPublishID, amqp.Errorf(amqp.UnexpectedFrame, "expected content header for class 60, got non content header frame instead")
	case session.Body:
		return amqp.BasicPublishID, amqp.Errorf(amqp.UnexpectedFrame,
			"expected content body, got non content body frame instead: %d bytes are missing", missing)
	}
	return 0, amqp.Errorf(amqp.UnexpectedFrame, "expected method frame, got non method frame instead")
}

func (ch *channel) publish(payload []byte) error {
	p, err := amqp.ParsePublish(payload)
	if err != nil {
		return err
	}
	if p.Immediate {
		return amqp.Errorf(amqp.NotImplemented, "immediate=true: a TTL of 0 does much the same")
	}
	return ch.BeginPublish(p.Exchange, p.RoutingKey, p.Mandatory)
}

func (ch *channel) contentHeader(payload []byte) error {
	bodySize, properties, err := amqp.ParseContentHeader(payload)
	if err != nil {
		return err
	}
	return ch.AddProperties(properties, bodySize)
}

func (ch *channel) SendConfirm(first, last uint64) {
	ch.ack = amqp.BasicAck{DeliveryTag: last, Multiple: last > first}
	ch.appendMethod(&ch.ack)
}

func (ch *channel) SendRefusal(number uint64) { ch.appendMethod(&amqp.BasicNack{DeliveryTag: number}) }

func (ch *channel) SendReturn(m *record.Content) {
	ch.appendMethod(&amqp.BasicReturn{
		Code: amqp.NoRoute, Text: amqp.NoRoute.String(), Exchange: string(m.Exchange), RoutingKey: string(m.RoutingKey),
	})
	ch.appendContent(ch.conn.Outbox(), m)
}

func (ch *channel) SendCommitted() { ch.appendMethod(&amqp.TxCommitOk{}) }
