// Package exchange holds the bindings of an exchange and finds those that a
// message matches. It does no I/O and takes no lock. What a destination is, and
// what becomes of a message there (further exchanges, alternate exchanges, one
// copy a queue), is left to the caller.
//
// Binding and unbinding take amortized constant time, and matching allocates
// nothing in the steady state.
package exchange

import (
	"fmt"

	"github.com/leveret/leveret/amqp"
)

// Table holds one exchange's bindings. D is the caller's destination, and never its zero value.
//
// Any number of Match calls may run at once, but Bind and Unbind must run alone.
type Table[D comparable] struct {
	matcher matcher[D]
}

// A matcher is one exchange type. Each also has a match method, which
// Table.Match calls.
type matcher[D comparable] interface {
	// bind changes nothing if it fails.
	bind(at *position, key string, args amqp.Table, name string, destination D) error
	unbind(at *position, key string, destination D)
	keysDecide() bool
}

// Handle is what a binding is removed by. It is meant to be a field of the caller's own
// record of the binding. The table points to it, so it must not be copied.
type Handle struct{ at position }

// Message is the part of a message that routing looks at.
type Message struct {
	// Keys holds the routing key, then the CC and BCC keys.
	Keys [][]byte
	// Properties may be nil if the message has none.
	Properties *amqp.Properties
}

// Types lists those that New takes.
const Types = "direct, fanout, topic, headers, x-consistent-hash, x-modulus-hash, x-random, x-local-random"

// New returns an empty table for an exchange of the given type and arguments.
// Arguments that the type does not know are ignored.
func New[D comparable](kind string, args amqp.Table) (*Table[D], error) {
	var m matcher[D]
	switch kind {
	case "direct":
		m = &direct[D]{}
	case "fanout":
		m = &fanout[D]{}
	case "topic":
		m = &topic[D]{}
	case "headers":
		m = &headers[D]{}
	case "x-consistent-hash":
		source, err := parseHashSource(args)
		if err != nil {
			return nil, err
		}
		m = &consistentHash[D]{source: source}
	case "x-modulus-hash":
		m = &modulusHash[D]{}
	case "x-random":
		m = &random[D]{}
	case "x-local-random":
		m = &random[D]{local: true}
	case FederationType:
		link, err := newFederation[D](args)
		if err != nil {
			return nil, err
		}
		m = link
	default:
		return nil, amqp.Errorf(amqp.PreconditionFailed, "unknown exchange type '%s'; the types are %s", kind, Types)
	}
	return &Table[D]{matcher: m}, nil
}

// Bind adds a binding, or refuses it and changes nothing. The caller must not
// bind the same key, arguments and destination twice.
//
// The hash exchanges choose by name, so it must be the same after a restart and
// differ between destinations, even between a queue and an exchange.
func (t *Table[D]) Bind(h *Handle, key string, args amqp.Table, name string, destination D) error {
	return t.matcher.bind(&h.at, key, args, name, destination)
}

// Unbind removes a binding that the table has. It is given what Bind was.
func (t *Table[D]) Unbind(h *Handle, key string, destination D) {
	t.matcher.unbind(&h.at, key, destination)
}

// Match appends the destinations of m to out, in no particular order. Each
// binding adds its destination at most once for each key; the caller removes
// the repeats.
func (t *Table[D]) Match(m *Message, out []D) []D {
	// A call through the interface would force the caller's m onto the heap.
	switch x := t.matcher.(type) {
	case *direct[D]:
		return x.match(m, out)
	case *topic[D]:
		return x.match(m, out)
	case *fanout[D]:
		return x.match(out)
	case *headers[D]:
		return x.match(m, out)
	case *consistentHash[D]:
		return x.match(m, out)
	case *modulusHash[D]:
		return x.match(m, out)
	case *random[D]:
		return x.match(out)
	case *federation[D]:
		return x.match(m, out)
	}
	panic("exchange: Table was not made by New")
}

// KeysDecide reports whether messages with equal Keys always match alike, so
// that a result may be reused until the next Bind or Unbind.
func (t *Table[D]) KeysDecide() bool {
	return t.matcher.keysDecide()
}

// PicksAtRandom reports whether Match gives one of the bindings by chance.
func (t *Table[D]) PicksAtRandom() bool {
	_, is := t.matcher.(*random[D])
	return is
}

// erlangBinary quotes s as RabbitMQ's refusals do.
func erlangBinary(s string) string {
	if s == "" {
		return "<<>>"
	}
	return fmt.Sprintf("<<%q>>", s)
}
