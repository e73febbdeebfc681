package vhost

import (
	"encoding/binary"
	"iter"
	"strconv"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

const persistentMode = 2

// Prepare fills in the parts of c that its properties decide, and checks them.
// It takes the BCC header out of both.
func Prepare(c *record.Content, p *amqp.Properties) (err error) {
	c.Persistent, c.Priority, c.TTL = p.DeliveryMode == persistentMode, p.Priority, record.Never
	if p.Present&amqp.HasExpiration != 0 {
		if c.TTL, err = parseExpiration(p.Expiration); err != nil {
			return err
		}
	}
	if len(p.Headers) == 0 {
		return nil
	}
	hasBCC := false
	for name, value := range p.Headers.All() {
		if string(name) != "CC" && string(name) != "BCC" {
			continue
		}
		if value.Tag != 'A' {
			return amqp.Errorf(amqp.PreconditionFailed,
				"invalid message: the header %s must be an array of routing keys, not %s", name, show(value.Decode()))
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

// shownKeys returns c's routing key and those from CC.
func shownKeys(c *record.Content) []any {
	keys := []any{string(c.RoutingKey)}
	for key, hidden := range extraKeys(c.ExtraKeys) {
		if !hidden {
			keys = append(keys, string(key))
		}
	}
	return keys
}

// OpenDelivery fills c with the message as its consumer is to see it. Changed
// properties are built in scratch, which is returned for the next call.
func OpenDelivery(d *queue.Delivery, c *record.Content, scratch []byte) []byte {
	switch d.Message.Open(c); {
	case d.Seq != 0:
		return setHeader(c, offsetName, int64(d.Seq-1), scratch)
	case d.Count > 0:
		return setHeader(c, "x-delivery-count", int64(d.Count), scratch)
	}
	return scratch
}

func setHeader(c *record.Content, name string, value int64, scratch []byte) []byte {
	p := checkedProperties(c)
	scratch = append(append(append(p.Headers.AppendWithout(scratch[:0], name), byte(len(name))), name...), 'l')
	scratch = binary.BigEndian.AppendUint64(scratch, uint64(value))
	p.Headers, p.Present = scratch, p.Present|amqp.HasHeaders
	scratch = p.Append(scratch)
	c.Properties = scratch[len(p.Headers):]
	return scratch
}

// textOf takes bytes too: a client that is handed a string header as bytes sends it on as such.
func textOf(value amqp.RawValue) ([]byte, bool) {
	return value.Data, value.Tag == 'S' || value.Tag == 'x'
}

// checkedProperties parses the properties of a message that has been accepted.
func checkedProperties(c *record.Content) (p amqp.Properties) {
	if err := p.Parse(c.Properties); err != nil {
		panic(err)
	}
	return p
}

func parseExpiration(text []byte) (int64, error) {
	millis, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil || millis < 0 || millis > maxMillis {
		return 0, amqp.Errorf(amqp.PreconditionFailed,
			"invalid expiration '%s': it must be a whole number of milliseconds from 0 to %d", string(text), maxMillis)
	}
	return millis, nil
}

// An extra key is stored after a varint of twice its length, plus one if it
// came from BCC and so must never be shown.
func appendExtraKey(dst, key []byte, hidden bool) []byte {
	head := uint64(len(key)) << 1
	if hidden {
		head |= 1
	}
	return append(binary.AppendUvarint(dst, head), key...)
}

// extraKeys yields each key and whether it is hidden.
func extraKeys(b []byte) iter.Seq2[[]byte, bool] {
	return func(yield func([]byte, bool) bool) {
		for {
			head, n := binary.Uvarint(b)
			if n <= 0 || head>>1 > uint64(len(b)-n) || !yield(b[n:][:head>>1], head&1 != 0) {
				return
			}
			b = b[n:][head>>1:]
		}
	}
}
