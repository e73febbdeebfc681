package amqp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"
)

// Causes of a FrameError. They reach the caller through malformed.
var (
	errTruncated = errors.New("truncated")
	errNotUTF8   = errors.New("a short string is not valid UTF-8")
)

func trailingBytes(n int) error {
	return fmt.Errorf("trailing bytes (%d)", n)
}

// malformed is the error for bytes that do not decode as the thing named.
func malformed(what string, cause error) error {
	return Errorf(FrameError, "malformed %s: %v", what, cause)
}

// A codec either reads a method's fields or writes them, so each method states
// its layout once and the two directions cannot disagree. It is passed by value
// because a pointer handed to an interface method would escape to the heap.
type codec struct {
	buf     []byte // what is left to read, or what has been written
	nesting int32  // of what is read
	err     error  // the first failure; writing has none
	writing bool
}

// fail drops the rest of the input, so the fields that follow read nothing.
func (c codec) fail(err error) codec {
	if c.err == nil {
		c.err = err
	}
	c.buf = nil
	return c
}

func (c codec) uint8(v *uint8) codec {
	switch {
	case c.writing:
		c.buf = append(c.buf, *v)
	case len(c.buf) < 1:
		return c.fail(errTruncated)
	default:
		*v = c.buf[0]
		c.buf = c.buf[1:]
	}
	return c
}

func (c codec) uint16(v *uint16) codec {
	switch {
	case c.writing:
		c.buf = binary.BigEndian.AppendUint16(c.buf, *v)
	case len(c.buf) < 2:
		return c.fail(errTruncated)
	default:
		*v = binary.BigEndian.Uint16(c.buf)
		c.buf = c.buf[2:]
	}
	return c
}

func (c codec) uint32(v *uint32) codec {
	switch {
	case c.writing:
		c.buf = binary.BigEndian.AppendUint32(c.buf, *v)
	case len(c.buf) < 4:
		return c.fail(errTruncated)
	default:
		*v = binary.BigEndian.Uint32(c.buf)
		c.buf = c.buf[4:]
	}
	return c
}

func (c codec) uint64(v *uint64) codec {
	switch {
	case c.writing:
		c.buf = binary.BigEndian.AppendUint64(c.buf, *v)
	case len(c.buf) < 8:
		return c.fail(errTruncated)
	default:
		*v = binary.BigEndian.Uint64(c.buf)
		c.buf = c.buf[8:]
	}
	return c
}

func (c codec) code(v *Code) codec { return c.uint16((*uint16)(v)) }

func (c codec) methodID(v *MethodID) codec { return c.uint32((*uint32)(v)) }

// bits is one byte of flags, the first in the lowest bit. The rest are reserved.
func (c codec) bits(flags ...*bool) codec {
	var packed uint8
	if c.writing {
		for i, flag := range flags {
			packed |= boolByte(*flag) << i
		}
		return c.uint8(&packed)
	}
	c = c.uint8(&packed)
	for i, flag := range flags {
		*flag = packed>>i&1 != 0
	}
	return c
}

// shortBytes is a short string that may hold anything. RabbitMQ allows that in
// the four methods that carry a message, and nowhere else.
func (c codec) shortBytes(v *string) codec {
	if c.writing {
		c.buf = appendShort(c.buf, *v)
		return c
	}
	s, rest, ok := cutShort(c.buf)
	if !ok {
		return c.fail(errTruncated)
	}
	*v = string(s)
	c.buf = rest
	return c
}

// text is a short string that must be UTF-8 when it is read.
func (c codec) text(v *string) codec {
	c = c.shortBytes(v)
	if !c.writing && !utf8.ValidString(*v) {
		return c.fail(errNotUTF8)
	}
	return c
}

func (c codec) longBytes(v *string) codec {
	if c.writing {
		c.buf = appendLong(c.buf, *v)
		return c
	}
	s, rest, ok := cutLong(c.buf)
	if !ok {
		return c.fail(errTruncated)
	}
	*v = string(s)
	c.buf = rest
	return c
}

func (c codec) table(v *Table) codec {
	if c.writing {
		c.buf = appendTable(c.buf, *v)
		return c
	}
	fields, rest, ok := cutLong(c.buf)
	if !ok {
		return c.fail(errTruncated)
	}
	if err := Nesting(c.nesting).checkTable(fields, 1); err != nil {
		return c.fail(err)
	}
	*v = decodeTable(fields)
	c.buf = rest
	return c
}

// Reserved fields are written as zero and dropped once read.

func (c codec) reservedUint16() codec { return c.uint16(new(uint16)) }
func (c codec) reservedBits() codec   { return c.uint8(new(uint8)) }
func (c codec) reservedText() codec   { return c.text(new(string)) }
func (c codec) reservedLong() codec   { return c.longBytes(new(string)) }
