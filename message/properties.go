package message

import (
	"encoding/binary"
	"strconv"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
)

// PersistentMode is the delivery mode of a persistent message.
const PersistentMode = 2

// Properties parses the properties of a message that has been accepted. The
// store sets aside one whose properties do not parse, but a node of the first
// release can still hand one over. That counts as having none.
func Properties(c *record.Content) (p amqp.Properties) {
	_ = p.Parse(c.Properties)
	return p
}

// Headers returns the headers of a message that has been accepted.
func Headers(m record.Message) amqp.RawTable {
	var c record.Content
	m.Open(&c)
	return Properties(&c).Headers
}

// Text returns a header's string. It takes bytes too, as a client that is
// handed a string header as bytes sends it on as such.
func Text(value amqp.RawValue) ([]byte, bool) {
	return value.Data, value.Tag == 'S' || value.Tag == 'x'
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

// setHeader builds the new headers in scratch, and the new properties behind
// them. It encodes the field itself, as amqp.AppendField would allocate for each delivery.
func setHeader(c *record.Content, name string, value int64, scratch []byte) []byte {
	p := Properties(c)
	scratch = p.Headers.AppendWithout(scratch[:0], name)
	scratch = append(scratch, byte(len(name)))
	scratch = append(scratch, name...)
	scratch = append(scratch, 'l')
	scratch = binary.BigEndian.AppendUint64(scratch, uint64(value))
	p.Headers = scratch
	p.Present |= amqp.HasHeaders

	scratch = p.Append(scratch)
	c.Properties = scratch[len(p.Headers):]
	return scratch
}
