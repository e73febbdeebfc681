package relay

import (
	"errors"

	"github.com/leveret/leveret/persist/record"
)

var errUnreadable = errors.New("the queue has met a record that it cannot read")

// repair is queue.Env.Repair.
func (h *host) repair() (replaced bool) {
	damage := h.relay.Store.Damaged(h.queue.ID())
	if damage == nil {
		damage = errUnreadable
	}
	return h.relay.Repair(h.queue.ID(), damage, h.ended)
}

// Body takes one whose pieces are not committed yet for whole. Its delivery waits for them.
func (s *tenureStore) Body(blob record.Blob) record.BodyState {
	s.host.mu.Lock()
	uncommitted := s.host.hasUncommittedPiece(blob.ID)
	s.host.mu.Unlock()
	if uncommitted {
		return record.Whole
	}
	return s.Store.Body(blob)
}
