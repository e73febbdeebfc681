package message

import (
	"encoding/binary"
	"iter"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
)

// takeExtraKeys gives c the routing keys of the CC and BCC headers, and takes BCC out of both c and p.
func takeExtraKeys(c *record.Content, p *amqp.Properties) error {
	hasBCC := false
	for name, value := range p.Headers.All() {
		hidden := string(name) == "BCC"
		if !hidden && string(name) != "CC" {
			continue
		}
		if value.Tag != 'A' {
			return amqp.Errorf(amqp.PreconditionFailed,
				"invalid message: the header %s must be an array of routing keys, not %s", name, amqp.Show(value.Decode()))
		}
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

// ShownKeys returns c's routing key and those from CC.
func ShownKeys(c *record.Content) []any {
	keys := []any{string(c.RoutingKey)}
	for key, hidden := range extraKeys(c.ExtraKeys) {
		if !hidden {
			keys = append(keys, string(key))
		}
	}
	return keys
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
			length := head >> 1
			if n <= 0 || length > uint64(len(b)-n) {
				return
			}
			b = b[n:]
			hidden := head&1 != 0
			if !yield(b[:length], hidden) {
				return
			}
			b = b[length:]
		}
	}
}

// AppendKeys appends c's routing key, and then those from CC and BCC.
func AppendKeys(keys [][]byte, c *record.Content) [][]byte {
	keys = append(keys, c.RoutingKey)
	for key := range extraKeys(c.ExtraKeys) {
		keys = append(keys, key)
	}
	return keys
}
