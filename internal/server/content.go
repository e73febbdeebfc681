package server

import (
	"bytes"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

// maxInlineBody is the largest body that is ever whole in memory. A larger
// one goes to the store as it arrives.
const maxInlineBody = 1 << 20

// incoming is a publish whose frames are still arriving.
type incoming struct {
	awaits    amqp.FrameType // 0 between publishes
	content   record.Content
	mandatory bool
	missing   uint64
	blob      *persist.BlobWriter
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

func (in *incoming) abandon(store *persist.Store) {
	if in.blob != nil {
		store.Unpin(in.content.Blob)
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
	if len(c.congested) > 0 {
		c.awaitRelief()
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
	if err := p.Parse(raw); err != nil {
		return err
	}
	if size > c.server.MaxMessageSize {
		return amqp.Errorf(amqp.PreconditionFailed, "message size %d is larger than configured max size %d", size, c.server.MaxMessageSize)
	}
	if p.Present&amqp.HasUserID != 0 && string(p.UserID) != c.user {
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
	if err := vhost.Prepare(&in.content, &p); err != nil {
		return err
	}
	in.awaits, in.missing = amqp.FrameBody, size
	if size > maxInlineBody {
		in.content.Blob, in.blob = c.server.Store.NewBlob(size)
	} else if size == 0 {
		ch.endPublish()
	}
	return nil
}

func (ch *channel) contentBody(part []byte) error {
	in := &ch.incoming
	if uint64(len(part)) > in.missing {
		return amqp.Errorf(amqp.FrameError, "a body is %d bytes longer than its header says", uint64(len(part))-in.missing)
	}
	in.missing -= uint64(len(part))
	switch body := &in.content.Body; {
	case in.blob != nil:
		in.blob.Add(part)
	case in.missing == 0 && len(*body) == 0:
		*body = part
	default:
		// Room grows with what has come, not with what the header promises.
		if len(*body)+len(part) > cap(*body) {
			*body = slices.Grow(*body, len(part)+min(int(in.missing), 3*(len(*body)+len(part))))
		}
		*body = append(*body, part...)
	}
	if in.missing == 0 {
		ch.endPublish()
	}
	return nil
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
	*in = incoming{}
}
