package exchange

import (
	"math/rand/v2"

	"github.com/leveret/leveret/amqp"
)

// random matches one binding, each as likely as any other. It serves
// x-local-random too, as on a single node every queue is local.
type random[D comparable] struct {
	destinations bag[D]
	local        bool
}

func (r *random[D]) bind(at *position, key string, _ amqp.Table, _ string, destination D) error {
	if r.local && key != "" {
		return amqp.Errorf(amqp.PreconditionFailed,
			"Non empty binding '%s' key not permitted; bind to an x-local-random exchange with an empty key", key)
	}
	r.destinations.add(destination, at)
	return nil
}

func (r *random[D]) unbind(at *position, _ string, _ D) { r.destinations.remove(at) }

func (r *random[D]) match(out []D) []D {
	if len(r.destinations) == 0 {
		return out
	}
	return append(out, r.destinations[rand.IntN(len(r.destinations))].item)
}

func (*random[D]) keysDecide() bool { return false }
