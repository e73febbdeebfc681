package exchange

import "github.com/leveret/leveret/amqp"

// direct matches the bindings whose key equals one of the message's.
type direct[D comparable] struct {
	byKey index[string, D]
}

func (d *direct[D]) bind(key string, _ amqp.Table, _ string, destination D) (func(), error) {
	at := d.byKey.add(key, destination)
	return func() { d.byKey.remove(key, at) }, nil
}

func (d *direct[D]) match(m *Message, out []D) []D {
	for _, key := range m.Keys {
		out = d.byKey.bags[string(key)].appendTo(out)
	}
	return out
}

func (*direct[D]) keysDecide() bool { return true }
