package message

import (
	"encoding/binary"
	"iter"

	"github.com/leveret/leveret/persist/record"
)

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
			if n <= 0 || head>>1 > uint64(len(b)-n) || !yield(b[n:][:head>>1], head&1 != 0) {
				return
			}
			b = b[n:][head>>1:]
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
