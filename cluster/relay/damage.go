package relay

import (
	"errors"

	"github.com/leveret/leveret/cluster/replica"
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

// repairBeforeOpening keeps a queue shut while its stored data is known to be damaged, and a better copy may be found.
func (h *host) repairBeforeOpening() (replaced bool) {
	if h.tenure == nil || h.relay.Store.Damaged(h.queue.ID()) == nil {
		return false
	}
	h.mu.Lock()
	h.awaitsRepair = true
	h.mu.Unlock()
	replaced = h.repair()
	h.mu.Lock()
	h.awaitsRepair = false
	h.mu.Unlock()
	return replaced
}

// leadsUnopened reports whether the host is in repairBeforeOpening, and gives the queue's replicas.
func (h *host) leadsUnopened() (members []replica.Member, leads bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.members, h.awaitsRepair && !h.over
}

// Body calls a body whole while its pieces wait to be committed. Its delivery waits for that commit.
func (s *tenureStore) Body(blob record.Blob) record.BodyState {
	s.host.mu.Lock()
	uncommitted := s.host.hasUncommittedPiece(blob.ID)
	s.host.mu.Unlock()
	if uncommitted {
		return record.Whole
	}
	return s.Store.Body(blob)
}
