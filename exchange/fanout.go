package exchange

import "github.com/leveret/leveret/amqp"

// fanout matches every binding.
type fanout[D comparable] struct {
	destinations bag[D]
}

func (f *fanout[D]) bind(at *position, _ string, _ amqp.Table, _ string, destination D) error {
	f.destinations.add(destination, at)
	return nil
}

func (f *fanout[D]) unbind(at *position, _ string, _ D) { f.destinations.remove(at) }

func (f *fanout[D]) match(out []D) []D { return f.destinations.appendTo(out) }

func (*fanout[D]) keysDecide() bool { return true }
