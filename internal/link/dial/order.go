package dial

import (
	"math"

	"github.com/leveret/leveret/amqp"
)

// OrderBindings has the tables in the arguments of exchange bindings sent in
// order of name. The library writes them in a map's random order, and brokers
// compare a nested table as it was sent, so an unbind would miss its binding.
// Call it before the connection is used.
func (c *Conn) OrderBindings() { c.stream.change(func() { c.stream.orderer = new(orderer) }) }

// orderer holds back the start of a frame until the rest is written.
type orderer struct{ partial []byte }

func (o *orderer) append(dst, written []byte) []byte {
	o.partial = append(o.partial, written...)
	rest := o.partial
	for {
		frame, size, err := amqp.ParseFrame(rest, math.MaxInt32)
		if err != nil || size > len(rest) {
			o.partial = append(o.partial[:0], rest...)
			return dst
		}
		if m := orderedBinding(frame); m != nil {
			dst = amqp.AppendMethod(dst, frame.Channel, m)
		} else {
			dst = append(dst, rest[:size]...)
		}
		rest = rest[size:]
	}
}

// orderedBinding returns nil for any other frame.
func orderedBinding(f amqp.Frame) amqp.Method {
	if f.Type != amqp.FrameMethod {
		return nil
	}
	m, _ := amqp.DecodeMethod(f.Payload) // the broker will say what is wrong with it
	switch m := m.(type) {
	case *amqp.ExchangeBind:
		m.Arguments = Ordered(m.Arguments)
		return m
	case *amqp.ExchangeUnbind:
		m.Arguments = Ordered(m.Arguments)
		return m
	}
	return nil
}

// Ordered returns a copy of t in which every table is in order of name.
func Ordered(t amqp.Table) amqp.Table {
	t = t.Sorted()
	for i := range t {
		t[i].Value = orderedValue(t[i].Value)
	}
	return t
}

func orderedValue(value any) any {
	switch v := value.(type) {
	case amqp.Table:
		return Ordered(v)
	case []any:
		array := make([]any, len(v))
		for i := range v {
			array[i] = orderedValue(v[i])
		}
		return array
	}
	return value
}
