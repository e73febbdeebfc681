// Package verbatim is the form in which messages are imported into a queue,
// byte for byte as another broker delivered them. Each is, in network order:
//
//	len(exchange), len(routing key)   1 byte each
//	len(properties)                   4 bytes, whose top bit is hasArrival
//	len(body)                         8 bytes
//	arrival                           8 bytes, if hasArrival
//	exchange, routing key, properties, body
package verbatim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const (
	lengthsSize = 14
	hasArrival  = 1 << 31
	// MaxProperties is the most that any frame holds.
	MaxProperties = 1 << 20
)

// Head is all of a message but its body, which follows it.
type Head struct {
	Exchange, RoutingKey []byte
	// Properties are a content header's flags word and list.
	Properties []byte
	BodySize   uint64
	// Arrived is the Unix millisecond from which its TTL counts, or 0 for that of the import.
	Arrived int64
}

// Append appends h to dst.
func (h *Head) Append(dst []byte) []byte {
	dst = append(dst, byte(len(h.Exchange)), byte(len(h.RoutingKey)))
	size := uint32(len(h.Properties))
	if h.Arrived != 0 {
		size |= hasArrival
	}
	dst = binary.BigEndian.AppendUint32(dst, size)
	dst = binary.BigEndian.AppendUint64(dst, h.BodySize)
	if h.Arrived != 0 {
		dst = binary.BigEndian.AppendUint64(dst, uint64(h.Arrived))
	}
	dst = append(dst, h.Exchange...)
	dst = append(dst, h.RoutingKey...)
	return append(dst, h.Properties...)
}

// ReadHead returns io.EOF only if r ends between messages.
func ReadHead(r io.Reader) (Head, error) {
	var lengths [lengthsSize]byte
	if _, err := io.ReadFull(r, lengths[:]); err != nil {
		return Head{}, err
	}
	keyAt := int(lengths[0])
	propertiesAt := keyAt + int(lengths[1])
	size := binary.BigEndian.Uint32(lengths[2:])
	var arrival [8]byte
	if size&hasArrival != 0 {
		size &^= hasArrival
		if err := ReadFull(r, arrival[:]); err != nil {
			return Head{}, err
		}
	}
	arrived := int64(binary.BigEndian.Uint64(arrival[:]))
	if arrived < 0 {
		return Head{}, errors.New("the time of arrival is before 1970")
	}
	if size > MaxProperties {
		return Head{}, fmt.Errorf("the properties claim %d bytes, and may have %d", size, MaxProperties)
	}
	all := make([]byte, propertiesAt+int(size))
	if err := ReadFull(r, all); err != nil {
		return Head{}, err
	}
	return Head{
		Exchange:   all[:keyAt],
		RoutingKey: all[keyAt:propertiesAt],
		Properties: all[propertiesAt:],
		BodySize:   binary.BigEndian.Uint64(lengths[6:]),
		Arrived:    arrived,
	}, nil
}

// ReadFull reads a part of a message, where the end of r is always unexpected.
func ReadFull(r io.Reader, into []byte) error {
	_, err := io.ReadFull(r, into)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Receipt answers an import, also one of no messages.
type Receipt struct {
	// Taken counts the messages, from the first, that are safe in the queue.
	Taken int `json:"taken"`
	// Refusal says why the next one was not taken, and Full that it was for a length limit.
	Refusal string `json:"refusal,omitempty"`
	Full    bool   `json:"full,omitempty"`

	// QueueID differs once the queue has been deleted and declared again.
	QueueID   uint64 `json:"queue_id"`
	Messages  int64  `json:"messages"`
	Consumers int    `json:"consumers"`
	// What the length limits have left, and the queue's TTL in milliseconds. -1 is no limit.
	RoomMessages int64 `json:"room_messages"`
	RoomBytes    int64 `json:"room_bytes"`
	MessageTTL   int64 `json:"message_ttl"`
	// MaxMessageSize is the node's.
	MaxMessageSize uint64 `json:"max_message_size"`
	// TakesArrival is false from the first release, which refuses a message that has one.
	TakesArrival bool `json:"takes_arrival"`
}
