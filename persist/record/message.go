// Package record defines what a queue keeps: the stored message, the runs that
// hold messages, and the interfaces through which they are written and read.
// It does no I/O, so a queue can run on any journal that implements them.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// Message is a published message in its stored form. It is immutable, so
// queues share one copy:
//
//	flags, priority, len(exchange), len(routing key)   1 byte each
//	len(properties)                                    4 bytes
//	TTL                                                8 bytes, if hasTTL
//	blob id, blob size                                 8 bytes each, if hasBlob
//	len(extra keys), extra keys                        4 bytes and more, if hasExtraKeys
//	protocol, len(native form), native form            1 byte, 4 bytes and more, if hasNative
//	exchange, routing key, properties, body
type Message []byte

const (
	isPersistent = 1 << iota
	hasTTL
	hasBlob
	hasExtraKeys
	isDeadLetter
	isRepeat
	hasNative  // from format 2 on
	knownFlags = 1<<iota - 1

	messageHeaderSize = 8
	ttlSize           = 8
	blobNameSize      = 8 + 8
	extraKeysHeadSize = 4
	nativeHeadSize    = 1 + 4
)

// Never is the time, or the TTL, of what does not expire.
const Never int64 = math.MaxInt64

var le = binary.LittleEndian

// Blob names a body that is stored apart from its message. The zero Blob is none.
type Blob struct {
	ID   uint64
	Size uint64
}

// Protocol says what a message's native form is written in. The values are stored.
type Protocol uint8

// AMQP091 has no native form: every message is stored in its terms.
const AMQP091 Protocol = 0

// Content is a Message taken apart. Its slices are views, not copies. Outside
// this package, message.Make is what makes one fit to be stored.
type Content struct {
	Exchange, RoutingKey []byte
	Properties           []byte // as on the wire
	Body                 []byte // empty if Blob is set
	Blob                 Blob
	ExtraKeys            []byte // further routing keys, in the form that package message gives them
	// Native is what a message of another Protocol came with, less its body. Only that protocol reads it.
	Native     []byte
	TTL        int64 // milliseconds, or Never
	Protocol   Protocol
	Priority   uint8
	Persistent bool
	DeadLetter bool // the x-death header is the broker's own, not a client's
	Repeat     bool // see Message.Repeat
}

// maxName is the longest exchange or routing key, here as in a frame.
const maxName = math.MaxUint8

// CheckLengths returns an error if a Message cannot hold c with a body of that size.
func (c *Content) CheckLengths(bodySize uint64) error {
	const maxSize = math.MaxUint32
	rest := uint64(len(c.Properties) + len(c.ExtraKeys) + len(c.Native))
	switch {
	case len(c.Exchange) > maxName:
		return fmt.Errorf("the exchange's name is longer than %d bytes", maxName)
	case len(c.RoutingKey) > maxName:
		return fmt.Errorf("the routing key is longer than %d bytes", maxName)
	case bodySize > maxSize || rest+bodySize > maxSize:
		return errors.New("the message is larger than 4 GiB")
	}
	return nil
}

// cutName keeps a name that has escaped CheckLengths from making the rest of its message unreadable.
func cutName(name []byte) []byte { return name[:min(len(name), maxName)] }

// Size returns the length of the Message that Append writes.
func (c *Content) Size() int {
	n := messageHeaderSize + len(cutName(c.Exchange)) + len(cutName(c.RoutingKey)) + len(c.Properties) + len(c.Body)
	if c.TTL != Never {
		n += ttlSize
	}
	if c.Blob.ID != 0 {
		n += blobNameSize
	}
	if len(c.ExtraKeys) > 0 {
		n += extraKeysHeadSize + len(c.ExtraKeys)
	}
	if c.Protocol != AMQP091 {
		n += nativeHeadSize + len(c.Native)
	}
	return n
}

// BodySize returns the length of the body, wherever it is.
func (c *Content) BodySize() uint64 { return uint64(len(c.Body)) + c.Blob.Size }

// Append appends c to dst as a Message.
func (c *Content) Append(dst []byte) []byte {
	start := len(dst)
	exchange, key := cutName(c.Exchange), cutName(c.RoutingKey)
	dst = append(dst, 0, c.Priority, byte(len(exchange)), byte(len(key)))
	dst = le.AppendUint32(dst, uint32(len(c.Properties)))
	var flags byte
	if c.Persistent {
		flags |= isPersistent
	}
	if c.DeadLetter {
		flags |= isDeadLetter
	}
	if c.Repeat {
		flags |= isRepeat
	}
	if c.TTL != Never {
		flags |= hasTTL
		dst = le.AppendUint64(dst, uint64(c.TTL))
	}
	if c.Blob.ID != 0 {
		flags |= hasBlob
		dst = le.AppendUint64(dst, c.Blob.ID)
		dst = le.AppendUint64(dst, c.Blob.Size)
	}
	if len(c.ExtraKeys) > 0 {
		flags |= hasExtraKeys
		dst = le.AppendUint32(dst, uint32(len(c.ExtraKeys)))
		dst = append(dst, c.ExtraKeys...)
	}
	if c.Protocol != AMQP091 {
		flags |= hasNative
		dst = append(dst, byte(c.Protocol))
		dst = le.AppendUint32(dst, uint32(len(c.Native)))
		dst = append(dst, c.Native...)
	}
	dst[start] = flags
	dst = append(dst, exchange...)
	dst = append(dst, key...)
	dst = append(dst, c.Properties...)
	return append(dst, c.Body...)
}

// Open fills c with views into m.
func (m Message) Open(c *Content) {
	c.Persistent = m.Persistent()
	c.DeadLetter = m.DeadLetter()
	c.Repeat = m.Repeat()
	c.Priority = m.Priority()
	c.TTL = m.TTL()
	c.Blob = m.Blob()
	c.ExtraKeys = nil
	c.Protocol = AMQP091
	c.Native = nil

	rest := []byte(m[m.fixedSize():])
	if m[0]&hasExtraKeys != 0 {
		c.ExtraKeys, rest = cut(rest[extraKeysHeadSize:], int(le.Uint32(rest)))
	}
	if m.HasNative() {
		c.Protocol = Protocol(rest[0])
		c.Native, rest = cut(rest[nativeHeadSize:], int(le.Uint32(rest[1:])))
	}
	c.Exchange, rest = cut(rest, m.exchangeSize())
	c.RoutingKey, rest = cut(rest, m.routingKeySize())
	c.Properties, c.Body = cut(rest, m.propertiesSize())
}

func cut(b []byte, size int) (part, rest []byte) { return b[:size], b[size:] }

func (m Message) exchangeSize() int   { return int(m[2]) }
func (m Message) routingKeySize() int { return int(m[3]) }
func (m Message) propertiesSize() int { return int(le.Uint32(m[4:])) }

// Persistent reports whether the publisher asked for m to survive a restart.
func (m Message) Persistent() bool { return m[0]&isPersistent != 0 }

// Repeat reports whether m may have been passed on to a queue, and delivered
// from there, by a move that a crash has undone.
func (m Message) Repeat() bool { return m[0]&isRepeat != 0 }

// DeadLetter reports whether m's x-death header is the broker's own.
func (m Message) DeadLetter() bool { return m[0]&isDeadLetter != 0 }

// HasNative reports whether m has a native form, which the first release would take for damage.
func (m Message) HasNative() bool { return m[0]&hasNative != 0 }

// AsRepeat returns a copy of m whose Repeat is true.
func (m Message) AsRepeat() Message { return append(Message{m[0] | isRepeat}, m[1:]...) }

// Priority returns the priority property, or 0.
func (m Message) Priority() uint8 { return m[1] }

// TTL returns the message's own lifetime in milliseconds, or Never.
func (m Message) TTL() int64 {
	if m[0]&hasTTL == 0 {
		return Never
	}
	return int64(le.Uint64(m[messageHeaderSize:]))
}

// WithTTL returns a copy of m that has another lifetime.
func (m Message) WithTTL(ttl int64) Message {
	var c Content
	m.Open(&c)
	c.TTL = ttl
	return c.Append(make([]byte, 0, c.Size()))
}

// Blob returns the body's name if it is stored apart.
func (m Message) Blob() Blob {
	if m[0]&hasBlob == 0 {
		return Blob{}
	}
	at := m[m.fixedSize()-blobNameSize:]
	return Blob{ID: le.Uint64(at), Size: le.Uint64(at[8:])}
}

// BodySize returns the length of the body, wherever it is.
func (m Message) BodySize() int {
	if m[0]&hasBlob != 0 {
		return int(m.Blob().Size)
	}
	return len(m) - m.bodyOffset()
}

// fixedSize is that of the parts before the extra keys.
func (m Message) fixedSize() int {
	n := messageHeaderSize
	if m[0]&hasTTL != 0 {
		n += ttlSize
	}
	if m[0]&hasBlob != 0 {
		n += blobNameSize
	}
	return n
}

func (m Message) bodyOffset() int {
	n := m.fixedSize()
	if m[0]&hasExtraKeys != 0 {
		n += extraKeysHeadSize + int(le.Uint32(m[n:]))
	}
	if m.HasNative() {
		n += nativeHeadSize + int(le.Uint32(m[n+1:]))
	}
	return n + m.exchangeSize() + m.routingKeySize() + m.propertiesSize()
}

var errDamagedMessage = errors.New("a stored message does not match its lengths")

// check makes sure that no other method can panic on bytes read from disk.
func (m Message) check() error {
	if len(m) < messageHeaderSize || m[0]&^knownFlags != 0 {
		return errDamagedMessage
	}
	// bodyOffset reads the lengths of the extra keys and of the native form, so those must be there.
	n := m.fixedSize()
	if m[0]&hasExtraKeys != 0 {
		if len(m) < n+extraKeysHeadSize {
			return errDamagedMessage
		}
		n += extraKeysHeadSize + int(le.Uint32(m[n:]))
	}
	if m.HasNative() && (len(m) < n+nativeHeadSize || Protocol(m[n]) == AMQP091) {
		return errDamagedMessage
	}
	if len(m) < m.bodyOffset() || m.TTL() < 0 {
		return errDamagedMessage
	}
	return nil
}

// Deadline returns the first millisecond by which ttl has surely passed since a
// time that was rounded down. A TTL of 0 has passed at once.
func Deadline(since, ttl int64) int64 {
	switch {
	case ttl == 0:
		return since
	case ttl >= Never-since-1:
		return Never
	}
	return since + ttl + 1
}
