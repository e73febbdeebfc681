package amqp091

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/session"
)

// channel implements session.ChannelWire.
type channel struct {
	session.Channel
	conn      *conn
	lastQueue string        // the last that it declared; the reader's own
	ack       amqp.BasicAck // reused under the session's lock, so that a confirm allocates nothing
}

// handleFrame returns, with an error, the method that is to blame.
func (ch *channel) handleFrame(f amqp.Frame) (amqp.MethodID, error) {
	ch.AwaitCommit()
	awaited, missing := ch.Awaits()
	switch {
	case f.Type == amqp.FrameHeartbeat:
		return 0, amqp.Errorf(amqp.UnexpectedFrame, "heartbeat on channel %d", ch.ID())
	case ch.IsClosing():
		ch.handleWhileClosing(f)
		return 0, nil
	case f.Type != frameFor[awaited]:
		return unexpectedFrame(awaited, missing)
	case f.Type == amqp.FrameHeader:
		return amqp.BasicPublishID, ch.contentHeader(f.Payload)
	case f.Type == amqp.FrameBody:
		return amqp.BasicPublishID, ch.AddBody(f.Payload)
	}
	// The two methods that come with every message are parsed without allocating.
	switch id := amqp.PeekMethodID(f.Payload); id {
	case amqp.BasicPublishID:
		return id, ch.publish(f.Payload)
	case amqp.BasicAckID:
		return id, ch.acknowledge(f.Payload)
	default:
		return id, ch.handleMethodFrame(f)
	}
}

func (ch *channel) handleMethodFrame(f amqp.Frame) error {
	m, err := ch.conn.decodeChannelMethod(f.Payload)
	if err != nil {
		return err
	}
	// These join the batch, as acknowledgements do.
	switch m := m.(type) {
	case *amqp.BasicNack:
		return ch.nack(m)
	case *amqp.BasicReject:
		return ch.reject(m)
	}
	if err := ch.conn.Session.CatchUp(); err != nil {
		return err
	}
	if ch.IsClosing() {
		ch.handleWhileClosing(f)
		return nil
	}
	err = ch.handleMethod(m)
	ch.conn.AwaitOutput()
	return err
}

// handleWhileClosing drops all but the close handshake.
func (ch *channel) handleWhileClosing(f amqp.Frame) {
	if f.Type != amqp.FrameMethod {
		return
	}
	switch amqp.PeekMethodID(f.Payload) {
	case amqp.ChannelCloseID: // the two closes have crossed
		ch.conn.send(ch.ID(), &amqp.ChannelCloseOk{})
	case amqp.ChannelCloseOkID:
		ch.Forget()
		ch.conn.lastChannel = nil
	}
}

func (ch *channel) handleMethod(m amqp.Method) error {
	switch m := m.(type) {
	case *amqp.ChannelOpen:
		return amqp.Errorf(amqp.ChannelError, "second 'channel.open' seen")
	case *amqp.ChannelClose:
		ch.Close()
		ch.conn.lastChannel = nil
		return ch.answer(nil, false, &amqp.ChannelCloseOk{})
	case *amqp.ChannelFlow:
		if !m.Active {
			return amqp.Errorf(amqp.NotImplemented, "active=false: to pause deliveries, use basic.qos or basic.cancel")
		}
		return ch.answer(nil, false, &amqp.ChannelFlowOk{Active: true})
	case *amqp.AccessRequest:
		return ch.answer(nil, false, &amqp.AccessRequestOk{Ticket: 1})

	case *amqp.BasicQos:
		return ch.answer(ch.qos(m), false, &amqp.BasicQosOk{})
	case *amqp.BasicConsume:
		return ch.consume(m)
	case *amqp.BasicCancel:
		ch.Cancel(m.ConsumerTag)
		return ch.answer(nil, m.NoWait, &amqp.BasicCancelOk{ConsumerTag: m.ConsumerTag})
	case *amqp.BasicGet:
		return ch.get(m)
	case *amqp.BasicRecover:
		return ch.recover(m.Requeue, false)
	case *amqp.BasicRecoverAsync:
		return ch.recover(m.Requeue, true)

	case *amqp.ConfirmSelect:
		return ch.answer(ch.SelectConfirms(), m.NoWait, &amqp.ConfirmSelectOk{})
	case *amqp.TxSelect:
		return ch.answer(ch.SelectTransactions(), false, &amqp.TxSelectOk{})
	case *amqp.TxCommit:
		return ch.Commit()
	case *amqp.TxRollback:
		return ch.answer(ch.Rollback(), false, &amqp.TxRollbackOk{})

	case *amqp.QueueDeclare:
		// This takes the deepest stack, which an idle connection keeps. Below handleTopology, it would be twice as large.
		return ch.declareQueue(m)
	}
	return ch.handleTopology(m)
}

// answer sends m unless err is set or the client wants no answer. It returns err.
func (ch *channel) answer(err error, noWait bool, m amqp.Method) error {
	if err == nil && !noWait {
		ch.conn.reply(ch.ID(), m)
	}
	return err
}

// appendMethod needs the session's lock held.
func (ch *channel) appendMethod(m amqp.Method) { ch.conn.appendMethod(ch.ID(), m) }

func (ch *channel) SendClose(reason *amqp.Error, cause amqp.MethodID) {
	ch.appendMethod(&amqp.ChannelClose{Code: reason.Code, Text: reason.ReplyText(), Cause: cause})
}
