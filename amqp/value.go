package amqp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
)

// Decimal is the field value Value / 10^Scale.
type Decimal struct {
	Scale uint8
	Value uint32
}

// Timestamp is a field value in seconds since the Unix epoch.
type Timestamp uint64

// Integer returns a field value that is an integer of any width. A [Timestamp]
// is not one.
func Integer(v any) (int64, bool) {
	switch v := v.(type) {
	case int8:
		return int64(v), true
	case uint8:
		return int64(v), true
	case int16:
		return int64(v), true
	case uint16:
		return int64(v), true
	case int32:
		return int64(v), true
	case uint32:
		return int64(v), true
	case int64:
		return v, true
	}
	return 0, false
}

func floating(v any) (float64, bool) {
	switch v := v.(type) {
	case float32:
		return float64(v), true
	case float64:
		return v, true
	}
	return 0, false
}

var typeNames = map[reflect.Type]string{
	nil:                          "void",
	reflect.TypeFor[bool]():      "bool",
	reflect.TypeFor[int8]():      "byte",
	reflect.TypeFor[uint8]():     "unsignedbyte",
	reflect.TypeFor[int16]():     "short",
	reflect.TypeFor[uint16]():    "unsignedshort",
	reflect.TypeFor[int32]():     "signedint",
	reflect.TypeFor[uint32]():    "unsignedint",
	reflect.TypeFor[int64]():     "long",
	reflect.TypeFor[float32]():   "float",
	reflect.TypeFor[float64]():   "double",
	reflect.TypeFor[Decimal]():   "decimal",
	reflect.TypeFor[string]():    "longstr",
	reflect.TypeFor[[]byte]():    "binary",
	reflect.TypeFor[Timestamp](): "timestamp",
	reflect.TypeFor[Table]():     "table",
	reflect.TypeFor[[]any]():     "array",
}

// TypeName returns what RabbitMQ's error texts call the type of a field value,
// such as "longstr" or "signedint".
func TypeName(v any) string {
	typ := reflect.TypeOf(v)
	if name, ok := typeNames[typ]; ok {
		return name
	}
	return typ.String()
}

// Equal reports whether two field values mean the same, at any depth. Clients
// choose the width of numbers and the order of a table's fields as they please,
// so neither counts. An integer never equals a float or a string.
func Equal(a, b any) bool {
	if x, ok := Integer(a); ok {
		y, ok := Integer(b)
		return ok && x == y
	}
	if x, ok := floating(a); ok {
		// NaN must equal itself, or a binding that had one could not be removed.
		y, ok := floating(b)
		return ok && (x == y || math.IsNaN(x) && math.IsNaN(y))
	}
	switch a := a.(type) {
	case []byte:
		b, ok := b.([]byte)
		return ok && bytes.Equal(a, b)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, Equal)
	case Table:
		b, ok := b.(Table)
		return ok && len(a) == len(b) && slices.EqualFunc(a.Sorted(), b.Sorted(), equalFields)
	}
	return a == b
}

func equalFields(a, b Field) bool {
	return a.Name == b.Name && Equal(a.Value, b.Value)
}

// appendValue appends a tag and a value.
func appendValue(dst []byte, v any) []byte {
	be := binary.BigEndian
	switch v := v.(type) {
	case nil:
		return append(dst, 'V')
	case bool:
		return append(dst, 't', boolByte(v))
	case int8:
		return append(dst, 'b', byte(v))
	case uint8:
		return append(dst, 'B', v)
	case int16:
		return be.AppendUint16(append(dst, 's'), uint16(v))
	case uint16:
		return be.AppendUint16(append(dst, 'u'), v)
	case int32:
		return be.AppendUint32(append(dst, 'I'), uint32(v))
	case uint32:
		return be.AppendUint32(append(dst, 'i'), v)
	case int64:
		return be.AppendUint64(append(dst, 'l'), uint64(v))
	case float32:
		return be.AppendUint32(append(dst, 'f'), math.Float32bits(v))
	case float64:
		return be.AppendUint64(append(dst, 'd'), math.Float64bits(v))
	case Decimal:
		return be.AppendUint32(append(dst, 'D', v.Scale), v.Value)
	case Timestamp:
		return be.AppendUint64(append(dst, 'T'), uint64(v))
	case string:
		return appendLong(append(dst, 'S'), v)
	case []byte:
		return appendLong(append(dst, 'x'), v)
	case Table:
		return appendTable(append(dst, 'F'), v)
	case []any:
		return appendArray(append(dst, 'A'), v)
	}
	// Formatting v itself would move every caller's value to the heap.
	panic(fmt.Sprintf("amqp: %v is not a field value type", reflect.TypeOf(v)))
}

func appendArray(dst []byte, elements []any) []byte {
	dst, start := beginLong(dst)
	for _, v := range elements {
		dst = appendValue(dst, v)
	}
	return endLong(dst, start)
}

// MaxMillis is ten years, the longest lifetime that RabbitMQ takes.
const MaxMillis int64 = 10 * 365 * 24 * 60 * 60 * 1000

// Number reads any numeric field type.
func Number(value any) (float64, bool) {
	if d, ok := value.(Decimal); ok {
		return float64(int32(d.Value)) / math.Pow10(int(d.Scale)), true // clients give it a sign
	}
	if f, ok := floating(value); ok {
		return f, true
	}
	n, ok := Integer(value)
	return float64(n), ok
}

// Show describes a value that a client sent.
func Show(value any) string {
	switch v := value.(type) {
	case string:
		return fmt.Sprintf("the string %.40q", v)
	case nil:
		return "void"
	case Table:
		return "a table"
	case []any:
		return "an array"
	case []byte:
		return "a byte array"
	}
	if n, ok := Integer(value); ok {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("the %s %v", TypeName(value), value)
}
