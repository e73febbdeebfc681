package amqp

import (
	"encoding/binary"
	"iter"
	"math"
)

// RawValue is a view of one encoded field value.
type RawValue struct {
	Tag  byte   // one of those listed at [Field]
	Data []byte // with no length prefix
}

// Results of valueSize that are not a size.
const (
	sizePrefixed = -1
	sizeUnknown  = -2
)

// valueSize returns how many bytes follow a tag. The tags are the ones that
// RabbitMQ and its clients use, which differ from the specification's.
func valueSize(tag byte) int {
	switch tag {
	case 'S', 'x', 'F', 'A':
		return sizePrefixed
	case 'V':
		return 0
	case 't', 'b', 'B':
		return 1
	case 's', 'u':
		return 2
	case 'I', 'i', 'f':
		return 4
	case 'D':
		return 5
	case 'l', 'L', 'd', 'T':
		return 8
	}
	return sizeUnknown
}

// cutValue splits off a tag and its value, without looking inside the value.
func cutValue(b []byte) (v RawValue, rest []byte, ok bool) {
	if len(b) == 0 {
		return RawValue{}, nil, false
	}
	tag := b[0]
	b = b[1:]
	size := valueSize(tag)
	if size == sizePrefixed {
		data, rest, ok := cutLong(b)
		return RawValue{tag, data}, rest, ok
	}
	if size == sizeUnknown || size > len(b) {
		return RawValue{}, nil, false
	}
	return RawValue{tag, b[:size:size]}, b[size:], true
}

// Integer returns the value if it is an integer of any width.
func (v RawValue) Integer() (int64, bool) {
	if len(v.Data) != valueSize(v.Tag) {
		return 0, false
	}
	be := binary.BigEndian
	switch v.Tag {
	case 'b':
		return int64(int8(v.Data[0])), true
	case 'B':
		return int64(v.Data[0]), true
	case 's':
		return int64(int16(be.Uint16(v.Data))), true
	case 'u':
		return int64(be.Uint16(v.Data)), true
	case 'I':
		return int64(int32(be.Uint32(v.Data))), true
	case 'i':
		return int64(be.Uint32(v.Data)), true
	case 'l', 'L':
		return int64(be.Uint64(v.Data)), true
	}
	return 0, false
}

// Text returns the value if it is a long string, which need not be UTF-8.
func (v RawValue) Text() ([]byte, bool) {
	if v.Tag != 'S' {
		return nil, false
	}
	return v.Data, true
}

// Elements yields the elements of an array, and nothing for any other value.
func (v RawValue) Elements() iter.Seq[RawValue] {
	return func(yield func(RawValue) bool) {
		if v.Tag != 'A' {
			return
		}
		for b := v.Data; len(b) > 0; {
			element, rest, ok := cutValue(b)
			if !ok || !yield(element) {
				return
			}
			b = rest
		}
	}
}

// Decode returns a copy of the value, with a type listed at [Field]. A
// malformed value decodes as nil.
func (v RawValue) Decode() any {
	if size := valueSize(v.Tag); size != sizePrefixed && size != len(v.Data) {
		return nil
	}
	if MaxNesting.checkNested(v, 1) != nil {
		return nil
	}
	return v.decode()
}

// decode is Decode for a value that is known to be well formed.
func (v RawValue) decode() any {
	be := binary.BigEndian
	switch v.Tag {
	case 't':
		return v.Data[0] != 0
	case 'b':
		return int8(v.Data[0])
	case 'B':
		return v.Data[0]
	case 's':
		return int16(be.Uint16(v.Data))
	case 'u':
		return be.Uint16(v.Data)
	case 'I':
		return int32(be.Uint32(v.Data))
	case 'i':
		return be.Uint32(v.Data)
	case 'l', 'L':
		return int64(be.Uint64(v.Data))
	case 'f':
		return math.Float32frombits(be.Uint32(v.Data))
	case 'd':
		return math.Float64frombits(be.Uint64(v.Data))
	case 'D':
		return Decimal{v.Data[0], be.Uint32(v.Data[1:])}
	case 'T':
		return Timestamp(be.Uint64(v.Data))
	case 'S':
		return string(v.Data)
	case 'x':
		return append([]byte{}, v.Data...)
	case 'F':
		return decodeTable(v.Data)
	case 'A':
		elements := []any{}
		for element := range v.Elements() {
			elements = append(elements, element.decode())
		}
		return elements
	}
	return nil
}
