package exchange

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/leveret/leveret/amqp"
)

// headers matches a binding's arguments against the message's headers.
//
// Only the bindings filed under a header and value that the message has are
// looked at. An "any" binding is filed under each of its conditions. An "all"
// binding needs only one, and takes the least crowded, so that a condition
// which many bindings share does not bring them all up.
type headers[D comparable] struct {
	byName  lazyMap[string, *column[D]]
	columns bag[*column[D]]
	// unconditional holds the "all" bindings that ask for nothing.
	unconditional bag[D]
	// conditional has the others, by their handles.
	conditional lazyMap[*position, *headerBinding[D]]
}

// A column is a header name that some binding has a condition on.
type column[D comparable] struct {
	name       string
	at         position // in headers.columns, and so in scratch.values
	conditions int
	// present and byValue hold the bindings filed under this name.
	present bag[filing[D]]
	byValue index[valueKey, filing[D]]
}

type condition[D comparable] struct {
	column *column[D]
	want   valueKey
	// isFiled says that the binding is filed under this condition, and at where.
	isFiled bool
	at      position
}

type headerBinding[D comparable] struct {
	conditions  []condition[D]
	all         bool
	destination D
}

// A filing is a binding, found through one of its conditions.
type filing[D comparable] struct {
	binding   *headerBinding[D]
	condition int
}

// HeaderRule is what a binding's x-match says.
type HeaderRule struct {
	All   bool // of its conditions must hold, and otherwise any one
	withX bool
}

// IsCondition reports whether a binding's argument of that name is compared with a header.
func (r HeaderRule) IsCondition(name string) bool {
	return name != "x-match" && (r.withX || !strings.HasPrefix(name, "x-"))
}

// ParseHeaderRule reads it from a binding's arguments.
func ParseHeaderRule(args amqp.Table) (HeaderRule, error) {
	v, ok := args.Get("x-match")
	if !ok {
		return HeaderRule{All: true}, nil
	}
	mode, ok := v.(string)
	if !ok {
		return HeaderRule{}, amqp.Errorf(amqp.PreconditionFailed,
			"Invalid x-match field type %s (value %s); expected longstr: all, any, all-with-x, or any-with-x",
			amqp.TypeName(v), erlangTerm(v))
	}
	base, withX := strings.CutSuffix(mode, "-with-x")
	if base != "all" && base != "any" {
		return HeaderRule{}, amqp.Errorf(amqp.PreconditionFailed,
			"Invalid x-match field value %s; expected all, any, all-with-x, or any-with-x", erlangBinary(mode))
	}
	return HeaderRule{All: base == "all", withX: withX}, nil
}

func erlangTerm(v any) string {
	switch v := v.(type) {
	case nil:
		return "undefined"
	case []byte:
		return erlangBinary(string(v))
	}
	return fmt.Sprint(v)
}

func (h *headers[D]) bind(at *position, _ string, args amqp.Table, _ string, destination D) error {
	rule, err := ParseHeaderRule(args)
	if err != nil {
		return err
	}
	b := &headerBinding[D]{all: rule.All, destination: destination}
	// Going through the wire form gives bindings and messages one idea of a value.
	for name, raw := range amqp.RawTable(args.Append(nil)).All() {
		if rule.IsCondition(string(name)) {
			b.conditions = append(b.conditions, condition[D]{column: h.useColumn(string(name)), want: keyOf(valueOf(raw))})
		}
	}
	switch {
	case !rule.All:
		for i := range b.conditions {
			b.file(i)
		}
	case len(b.conditions) > 0:
		b.file(b.leastCrowded())
	default:
		h.unconditional.add(destination, at)
		return nil
	}
	h.conditional.set(at, b)
	return nil
}

func (h *headers[D]) useColumn(name string) *column[D] {
	c := h.byName[name]
	if c == nil {
		c = &column[D]{name: name}
		h.columns.add(c, &c.at)
		h.byName.set(name, c)
	}
	c.conditions++
	return c
}

func (b *headerBinding[D]) leastCrowded() int {
	best := 0
	for i := range b.conditions {
		if b.conditions[i].crowd() < b.conditions[best].crowd() {
			best = i
		}
	}
	return best
}

// crowd returns the number of bindings filed under a condition like c.
func (c *condition[D]) crowd() int {
	if c.want == anyValue {
		return len(c.column.present)
	}
	return len(c.column.byValue.bags[c.want])
}

func (b *headerBinding[D]) file(i int) {
	c := &b.conditions[i]
	c.isFiled = true
	if c.want == anyValue {
		c.column.present.add(filing[D]{b, i}, &c.at)
	} else {
		c.column.byValue.add(c.want, filing[D]{b, i}, &c.at)
	}
}

func (h *headers[D]) unbind(at *position, _ string, _ D) {
	b := h.conditional[at]
	if b == nil {
		h.unconditional.remove(at)
		return
	}
	h.conditional.remove(at)
	for i := range b.conditions {
		c := &b.conditions[i]
		switch {
		case !c.isFiled:
		case c.want == anyValue:
			c.column.present.remove(&c.at)
		default:
			c.column.byValue.remove(c.want, &c.at)
		}
		c.column.conditions--
		if c.column.conditions == 0 {
			h.columns.remove(&c.column.at)
			h.byName.remove(c.column.name)
		}
	}
}

// A scratch holds one message's headers by column, so that they are parsed once
// however many conditions are checked. It is all zero while in the pool.
type scratch struct {
	values []value
	filled []position
}

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

func (h *headers[D]) match(m *Message, out []D) []D {
	out = h.unconditional.appendTo(out)
	if len(h.columns) == 0 || m.Properties == nil {
		return out
	}
	s := scratchPool.Get().(*scratch)
	s.values = slices.Grow(s.values[:0], len(h.columns))[:len(h.columns)]
	for name, raw := range m.Properties.Headers.All() {
		// RabbitMQ removes BCC before it routes.
		if c := h.byName[string(name)]; c != nil && c.name != "BCC" {
			if s.values[c.at].tag == 0 {
				s.filled = append(s.filled, c.at)
			}
			s.values[c.at] = valueOf(raw) // the last of a repeated header counts
		}
	}
	for _, at := range s.filled {
		c := h.columns[at].item
		v := &s.values[at]
		out = appendMatching(out, c.present, s.values)
		out = appendMatching(out, c.byValue.bags[valueKey{v.tag, v.number, string(v.data)}], s.values)
	}
	for _, at := range s.filled {
		s.values[at] = value{}
	}
	s.filled = s.filled[:0]
	scratchPool.Put(s)
	return out
}

func appendMatching[D comparable](out []D, found bag[filing[D]], values []value) []D {
	for i := range found {
		if f := found[i].item; f.matches(values) {
			out = append(out, f.binding.destination)
		}
	}
	return out
}

// matches decides a binding whose filed condition is known to hold.
func (f filing[D]) matches(values []value) bool {
	conditions := f.binding.conditions
	if f.binding.all {
		for i := range conditions {
			if i != f.condition && !conditions[i].holds(values) {
				return false
			}
		}
		return true
	}
	// An "any" binding is found through every condition that holds, and counts
	// only for the first. Looking backwards keeps the total work linear.
	for i := f.condition - 1; i >= 0; i-- {
		if conditions[i].holds(values) {
			return false
		}
	}
	return true
}

func (c *condition[D]) holds(values []value) bool {
	return c.want.accepts(&values[c.column.at])
}

func (*headers[D]) keysDecide() bool { return false }
