package amqp

import (
	"iter"
	"slices"
)

// RawTable is the encoded fields of a table, with no length prefix. It lets the
// broker read and edit a message's headers without decoding them. It is meant
// to hold bytes that [Properties.Parse] has checked; in any others, the fields
// end at the first that is malformed.
type RawTable []byte

// Get returns the value of the first field called name.
func (t RawTable) Get(name string) (RawValue, bool) {
	for n, v := range t.All() {
		if string(n) == name {
			return v, true
		}
	}
	return RawValue{}, false
}

// All yields the name and value of each field, in order, as views of t.
func (t RawTable) All() iter.Seq2[[]byte, RawValue] {
	return func(yield func([]byte, RawValue) bool) {
		for b := []byte(t); len(b) > 0; {
			name, v, rest, ok := cutField(b)
			if !ok || !yield(name, v) {
				return
			}
			b = rest
		}
	}
}

// AppendWithout appends the fields of t, byte for byte, except those that have
// one of the names.
func (t RawTable) AppendWithout(dst []byte, names ...string) RawTable {
	for b := []byte(t); len(b) > 0; {
		name, _, rest, ok := cutField(b)
		if !ok {
			break
		}
		if !slices.ContainsFunc(names, func(n string) bool { return n == string(name) }) {
			dst = append(dst, b[:len(b)-len(rest)]...)
		}
		b = rest
	}
	return dst
}

// AppendField appends one field, whose value has a type listed at [Field]. It
// does not look for another of the same name.
func AppendField(dst RawTable, name string, value any) RawTable {
	return appendValue(appendShort(dst, name), value)
}

func cutField(b []byte) (name []byte, v RawValue, rest []byte, ok bool) {
	name, rest, _ = cutShort(b) // a failure leaves no rest, and so no value
	v, rest, ok = cutValue(rest)
	return name, v, rest, ok
}
