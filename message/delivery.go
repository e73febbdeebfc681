package message

import (
	"bytes"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

const (
	// StreamOffset is a consumer's argument, and a delivery's header.
	StreamOffset        = "x-stream-offset"
	deliveryCountHeader = "x-delivery-count"

	// HeaderFrameOverhead is what a content header frame holds besides the properties.
	HeaderFrameOverhead = 20
)

// OpenDelivery fills c with the message as its consumer is to see it. Changed
// properties are built in scratch, which is returned for the next call.
func OpenDelivery(d *queue.Delivery, c *record.Content, scratch []byte) []byte {
	d.Message.Open(c)
	switch {
	case d.Seq != 0:
		return setHeader(c, StreamOffset, int64(d.Seq-1), scratch)
	case d.Count > 0:
		return setHeader(c, deliveryCountHeader, int64(d.Count), scratch)
	}
	return scratch
}

// FitFrame is for a delivery whose properties, which cannot span frames, take
// more than room. It leaves out what the broker has added, the largest header
// first, and of a history the oldest deaths. The stored message keeps them all.
// If the publisher's own properties are too large, it changes nothing and returns false.
func FitFrame(c *record.Content, room int) bool {
	p := Properties(c)
	excess := len(c.Properties) - room
	for excess > 0 {
		name, found := largestAdded(c, p.Headers)
		if !found {
			return false
		}
		shorter := shorten(p.Headers, name)
		excess -= len(p.Headers) - len(shorter)
		p.Headers = shorter
	}
	c.Properties = p.Append(nil)
	return true
}

// shorten returns the headers without the named one. Of a history it keeps the later half.
func shorten(headers amqp.RawTable, name string) amqp.RawTable {
	shorter := headers.AppendWithout(nil, name)
	if name != historyHeader {
		return shorter
	}
	value, _ := headers.Get(name)
	history, _ := value.Decode().([]any)
	if len(history) <= 1 {
		return shorter
	}
	return amqp.AppendField(shorter, name, history[:len(history)/2])
}

func largestAdded(c *record.Content, headers amqp.RawTable) (name string, found bool) {
	largest := -1
	for field, value := range headers.All() {
		if isAdded(c, field) && len(value.Data) > largest {
			name = string(field)
			largest = len(value.Data)
		}
	}
	return name, largest >= 0
}

// isAdded reports whether one of c's headers is the broker's work.
func isAdded(c *record.Content, header []byte) bool {
	// Only the broker publishes to these exchanges: traces and events.
	if bytes.HasPrefix(c.Exchange, []byte("amq.rabbitmq.")) || string(header) == deliveryCountHeader {
		return true
	}
	ofDeath := string(header) == historyHeader ||
		bytes.HasPrefix(header, []byte(firstDeathPrefix)) ||
		bytes.HasPrefix(header, []byte(lastDeathPrefix))
	return ofDeath && c.DeadLetter
}
