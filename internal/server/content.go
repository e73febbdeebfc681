package server

import (
	"bytes"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/auth"
	"github.com/leveret/leveret/internal/envelope"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

// MaxInlineBody is the largest body that is ever whole in memory. A larger
// one goes to the store as it arrives, as a blob.
const MaxInlineBody = 1 << 20

// incoming is a publish whose frames are still arriving.
type incoming struct {
	awaits    amqp.FrameType // 0 between publishes
	content   record.Content
	mandatory bool
	missing   uint64
	blob      *persist.BlobWriter
	reserved  int // from the input allowance
}

func (in *incoming) expected() amqp.FrameType {
	if in.awaits == 0 {
		return amqp.FrameMethod
	}
	return in.awaits
}

func (in *incoming) unexpected() (amqp.MethodID, error) {
	switch in.awaits {
	case amqp.FrameHeader:
		return amqp.BasicPublishID, amqp.Errorf(amqp.UnexpectedFrame, "expected content header for class 60, got non content header frame instead")
	case amqp.FrameBody:
		return amqp.BasicPublishID, amqp.Errorf(amqp.UnexpectedFrame,
			"expected content body, got non content body frame instead: %d bytes are missing", in.missing)
	}
	return 0, amqp.Errorf(amqp.UnexpectedFrame, "expected method frame, got non method frame instead")
}

func (in *incoming) abandon(s *Server) {
	if in.blob != nil {
		s.Store.Unpin(in.content.Blob)
	}
	in.reset(s)
}

func (in *incoming) reset(s *Server) {
	if in.reserved > 0 {
		s.inputMemory.give(in.reserved)
	}
	*in = incoming{}
}

// borrow notes that ch's incoming message points into the read buffer.
func (c *conn) borrow(ch *channel) {
	if c.borrower != ch {
		c.stopBorrowing()
		c.borrower = ch
	}
}

func (c *conn) stopBorrowing() {
	if ch := c.borrower; ch != nil && ch.incoming.awaits != 0 {
		m := &ch.incoming.content
		m.Exchange, m.RoutingKey, m.Properties = bytes.Clone(m.Exchange), bytes.Clone(m.RoutingKey), bytes.Clone(m.Properties)
	}
	c.borrower = nil
}

func (ch *channel) beginPublish(payload []byte) error {
	p, err := amqp.ParsePublish(payload)
	if err != nil {
		return err
	}
	if p.Immediate {
		return amqp.Errorf(amqp.NotImplemented, "immediate=true: a TTL of 0 does much the same")
	}
	c, in := ch.conn, &ch.incoming
	if c.mustHoldBack() {
		if err := c.holdBack(); err != nil || ch.closing {
			return err
		}
	}
	c.borrow(ch)
	in.awaits, in.mandatory = amqp.FrameHeader, p.Mandatory
	in.content.Exchange, in.content.RoutingKey = p.Exchange, p.RoutingKey
	return nil
}

func (ch *channel) contentHeader(payload []byte) error {
	c, in := ch.conn, &ch.incoming
	size, raw, err := amqp.ParseContentHeader(payload)
	if err != nil {
		return err
	}
	var p amqp.Properties
	if err := c.server.Limits.Nesting.ParseProperties(&p, raw); err != nil {
		return err
	}
	if size > c.server.Limits.MessageSize {
		return amqp.Errorf(amqp.PreconditionFailed, "message size %d is larger than configured max size %d", size, c.server.Limits.MessageSize)
	}
	if p.Present&amqp.HasUserID != 0 && string(p.UserID) != c.user && !c.rights().account.Is(auth.Impersonator) {
		return amqp.Errorf(amqp.PreconditionFailed, "user_id property set to '%s' but authenticated user was '%s'", string(p.UserID), c.user)
	}
	if string(p.ReplyTo) == vhost.ReplyQueue {
		if ch.replyConsumer == nil {
			return amqp.Errorf(amqp.PreconditionFailed, "fast reply consumer does not exist: consume from %s on this channel first", vhost.ReplyQueue)
		}
		p.ReplyTo = []byte(ch.replyConsumer.replyAddress)
		raw = p.Append(nil)
	}
	c.borrow(ch)
	in.content.Properties = raw
	if err := envelope.Prepare(&in.content, &p); err != nil {
		return err
	}
	if c.ignoresCC && len(in.content.Exchange) == 0 {
		in.content.ExtraKeys = nil
	}
	in.awaits, in.missing = amqp.FrameBody, size
	if size == 0 {
		ch.endPublish()
	}
	return nil
}

func (ch *channel) contentBody(part []byte) error {
	in := &ch.incoming
	if uint64(len(part)) > in.missing {
		return amqp.Errorf(amqp.FrameError, "a body is %d bytes longer than its header says", uint64(len(part))-in.missing)
	}
	if in.blob == nil && in.reserved == 0 {
		if uint64(len(part)) == in.missing {
			in.content.Body = part
			ch.endPublish()
			return nil
		}
		in.makeRoom(ch.conn.server)
	}
	if in.blob == nil {
		in.content.Body = append(in.content.Body, part...)
	} else {
		if c := ch.conn; c.server.alarm.Load() != nil {
			if err := c.holdBack(); err != nil || ch.closing {
				return err
			}
		}
		if in.blob.Add(part); in.reserved == 0 {
			in.blob.Park()
		}
	}
	if in.missing -= uint64(len(part)); in.missing == 0 {
		ch.endPublish()
	}
	return nil
}

// makeRoom is for a body of several frames. However many are half received,
// they keep to the input allowance, because the rest go to the store.
func (in *incoming) makeRoom(s *Server) {
	if size := int(in.missing); size <= MaxInlineBody && s.inputMemory.take(size) {
		in.content.Body, in.reserved = make([]byte, 0, size), size
		return
	}
	in.content.Blob, in.blob = s.Store.NewBlob(in.missing)
	if s.inputMemory.take(persist.PieceSize) {
		in.reserved = persist.PieceSize
	}
}

func (ch *channel) endPublish() {
	c, in := ch.conn, &ch.incoming
	w := c.startWork()
	if w.publisher != ch {
		c.flushPublishes()
		w.publisher = ch
	}
	w.publishes = append(w.publishes, vhost.Publish{Content: in.content})
	if in.mandatory {
		w.mandatory = append(w.mandatory, len(w.publishes)-1)
	}
	if in.blob != nil {
		w.blobs = append(w.blobs, in.content.Blob)
	}
	in.reset(c.server)
}
