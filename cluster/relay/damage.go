package relay

import (
	"errors"

	"github.com/leveret/leveret/cluster/replica"
)

var errUnreadable = errors.New("the queue has met a record that it cannot read")

// repair is queue.Env.Repair. It reports whether a replica with a better copy has taken over.
func (l *leader) repair() (replaced bool) {
	damage := l.relay.Store.Damaged(l.queue.ID())
	if damage == nil {
		damage = errUnreadable
	}
	return l.relay.Repair(l.queue.ID(), damage, l.ended)
}

// repairBeforeOpening keeps a queue shut while its stored data is known to be damaged, and a better copy may be found.
func (l *leader) repairBeforeOpening() (replaced bool) {
	if !l.isReplicated() || l.relay.Store.Damaged(l.queue.ID()) == nil {
		return false
	}
	l.setAwaitsRepair(true)
	defer l.setAwaitsRepair(false)
	return l.repair()
}

func (l *leader) setAwaitsRepair(awaits bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaitsRepair = awaits
}

// waitsForRepair reports whether the leader is in repairBeforeOpening, and gives the queue's replicas.
func (l *leader) waitsForRepair() (members []replica.Member, waits bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.members, l.awaitsRepair && !l.hasEnded()
}
