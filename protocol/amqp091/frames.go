package amqp091

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/session"
)

// bufferedFrame takes a frame from the input, or says how many bytes that needs.
func (c *conn) bufferedFrame() (f amqp.Frame, need int, err error) {
	// frame_max counts the framing too, but RabbitMQ tolerates clients that forget.
	f, size, err := amqp.ParseFrame(c.Unread(), c.frameMax)
	if err != nil || size > len(c.Unread()) {
		return f, size, err
	}
	c.Take(size)
	return f, 0, nil
}

// nextFrame waits for a frame, which is valid until the next read.
func (c *conn) nextFrame() (amqp.Frame, error) {
	for {
		f, need, err := c.bufferedFrame()
		if err != nil || need == 0 {
			return f, err
		}
		if err := c.Fill(need); err != nil {
			return f, err
		}
	}
}

// readLoop handles the frames of one read, and then has the session act on the
// publishes and acknowledgements among them as a batch.
func (c *conn) readLoop() error {
	for c.Session.Interruption() == nil {
		f, need, err := c.bufferedFrame()
		switch {
		case err != nil:
			return session.Refuse(err, 0)
		case need == 0:
			err = c.handleFrame(f)
		default:
			err = c.readMore(need)
		}
		if err != nil {
			return err
		}
	}
	return c.Session.Interruption()
}

func (c *conn) readMore(need int) error {
	c.Session.EndRead()
	c.AwaitOutput()
	if err := c.Session.Interruption(); err != nil {
		return err
	}
	return c.Fill(need)
}

func (c *conn) handleFrame(f amqp.Frame) error {
	if f.Channel == 0 {
		return c.handleControlFrame(f)
	}
	if c.lastChannel == nil || c.lastChannel.ID() != f.Channel {
		c.lastChannel, _ = c.Session.Channel(f.Channel).(*channel)
	}
	ch := c.lastChannel
	if ch == nil {
		return c.openChannel(f)
	}
	cause, err := ch.handleFrame(f)
	if err != nil {
		return ch.Fail(err, cause)
	}
	return nil
}

func (c *conn) handleControlFrame(f amqp.Frame) error {
	switch f.Type {
	case amqp.FrameHeartbeat:
		return nil
	case amqp.FrameMethod:
		c.Session.Flush()
		return session.Refuse(c.handleControlMethod(f.Payload), amqp.PeekMethodID(f.Payload))
	}
	return session.Refuse(amqp.Errorf(amqp.UnexpectedFrame, "content on channel 0"), 0)
}

func (c *conn) handleControlMethod(payload []byte) error {
	m, err := c.decodeMethod(payload)
	if err != nil {
		return err
	}
	switch m.(type) {
	case *amqp.ConnectionClose:
		return session.ErrClientClosed
	case *amqp.ConnectionUpdateSecret:
		// A password does not run out, so there is nothing to renew.
		c.send(0, &amqp.ConnectionUpdateSecretOk{})
		return nil
	}
	return amqp.Errorf(amqp.ChannelError, "unexpected method in connection state running: %s on channel 0", m.ID())
}

// openChannel takes a frame on a channel that is not open.
func (c *conn) openChannel(f amqp.Frame) error {
	if f.Type != amqp.FrameMethod {
		err := amqp.Errorf(amqp.UnexpectedFrame, "expected method frame, got non method frame instead: channel %d is not open", f.Channel)
		return session.Refuse(err, 0)
	}
	m, err := c.decodeChannelMethod(f.Payload)
	switch _, opens := m.(*amqp.ChannelOpen); {
	case err != nil:
	case !opens:
		err = amqp.Errorf(amqp.ChannelError, "expected 'channel.open': channel %d is not open", f.Channel)
	case f.Channel > c.channelMax:
		err = amqp.Errorf(amqp.NotAllowed, "channel %d is above the negotiated channel_max (%d)", f.Channel, c.channelMax)
	default:
		err = c.Session.OpenChannel(f.Channel, &channel{conn: c})
	}
	if err != nil {
		return session.Refuse(err, amqp.PeekMethodID(f.Payload))
	}
	c.reply(f.Channel, &amqp.ChannelOpenOk{})
	return nil
}

func (c *conn) decodeMethod(payload []byte) (amqp.Method, error) {
	return c.server.hub.Limits.Nesting.DecodeMethod(payload)
}

func (c *conn) decodeChannelMethod(payload []byte) (amqp.Method, error) {
	m, err := c.decodeMethod(payload)
	if err == nil && m.ID().Class() == amqp.ClassConnection {
		return nil, amqp.Errorf(amqp.CommandInvalid, "%s belongs on channel 0", m.ID())
	}
	return m, err
}
