package exchange

import (
	"encoding/binary"
	"math"

	"github.com/leveret/leveret/amqp"
)

// A value is a header's value as routing sees it: the width of a number, and
// the difference between a string and a byte array, are gone. Arrays and tables
// stay encoded, so inside them both still count, as they do in RabbitMQ.
type value struct {
	tag    byte // a field type's tag; zero for a header that is absent
	number uint64
	data   []byte
}

const (
	tagInteger = 'l'
	tagFloat   = 'f'
	tagDouble  = 'd'
	tagString  = 'S'
	tagBytes   = 'x'
	tagBool    = 't'
	tagVoid    = 'V'
)

func valueOf(raw amqp.RawValue) value {
	switch raw.Tag {
	case tagString, tagBytes:
		return value{tag: tagString, data: raw.Data}
	case tagFloat:
		f := math.Float32frombits(binary.BigEndian.Uint32(raw.Data))
		return value{tag: tagDouble, number: math.Float64bits(float64(f))}
	case tagDouble:
		return value{tag: tagDouble, number: binary.BigEndian.Uint64(raw.Data)}
	case tagBool:
		return value{tag: tagBool, number: uint64(min(raw.Data[0], 1))}
	}
	if n, ok := raw.Integer(); ok {
		return value{tag: tagInteger, number: uint64(n)}
	}
	return value{tag: raw.Tag, data: raw.Data}
}

// A valueKey is a value that owns its bytes and can key a map.
type valueKey struct {
	tag    byte
	number uint64
	data   string
}

func keyOf(v value) valueKey { return valueKey{v.tag, v.number, string(v.data)} }

// anyValue is what a void in a binding asks for.
var anyValue = valueKey{tag: tagVoid}

func (k *valueKey) accepts(v *value) bool {
	if k.tag == tagVoid {
		return v.tag != 0
	}
	return k.tag == v.tag && k.number == v.number && k.data == string(v.data)
}

// Accepts reports whether a header's value meets a condition of a headers binding.
func Accepts(condition, header amqp.RawValue) bool {
	want := keyOf(valueOf(condition))
	got := valueOf(header)
	return want.accepts(&got)
}
