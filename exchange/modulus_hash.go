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
	positions  lazyMap[D, *position]
}

func (h *modulusHash[D]) bind(_ *position, _ string, _ amqp.Table, name string, destination D) error {
	at := h.positions[destination]
	if at == nil {
		at = new(position)
		h.candidates.add(newCandidate(name, 0, destination), at)
		h.positions.set(destination, at)
	}
	h.candidates[*at].item.weight++
	return nil
}

func (h *modulusHash[D]) unbind(_ *position, _ string, destination D) {
	at := h.positions[destination]
	c := &h.candidates[*at].item
	c.weight--
	if c.weight == 0 {
		h.candidates.remove(at)
		h.positions.remove(destination)
	}
}

func (h *modulusHash[D]) match(m *Message, out []D) []D {
	var hash uint64
	for _, key := range m.Keys {
		hash = mix(hash) ^ xxhash.Sum64(key)
	}
	return appendWinner(out, h.candidates, hash)
}

func (*modulusHash[D]) keysDecide() bool { return true }
