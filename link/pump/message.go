package pump

import (
	"fmt"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
)

// Edit changes a message's properties. What change leaves alone stays byte for
// byte. Properties that are malformed stay as they are, for the target to judge.
func Edit(m *client.Message, change func(*amqp.Properties)) {
	var p amqp.Properties
	if p.Parse(m.Properties) == nil {
		change(&p)
		m.Properties = p.Append(nil)
	}
}

// SetHeader puts a header last, in place of any of that name.
func SetHeader(p *amqp.Properties, name string, value any) {
	p.Headers = amqp.AppendField(p.Headers.AppendWithout(nil, name), name, value)
	p.Present |= amqp.HasHeaders
}

// Header returns a header's value, or nil.
func Header(p *amqp.Properties, name string) any {
	value, _ := p.Headers.Get(name)
	return value.Decode()
}

// IntegerHeader returns a message's header, if it is a number.
func IntegerHeader(m *client.Message, name string) (n int64, found bool) {
	var p amqp.Properties
	_ = p.Parse(m.Properties) // what is malformed has no headers
	value, _ := p.Headers.Get(name)
	return value.Integer()
}

func sizeOf(m *client.Message) int { return len(m.Properties) + len(m.Body) }

type route struct{ exchange, key string }

func routeOf(m *client.Message) route { return route{m.Exchange, m.RoutingKey} }

func (r route) String() string {
	if r.exchange == "" {
		return fmt.Sprintf("queue %q", r.key)
	}
	return fmt.Sprintf("exchange %q with key %q", r.exchange, r.key)
}

// Field returns a table's field, or the zero value if it is missing or of another type.
func Field[T any](t amqp.Table, name string) T {
	value, _ := t.Get(name)
	typed, _ := value.(T)
	return typed
}
