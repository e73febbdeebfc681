package relay

import (
	"sync"
	"sync/atomic"

	"github.com/leveret/leveret/cluster/mesh"
)

// What consumers cost is bounded where their queues are led: the bytes that are
// on their way to each node, and the deliveries that are remembered.
const (
	// inFlightShare is the part of the queues' memory that may be on its way to one node.
	inFlightShare = 4
	// smallDelivery always goes to a consumer that has none on its way, so that slow ones hold up no other.
	smallDelivery = 16 << 10

	// bytesPerHold is the queues' memory for each delivery that may be held.
	bytesPerHold = 128
	// leastHolds is what a consumer with no prefetch may hold, whatever the others do.
	leastHolds = 1000
)

// allowance is an amount that consumers share. Once it is spent, it stays so
// until a quarter is free again, and then those who were refused try again in turn.
type allowance struct {
	limit int64
	used  atomic.Int64
	spent atomic.Bool

	// mu comes after a leader's lock. spent changes only under it.
	mu      sync.Mutex
	waiting []*remoteConsumer
}

// add returns the consumers that are to try again.
func (a *allowance) add(amount int) (woken []*remoteConsumer) {
	a.used.Add(int64(amount))
	if a.isSpent() == a.spent.Load() {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// Whoever adds meanwhile may have seen the old state, and left.
	for a.isSpent() != a.spent.Load() {
		a.spent.Store(!a.spent.Load())
	}
	if !a.spent.Load() {
		woken = a.waiting
		a.waiting = nil
	}
	return woken
}

// isSpent returns what a.spent should be.
func (a *allowance) isSpent() bool {
	if a.spent.Load() {
		return a.used.Load() > a.limit/4*3
	}
	return a.used.Load() >= a.limit
}

// refuses reports whether the allowance is spent, and if so puts the consumer in
// line to be woken. It needs the lock of that consumer's leader.
func (a *allowance) refuses(c *remoteConsumer) bool {
	if !a.spent.Load() {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.spent.Load() && c.waitsFor != a {
		c.waitsFor = a
		a.waiting = append(a.waiting, c)
	}
	return a.spent.Load()
}

// charge may be called under a leader's lock. A negative amount repays.
func (r *Relay) charge(a *allowance, amount int) {
	woken := a.add(amount)
	if len(woken) == 0 {
		return
	}
	r.spawn(func() {
		for _, c := range woken {
			c.leader.tasks.post(c.tryAgain)
		}
	})
}

// tryAgain is for a task, once the allowance that refused the consumer has room.
func (c *remoteConsumer) tryAgain() { c.update(func() { c.waitsFor = nil }) }

func (r *Relay) inFlightTo(node mesh.NodeID) *allowance {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inFlight[node] == nil {
		r.inFlight[node] = &allowance{limit: max(r.Queues.Budget.Limit()/inFlightShare, 2*deliveryWindow)}
	}
	return r.inFlight[node]
}

// isAffordable reports whether the node can afford a delivery of the given size. It needs the leader's lock.
func (c *remoteConsumer) isAffordable(size int) bool {
	r := c.leader.relay
	if c.unlimited && c.credit.Held >= leastHolds && r.holds.refuses(c) {
		return false
	}
	// At the first level a stream's reader that is stuck gives nothing back, so the allowance may stay spent.
	if len(c.untaken) == 0 && (size <= smallDelivery || r.atFirstLevel()) {
		return true
	}
	return !c.inFlight.refuses(c)
}

// chargeHolds follows any change to an origin's holds, and charges the node's allowance with it. It needs the leader's lock.
func (l *leader) chargeHolds(o *origin) {
	l.relay.charge(&l.relay.holds, len(o.holds)-o.chargedHolds)
	o.chargedHolds = len(o.holds)
	o.holds = shrunk(o.holds, &o.mostHolds)
}

// repayAllowances is for a leader that has ended.
func (l *leader) repayAllowances() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range l.origins {
		clear(o.holds)
		l.chargeHolds(o)
		for _, c := range o.consumers {
			c.forgetUntaken(len(c.untaken))
		}
	}
}
