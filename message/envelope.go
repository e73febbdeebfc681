// Package message is what the broker reads from a message's properties, and
// writes into them: further routing keys, expiration, delay and history.
package message

import (
	"encoding/binary"
	"strconv"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

const (
	// PersistentMode is the delivery mode of a persistent message.
	PersistentMode = 2
	// StreamOffset is a consumer's argument, and a delivery's header.
	StreamOffset = "x-stream-offset"
)

// Prepare fills in the parts of c that its properties decide, and checks them.
// It takes the BCC header out of both.
func Prepare(c *record.Content, p *amqp.Properties) (err error) {
	c.Persistent, c.Priority = p.DeliveryMode == PersistentMode, p.Priority
	if c.TTL, err = TTL(p); err != nil || len(p.Headers) == 0 {
		return err
	}
	hasBCC := false
	for name, value := range p.Headers.All() {
		if string(name) != "CC" && string(name) != "BCC" {
			continue
		}
		if value.Tag != 'A' {
			return amqp.Errorf(amqp.PreconditionFailed,
				"invalid message: the header %s must be an array of routing keys, not %s", name, amqp.Show(value.Decode()))
		}
		hidden := string(name) == "BCC"
		hasBCC = hasBCC || hidden
		for element := range value.Elements() {
			if key, ok := element.Text(); ok {
				c.ExtraKeys = appendExtraKey(c.ExtraKeys, key, hidden)
			}
		}
	}
	if hasBCC {
		p.Headers = p.Headers.AppendWithout(nil, "BCC")
		c.Properties = p.Append(nil)
	}
	return nil
}

// OpenDelivery fills c with the message as its consumer is to see it. Changed
// properties are built in scratch, which is returned for the next call.
func OpenDelivery(d *queue.Delivery, c *record.Content, scratch []byte) []byte {
	switch d.Message.Open(c); {
	case d.Seq != 0:
		return setHeader(c, StreamOffset, int64(d.Seq-1), scratch)
	case d.Count > 0:
		return setHeader(c, "x-delivery-count", int64(d.Count), scratch)
	}
	return scratch
}

func setHeader(c *record.Content, name string, value int64, scratch []byte) []byte {
	p := Properties(c)
	scratch = append(append(append(p.Headers.AppendWithout(scratch[:0], name), byte(len(name))), name...), 'l')
	scratch = binary.BigEndian.AppendUint64(scratch, uint64(value))
	p.Headers, p.Present = scratch, p.Present|amqp.HasHeaders
	scratch = p.Append(scratch)
	c.Properties = scratch[len(p.Headers):]
	return scratch
}

// Text takes bytes too: a client that is handed a string header as bytes sends it on as such.
func Text(value amqp.RawValue) ([]byte, bool) {
	return value.Data, value.Tag == 'S' || value.Tag == 'x'
}

// Properties parses the properties of a message that has been accepted. The
// store sets aside one whose properties do not parse, but a node of the first
// release can still hand one over. That counts as having none.
func Properties(c *record.Content) (p amqp.Properties) {
	_ = p.Parse(c.Properties)
	return p
}

// TTL returns the milliseconds of a message's expiration, or record.Never.
func TTL(p *amqp.Properties) (int64, error) {
	if p.Present&amqp.HasExpiration == 0 {
		return record.Never, nil
	}
	millis, err := strconv.ParseInt(string(p.Expiration), 10, 64)
	if err != nil || millis < 0 || millis > amqp.MaxMillis {
		return 0, amqp.Errorf(amqp.PreconditionFailed,
			"invalid expiration '%s': it must be a whole number of milliseconds from 0 to %d", string(p.Expiration), amqp.MaxMillis)
	}
	return millis, nil
}

// PrepareImport is Prepare for a message that another broker has held. It
// lasts whatever its delivery mode, as that broker is about to forget it, and
// its history as a dead letter counts.
func PrepareImport(c *record.Content, p *amqp.Properties) error {
	err := Prepare(c, p)
	c.Persistent = true
	_, c.DeadLetter = p.Headers.Get("x-death")
	return err
}

// Headers is for a message that has been accepted.
func Headers(m record.Message) amqp.RawTable {
	var c record.Content
	m.Open(&c)
	return Properties(&c).Headers
}
