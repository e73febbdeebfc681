package exchange

import (
	"github.com/cespare/xxhash/v2"

	"github.com/leveret/leveret/amqp"
)

// modulusHash matches one binding, chosen by a hash of all the message's keys.
//
// Despite the name it takes no remainder. That would need the bindings in an
// order that survives a restart, and would move most keys at every bind.
// Rendezvous hashing gives the same even shares with neither drawback.
type modulusHash[D comparable] struct {
	// A destination is one candidate, whose weight is its number of bindings.
	candidates bag[candidate[D]]
	positions  lazyMap[D, *int]
}

func (h *modulusHash[D]) bind(_ string, _ amqp.Table, name string, destination D) (func(), error) {
	at := h.positions[destination]
	if at == nil {
		at = h.candidates.add(newCandidate(name, 0, destination))
		h.positions.set(destination, at)
	}
	h.candidates[*at].item.weight++
	return func() {
		c := &h.candidates[*at].item
		c.weight--
		if c.weight == 0 {
			h.candidates.remove(at)
			h.positions.remove(destination)
		}
	}, nil
}

func (h *modulusHash[D]) match(m *Message, out []D) []D {
	var hash uint64
	for _, key := range m.Keys {
		hash = mix(hash) ^ xxhash.Sum64(key)
	}
	return appendWinner(out, h.candidates, hash)
}

func (*modulusHash[D]) keysDecide() bool { return true }
