package exchange

import "github.com/leveret/leveret/amqp"

// fanout matches every binding.
type fanout[D comparable] struct {
	destinations bag[D]
}

func (f *fanout[D]) bind(_ string, _ amqp.Table, _ string, destination D) (func(), error) {
	at := f.destinations.add(destination)
	return func() { f.destinations.remove(at) }, nil
}

func (f *fanout[D]) match(out []D) []D { return f.destinations.appendTo(out) }

func (*fanout[D]) keysDecide() bool { return true }
