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

func (r *random[D]) bind(key string, _ amqp.Table, _ string, destination D) (func(), error) {
	if r.local && key != "" {
		return nil, amqp.Errorf(amqp.PreconditionFailed,
			"Non empty binding '%s' key not permitted; bind to an x-local-random exchange with an empty key", key)
	}
	at := r.destinations.add(destination)
	return func() { r.destinations.remove(at) }, nil
}

func (r *random[D]) match(out []D) []D {
	if len(r.destinations) == 0 {
		return out
	}
	return append(out, r.destinations[rand.IntN(len(r.destinations))].item)
}

func (*random[D]) keysDecide() bool { return false }
