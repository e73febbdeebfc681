package amqp091

import (
	"bytes"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

// MaxInlineBody is the largest body that is ever whole in memory. A larger
// one goes to the store as it arrives, as a blob.
const MaxInlineBody = 1 << 20

// freeHeader is the size of the properties that a half-sent publish keeps outside the allowance.
const freeHeader = 1 << 10

// incoming is a publish whose frames are still arriving.
type incoming struct {
	awaits    amqp.FrameType // 0 between publishes
	content   record.Content
	mandatory bool
	missing   uint64
	blob      *persist.BlobWriter
	// From the input allowance: for the body or a piece of it, and for the rest.
	reserved, reservedHeader int
	// header, unless it is zero, is where content's Properties and ExtraKeys have been spilled. It is pinned.
	header record.Blob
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
	if reserved := in.reserved + in.reservedHeader; reserved > 0 {
		s.inputMemory.give(reserved)
	}
	if in.header.ID != 0 {
		s.Store.Unpin(in.header)
	}
	*in = incoming{}
}

// onDisk returns the bytes that the publish has in the store so far.
func (in *incoming) onDisk() int64 {
	if in.blob == nil {
		return int64(in.header.Size)
	}
	return int64(in.header.Size + in.content.Blob.Size - in.missing)
}

func (in *incoming) headerSize() int { return len(in.content.Properties) + len(in.content.ExtraKeys) }

func (in *incoming) spillHeader(s *Server) {
	m := &in.content
	header := record.Content{Properties: m.Properties, ExtraKeys: m.ExtraKeys, TTL: record.Never}
	in.header = s.Store.PutBlob(header.Append(make([]byte, 0, header.Size())))
	m.Properties, m.ExtraKeys = nil, nil
}

func (in *incoming) restoreHeader(s *Server) error {
	stored, whole := s.Store.WholeBlob(in.header)
	if !whole {
		return amqp.Errorf(amqp.InternalError, "the message's properties cannot be read back from the disk")
	}
	var header record.Content
	record.Message(stored).Open(&header)
	in.content.Properties, in.content.ExtraKeys = header.Properties, header.ExtraKeys
	return nil
}

// spill moves to the store all that the publish has reserved memory for.
func (in *incoming) spill(s *Server) {
	if in.reservedHeader > 0 {
		in.spillHeader(s)
	}
	if in.reserved > 0 {
		if in.blob == nil {
			received := in.content.Body
			in.content.Body = nil
			in.content.Blob, in.blob = s.Store.NewBlob(uint64(len(received)) + in.missing)
			in.blob.Add(received)
		}
		in.blob.Park()
	}
	s.inputMemory.give(in.reserved + in.reservedHeader)
	in.reserved, in.reservedHeader = 0, 0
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
		ch.keepHeader()
	}
	c.borrower = nil
}

// keepHeader copies what the incoming message has in the read buffer.
func (ch *channel) keepHeader() {
	c, in := ch.conn, &ch.incoming
	if size := in.headerSize(); size > freeHeader {
		if c.reserve(&c.server.inputMemory, size) {
			in.reservedHeader = size
		} else {
			in.spillHeader(c.server)
			ch.countDisk()
		}
	}
	m := &in.content
	m.Exchange = bytes.Clone(m.Exchange)
	m.RoutingKey = bytes.Clone(m.RoutingKey)
	m.Properties = bytes.Clone(m.Properties)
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
	if err := message.Make(&in.content, message.Published(&p, size)); err != nil {
		return err
	}
	if c.ignoresCC && len(in.content.Exchange) == 0 {
		in.content.ExtraKeys = nil
	}
	in.awaits, in.missing = amqp.FrameBody, size
	if size == 0 {
		return ch.endPublish()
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
			return ch.endPublish()
		}
		in.makeRoom(ch.conn)
	}
	if in.blob == nil {
		in.content.Body = append(in.content.Body, part...)
	} else {
		if c := ch.conn; c.server.alarm.Load() != nil {
			if err := c.holdBack(); err != nil || ch.closing {
				return err
			}
		}
		in.blob.Add(part)
		if in.reserved == 0 {
			in.blob.Park()
		}
	}
	in.missing -= uint64(len(part))
	if in.missing == 0 {
		return ch.endPublish()
	}
	ch.countDisk()
	return nil
}

// makeRoom is for a body of several frames. However many are half received,
// they keep to the input allowance, because the rest go to the store.
func (in *incoming) makeRoom(c *conn) {
	s := c.server
	if size := int(in.missing); size <= MaxInlineBody && c.reserve(&s.inputMemory, size) {
		in.content.Body, in.reserved = make([]byte, 0, size), size
		return
	}
	in.content.Blob, in.blob = s.Store.NewBlob(in.missing)
	if c.reserve(&s.inputMemory, persist.PieceSize) {
		in.reserved = persist.PieceSize
	}
}

func (ch *channel) endPublish() error {
	c, in := ch.conn, &ch.incoming
	w := c.startWork()
	if w.publisher != ch && w.publisher != nil {
		return ch.endPublishAfterOthers()
	}
	if in.header.ID != 0 {
		if err := in.restoreHeader(c.server); err != nil {
			return err
		}
	}
	w.publisher = ch
	w.publishes = append(w.publishes, vhost.Publish{})
	w.publishes[len(w.publishes)-1].Content = in.content // in place, which saves a copy
	if in.mandatory {
		w.mandatory = append(w.mandatory, len(w.publishes)-1)
	}
	if in.blob != nil {
		w.blobs = append(w.blobs, in.content.Blob)
	}
	in.reset(c.server)
	if ch.onDisk != 0 {
		ch.countDisk()
	}
	return nil
}

// endPublishAfterOthers first flushes another channel's publishes. That may
// wait, and meanwhile spill or abandon what ch has incoming.
func (ch *channel) endPublishAfterOthers() error {
	c := ch.conn
	complete := ch.incoming
	ch.incoming = incoming{}
	c.flushPublishes()
	ch.incoming = complete
	if ch.closing || c.interrupted != nil {
		ch.incoming.abandon(c.server)
		return nil
	}
	return ch.endPublish()
}
