package exchange

import "github.com/leveret/leveret/amqp"

// direct matches the bindings whose key equals one of the message's.
type direct[D comparable] struct {
	byKey index[string, D]
}

func (d *direct[D]) bind(at *position, key string, _ amqp.Table, _ string, destination D) error {
	d.byKey.add(key, destination, at)
	return nil
}

func (d *direct[D]) unbind(at *position, key string, _ D) { d.byKey.remove(key, at) }

func (d *direct[D]) match(m *Message, out []D) []D {
	for _, key := range m.Keys {
		out = d.byKey.bags[string(key)].appendTo(out)
	}
	return out
}

func (*direct[D]) keysDecide() bool { return true }
