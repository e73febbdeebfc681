package amqp091

import (
	"errors"

	"github.com/leveret/leveret/amqp"
)

// readLoop handles the frames of one read, and then acts on the publishes and
// acknowledgements among them as a batch.
func (c *conn) readLoop() error {
	for c.interrupted == nil {
		f, need, err := c.bufferedFrame()
		switch {
		case err != nil:
			return refuse(err, 0)
		case need == 0:
			err = c.handleFrame(f)
		default:
			c.endRead()
			if c.interrupted == nil {
				err = c.fill(need)
			}
		}
		if err != nil {
			return err
		}
	}
	return c.interrupted
}

func (c *conn) endRead() {
	c.flush()
	c.stopBorrowing()
	if c.work != nil {
		workPool.Put(c.work)
		c.work = nil
	}
	c.awaitWriter(c.overLimit, c.server.stopping.Done())
}

func (c *conn) handleFrame(f amqp.Frame) error {
	if f.Channel == 0 {
		return c.handleControlFrame(f)
	}
	ch := c.lastChannel
	if ch == nil || ch.id != f.Channel {
		if ch = c.channels[f.Channel]; ch == nil {
			return c.openChannel(f)
		}
		c.lastChannel = ch
	}
	cause, err := ch.handleFrame(f)
	if err == nil {
		return nil
	}
	return ch.fail(err, cause)
}

func (c *conn) handleControlFrame(f amqp.Frame) error {
	switch f.Type {
	case amqp.FrameHeartbeat:
		return nil
	case amqp.FrameMethod:
		c.flush()
		m, err := c.server.Limits.Nesting.DecodeMethod(f.Payload)
		if err == nil {
			err = c.handleControl(m)
		}
		return refuse(err, amqp.PeekMethodID(f.Payload))
	}
	return refuse(amqp.Errorf(amqp.UnexpectedFrame, "content on channel 0"), 0)
}

func (c *conn) handleControl(m amqp.Method) error {
	switch m.(type) {
	case *amqp.ConnectionClose:
		return errClientClosed
	case *amqp.ConnectionUpdateSecret:
		// A password does not run out, so there is nothing to renew.
		c.send(0, &amqp.ConnectionUpdateSecretOk{})
		return nil
	}
	return amqp.Errorf(amqp.ChannelError, "unexpected method in connection state running: %s on channel 0", m.ID())
}

func (c *conn) openChannel(f amqp.Frame) error {
	if f.Type != amqp.FrameMethod {
		return refuse(amqp.Errorf(amqp.UnexpectedFrame, "expected method frame, got non method frame instead: channel %d is not open", f.Channel), 0)
	}
	m, err := c.decodeChannelMethod(f.Payload)
	switch _, opens := m.(*amqp.ChannelOpen); {
	case err != nil:
	case !opens:
		err = amqp.Errorf(amqp.ChannelError, "expected 'channel.open': channel %d is not open", f.Channel)
	case f.Channel > c.channelMax:
		err = amqp.Errorf(amqp.NotAllowed, "channel %d is above the negotiated channel_max (%d)", f.Channel, c.channelMax)
	default:
		err = c.addChannel(f.Channel)
	}
	return refuse(err, amqp.PeekMethodID(f.Payload))
}

func (c *conn) decodeChannelMethod(payload []byte) (amqp.Method, error) {
	m, err := c.server.Limits.Nesting.DecodeMethod(payload)
	if err == nil && m.ID().Class() == amqp.ClassConnection {
		return nil, amqp.Errorf(amqp.CommandInvalid, "%s belongs on channel 0", m.ID())
	}
	return m, err
}

// handleFrame returns, with an error, the method that is to blame.
func (ch *channel) handleFrame(f amqp.Frame) (amqp.MethodID, error) {
	if ch.committing != nil {
		ch.awaitCommit()
	}
	switch {
	case f.Type == amqp.FrameHeartbeat:
		return 0, amqp.Errorf(amqp.UnexpectedFrame, "heartbeat on channel %d", ch.id)
	case ch.closing:
		ch.handleWhileClosing(f)
		return 0, nil
	case f.Type != ch.incoming.expected():
		return ch.incoming.unexpected()
	case f.Type == amqp.FrameHeader:
		return amqp.BasicPublishID, ch.contentHeader(f.Payload)
	case f.Type == amqp.FrameBody:
		return amqp.BasicPublishID, ch.contentBody(f.Payload)
	}
	id := amqp.PeekMethodID(f.Payload)
	switch id {
	case amqp.BasicPublishID:
		return id, ch.beginPublish(f.Payload)
	case amqp.BasicAckID:
		return id, ch.ack(f.Payload)
	}
	m, err := ch.conn.decodeChannelMethod(f.Payload)
	if err != nil {
		return id, err
	}
	if handled, err := ch.handleRefusal(m); handled {
		return id, err
	}
	// Any other method sees the effect of all that came before it.
	c := ch.conn
	c.flush()
	if c.interrupted != nil {
		return id, nil
	}
	if err := c.runPosts(); err != nil {
		return id, err
	}
	if ch.closing {
		ch.handleWhileClosing(f)
		return id, nil
	}
	err = ch.handleMethod(m)
	c.awaitWriter(c.overLimit, c.server.stopping.Done())
	return id, err
}

// handleWhileClosing drops all but the close handshake.
func (ch *channel) handleWhileClosing(f amqp.Frame) {
	if f.Type != amqp.FrameMethod {
		return
	}
	switch amqp.PeekMethodID(f.Payload) {
	case amqp.ChannelCloseID:
		ch.send(&amqp.ChannelCloseOk{})
	case amqp.ChannelCloseOkID:
		ch.forget()
	}
}

// fail closes the channel, or returns the error if that must end the connection.
func (ch *channel) fail(err error, cause amqp.MethodID) error {
	var reason *amqp.Error
	if !errors.As(err, &reason) || reason.Code.ClosesConnection() {
		return refuse(err, cause)
	}
	ch.conn.flush() // which may find an earlier failure
	ch.closeWith(reason, cause)
	return nil
}
