package amqp091

import (
	"errors"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/protocol/socket"
	"github.com/leveret/leveret/session"
)

// conn is a client's connection. It implements socket.Speaker.
type conn struct {
	socket.Conn
	server *Server

	// The handshake settles these.
	frameMax     int
	channelMax   uint16
	hearsBlocked bool

	warnedOfFrame bool     // that one was larger than the client allows; under the session's lock
	lastChannel   *channel // of the last frame, or nil; the reader's own
}

func (c *conn) AppendHeartbeat(frames []byte) []byte { return amqp.AppendHeartbeat(frames) }

func (c *conn) SendBlocked(reason string) {
	if c.hearsBlocked {
		c.send(0, &amqp.ConnectionBlocked{Reason: reason})
	}
}

func (c *conn) SendUnblocked() {
	if c.hearsBlocked {
		c.send(0, &amqp.ConnectionUnblocked{})
	}
}

// reply is send for a method that the client waits for.
func (c *conn) reply(channel uint16, m amqp.Method) {
	c.Answer(func(frames []byte) []byte { return amqp.AppendMethod(frames, channel, m) })
}

func (c *conn) replyBytes(answer []byte) {
	c.Answer(func(frames []byte) []byte { return append(frames, answer...) })
}

func (c *conn) send(channel uint16, m amqp.Method) {
	c.Session.Lock()
	defer c.Session.Unlock()
	c.appendMethod(channel, m)
}

// appendMethod needs the session's lock held.
func (c *conn) appendMethod(channel uint16, m amqp.Method) {
	box := c.Outbox()
	box.Frames = amqp.AppendMethod(box.Frames, channel, m)
}

// appendContent needs the session's lock held, and a large body pinned until it returns.
func (ch *channel) appendContent(box *socket.Outbox, content *record.Content) {
	c := ch.conn
	if len(content.Properties) > c.frameMax-message.HeaderFrameOverhead {
		c.fitFrame(content)
	}
	box.Frames = amqp.AppendContentHeader(box.Frames, ch.ID(), content.BodySize(), content.Properties)
	box.Frames = amqp.AppendBody(box.Frames, ch.ID(), content.Body, c.frameMax)
	if content.Blob.ID != 0 {
		c.AddLargeBody(content.Blob, ch)
	}
}

// AppendPiece implements socket.BodyFramer.
func (ch *channel) AppendPiece(frames, piece []byte) []byte {
	return amqp.AppendBody(frames, ch.ID(), piece, ch.conn.frameMax)
}

// fitFrame needs the session's lock held. What cannot be made to fit is sent all
// the same, as RabbitMQ sends it and most clients take it.
func (c *conn) fitFrame(content *record.Content) {
	fits := message.FitFrame(content, c.frameMax-message.HeaderFrameOverhead)
	if fits || c.warnedOfFrame {
		return
	}
	c.warnedOfFrame = true
	c.Session.Log(zerolog.WarnLevel).Int("properties", len(content.Properties)).Int("frame_max", c.frameMax).
		Msg("a message's properties are larger than the client's frames, so it may refuse them: raise its frame_max")
}

// sayGoodbye is the close handshake, after a session that has ended in err.
func (c *conn) sayGoodbye(err error) {
	if errors.Is(err, session.ErrClientClosed) {
		c.agreeToClose()
	} else if refused, ok := errors.AsType[*session.Refusal](err); ok {
		c.reply(0, &amqp.ConnectionClose{Code: refused.Reason.Code, Text: refused.Reason.ReplyText(), Cause: refused.Cause})
		c.awaitCloseOk()
	}
}

func (c *conn) agreeToClose() {
	c.reply(0, &amqp.ConnectionCloseOk{})
	c.AwaitHangUp()
}

func (c *conn) awaitCloseOk() {
	c.Linger(socket.CloseTimeout)
	for {
		f, err := c.nextFrame()
		if _, isDamaged := errors.AsType[*amqp.Error](err); isDamaged {
			c.DiscardInput()
		}
		if err != nil {
			return
		}
		if f.Channel != 0 || f.Type != amqp.FrameMethod {
			continue
		}
		switch amqp.PeekMethodID(f.Payload) {
		case amqp.ConnectionCloseID: // the two closes have crossed
			c.agreeToClose()
			return
		case amqp.ConnectionCloseOkID:
			return
		}
	}
}
