package amqp

import (
	"slices"
	"strings"
)

// Field is one entry of a [Table]. The Go type of Value decides its tag on the
// wire:
//
//	t bool    s int16   I int32    f float32   S string   F Table       D Decimal
//	b int8    u uint16  i uint32   d float64   x []byte   A []any       V nil
//	B uint8             l int64                           T Timestamp
//
// The tag L is read as an int64 too. Encoding any other type, int included,
// panics.
type Field struct {
	Name  string
	Value any
}

// Table is a decoded field table. It keeps the order of the wire, and any
// repeated names. No method changes its receiver.
type Table []Field

// ParseTable decodes fields that have no length prefix, such as an AMQPLAIN
// response. The result shares no memory with b, and is nil if b is empty.
func ParseTable(b []byte) (Table, error) {
	if err := MaxNesting.checkTable(b, 1); err != nil {
		return nil, malformed("field table", err)
	}
	return decodeTable(b), nil
}

// decodeTable copies fields that checkTable has accepted.
func decodeTable(fields RawTable) Table {
	var t Table
	for name, v := range fields.All() {
		t = append(t, Field{string(name), v.decode()})
	}
	return t
}

// Get returns the value of the first field called name.
func (t Table) Get(name string) (any, bool) {
	for _, f := range t {
		if f.Name == name {
			return f.Value, true
		}
	}
	return nil, false
}

// With returns a copy of t with exactly one field called name. It takes the
// place of the first such field of t, or else comes last.
func (t Table) With(name string, value any) Table {
	at := slices.IndexFunc(t, func(f Field) bool { return f.Name == name })
	if at < 0 {
		at = len(t)
	}
	return slices.Insert(t.Without(name), at, Field{name, value})
}

// Without returns a copy of t with no field called name.
func (t Table) Without(name string) Table {
	return slices.DeleteFunc(slices.Clone(t), func(f Field) bool { return f.Name == name })
}

// Sorted returns a copy of t in order of name. Repeated names keep their order,
// and nested tables are left as they are.
func (t Table) Sorted() Table {
	sorted := slices.Clone(t)
	slices.SortStableFunc(sorted, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
	return sorted
}

// Append appends the encoded fields, with no length prefix.
func (t Table) Append(dst []byte) []byte {
	for _, f := range t {
		dst = AppendField(dst, f.Name, f.Value)
	}
	return dst
}

// appendTable appends t with its length prefix.
func appendTable(dst []byte, t Table) []byte {
	dst, start := beginLong(dst)
	return endLong(t.Append(dst), start)
}

// MarshalBinary is Append, so that encoders keep the fields' types.
func (t Table) MarshalBinary() ([]byte, error) { return t.Append([]byte{}), nil }

// UnmarshalBinary is ParseTable.
func (t *Table) UnmarshalBinary(b []byte) (err error) {
	*t, err = ParseTable(b)
	return err
}
