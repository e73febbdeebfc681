package session

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
)

// A publish takes three steps: BeginPublish, AddProperties, and AddBody until the
// body is whole. Their arguments are not copied, so they may point into the read
// buffer. Wherever they point, the bytes must stay as they are until EndRead.

// Part is the part of a publish that a channel waits for.
type Part uint8

// NoPart is between publishes.
const (
	NoPart Part = iota
	Properties
	Body
)

// Awaits returns what must come next on the channel, and for Body how many bytes.
func (ch *Channel) Awaits() (part Part, missing uint64) {
	return ch.incoming.awaits, ch.incoming.missing
}

// BeginPublish waits while the session is held back. The channel may be closing afterwards.
func (ch *Channel) BeginPublish(exchange, routingKey []byte, mandatory bool) error {
	s := ch.session
	if s.mustHoldBack() {
		if err := s.holdBack(); err != nil || ch.closing {
			return err
		}
	}
	s.borrow(ch)
	in := &ch.incoming
	in.awaits = Properties
	in.mandatory = mandatory
	in.content.Exchange = exchange
	in.content.RoutingKey = routingKey
	return nil
}

// AddNative keeps the form in which another protocol than 0-9-1 sent the message. It comes
// between BeginPublish and AddConvertedProperties.
func (ch *Channel) AddNative(protocol record.Protocol, native []byte) error {
	if ch.session.vhost.Env().Node.AtFirstLevel() {
		return amqp.Errorf(amqp.NotImplemented, "a node of the first release cannot store this message: upgrade all of the cluster's nodes")
	}
	ch.session.borrow(ch)
	ch.incoming.content.Protocol = protocol
	ch.incoming.content.Native = native
	return nil
}

// AddConvertedProperties is AddProperties for those that did not come in a 0-9-1 frame, and so may not fit one.
func (ch *Channel) AddConvertedProperties(raw []byte, bodySize uint64) error {
	if err := ch.session.hub.Limits.checkPropertiesSize(raw); err != nil {
		return err
	}
	return ch.AddProperties(raw, bodySize)
}

// AddProperties takes them as 0-9-1 encodes them. With no body, it completes the publish.
func (ch *Channel) AddProperties(raw []byte, bodySize uint64) error {
	s := ch.session
	var p amqp.Properties
	if err := s.hub.Limits.Nesting.ParseProperties(&p, raw); err != nil {
		return err
	}
	if err := s.hub.Limits.checkBodySize(bodySize); err != nil {
		return err
	}
	if p.Present&amqp.HasUserID != 0 {
		if err := s.checkUserID(p.UserID); err != nil {
			return err
		}
	}
	if string(p.ReplyTo) == vhost.ReplyQueue {
		address, err := ch.replyAddress()
		if err != nil {
			return err
		}
		p.ReplyTo = []byte(address)
		raw = p.Append(nil)
	}

	s.borrow(ch)
	in := &ch.incoming
	in.content.Properties = raw
	if err := message.Make(&in.content, message.Published(&p, bodySize)); err != nil {
		return err
	}
	if s.client.IgnoresCC && len(in.content.Exchange) == 0 {
		in.content.ExtraKeys = nil
	}
	if s.client.Lasting {
		in.content.Persistent = true
	}
	in.awaits = Body
	in.missing = bodySize
	if bodySize == 0 {
		return ch.endPublish()
	}
	return nil
}

func (s *Session) checkUserID(claimed []byte) error {
	if string(claimed) == s.principal.Name || s.rights().account.Is(auth.Impersonator) {
		return nil
	}
	return amqp.Errorf(amqp.PreconditionFailed,
		"user_id property set to '%s' but authenticated user was '%s'", string(claimed), s.principal.Name)
}

func (ch *Channel) replyAddress() (string, error) {
	switch {
	case ch.replyConsumer != nil:
		return ch.replyConsumer.replyAddress, nil
	case ch.session.isVisit:
		return "", amqp.Errorf(amqp.PreconditionFailed, "fast reply consumer does not exist: a direct reply needs an AMQP channel")
	}
	return "", amqp.Errorf(amqp.PreconditionFailed,
		"fast reply consumer does not exist: consume from %s on this channel first", vhost.ReplyQueue)
}

// AddBody takes the next part of the body, and with the last completes the publish.
func (ch *Channel) AddBody(part []byte) error {
	in := &ch.incoming
	size := uint64(len(part))
	if size > in.missing {
		return amqp.Errorf(amqp.FrameError, "a body is %d bytes longer than its header says", size-in.missing)
	}
	if isFirst := in.blob == nil && in.reserved == 0; isFirst {
		if size == in.missing && size <= maxInlineBody {
			in.content.Body = part
			return ch.endPublish()
		}
		in.makeRoom(ch.session)
	}
	if in.blob == nil {
		in.content.Body = append(in.content.Body, part...)
	} else if err := ch.addToBlob(part); err != nil || ch.closing {
		return err
	}
	in.missing -= size
	if in.missing == 0 {
		return ch.endPublish()
	}
	ch.countDisk()
	return nil
}

// addToBlob waits while an alarm stands, as it writes to the disk. The channel may be closing afterwards.
func (ch *Channel) addToBlob(part []byte) error {
	s := ch.session
	if s.hub.alarm.Load() != nil {
		if err := s.holdBack(); err != nil || ch.closing {
			return err
		}
	}
	in := &ch.incoming
	in.blob.Add(part)
	if in.reserved == 0 {
		in.blob.Park()
	}
	return nil
}

// endPublish moves the incoming message to the work of this read.
func (ch *Channel) endPublish() error {
	s := ch.session
	w := s.startWork()
	if w.publisher != ch && w.publisher != nil {
		return ch.endPublishAfterOthers()
	}
	in := &ch.incoming
	if in.header.ID != 0 {
		if err := in.restoreHeader(s.hub); err != nil {
			return err
		}
	}
	w.publisher = ch
	w.publishes = append(w.publishes, publish.Message{})
	w.publishes[len(w.publishes)-1].Content = in.content // in place, which saves a copy
	if in.mandatory {
		w.mandatory = append(w.mandatory, len(w.publishes)-1)
	}
	if in.blob != nil {
		w.blobs = append(w.blobs, in.content.Blob)
	}
	in.reset(s.hub)
	if ch.onDisk != 0 {
		ch.countDisk()
	}
	return nil
}

// endPublishAfterOthers first flushes another channel's publishes. That may wait,
// and what runs meanwhile would spill or abandon ch's, so it is set aside.
func (ch *Channel) endPublishAfterOthers() error {
	s := ch.session
	complete := ch.incoming
	ch.incoming = incoming{}
	s.flushPublishes()
	ch.incoming = complete
	if ch.closing || s.interrupted != nil {
		ch.incoming.abandon(s.hub)
		return nil
	}
	return ch.endPublish()
}
