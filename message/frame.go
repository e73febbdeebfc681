package message

import (
	"bytes"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
)

// HeaderFrameOverhead is what a content header frame holds besides the properties.
const HeaderFrameOverhead = 20

// FitFrame is for a delivery whose properties, which cannot span frames, take
// more than room. It leaves out what the broker has added, the largest header
// first, and of a history the oldest deaths. The stored message keeps them all.
// If the publisher's own properties are too large, it changes nothing and returns false.
func FitFrame(c *record.Content, room int) bool {
	p := Properties(c)
	for excess := len(c.Properties) - room; excess > 0; {
		name, found := largestAdded(c, p.Headers)
		if !found {
			return false
		}
		shorter := p.Headers.AppendWithout(nil, name)
		if value, _ := p.Headers.Get(name); name == "x-death" {
			if history, _ := value.Decode().([]any); len(history) > 1 {
				shorter = amqp.AppendField(shorter, name, history[:len(history)/2])
			}
		}
		excess -= len(p.Headers) - len(shorter)
		p.Headers = shorter
	}
	c.Properties = p.Append(nil)
	return true
}

func largestAdded(c *record.Content, headers amqp.RawTable) (name string, found bool) {
	// Only the broker publishes to these exchanges: traces and events.
	allAdded := bytes.HasPrefix(c.Exchange, []byte("amq.rabbitmq."))
	largest := -1
	for field, value := range headers.All() {
		ofDeath := string(field) == "x-death" || bytes.HasPrefix(field, []byte("x-first-death-")) || bytes.HasPrefix(field, []byte("x-last-death-"))
		added := allAdded || ofDeath && c.DeadLetter || string(field) == "x-delivery-count"
		if added && len(value.Data) > largest {
			name = string(field)
			largest = len(value.Data)
		}
	}
	return name, largest >= 0
}
