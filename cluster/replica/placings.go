package replica

import "github.com/leveret/leveret/persist"

// One command may place or remove thousands of groups. The loop does that for a
// few in each round, in order, so that the queues in use get their turns between.
const (
	placingsPerRound = 64
	// maxRemovals is how many may wait for the disk, as every queue's commits wait behind them.
	maxRemovals = 128
)

// postPlacing has the loop place or remove a queue's group.
func (r *Replicas) postPlacing(placing func()) {
	r.mu.Lock()
	r.placings = append(r.placings, placing)
	r.mu.Unlock()
	r.wakeLoop()
}

func (r *Replicas) placeSome() {
	if r.removalsUnderWay < maxRemovals {
		r.placeUpTo(placingsPerRound)
	}
}

func (r *Replicas) placeUpTo(limit int) {
	r.mu.Lock()
	count := min(len(r.placings), limit)
	some := r.placings[:count]
	r.placings = r.placings[count:]
	hasMore := len(r.placings) > 0
	r.mu.Unlock()

	for _, placing := range some {
		placing()
	}
	clear(some)
	if hasMore {
		r.wakeLoop()
	}
}

// writeRemoval is write for one that removes a replica.
func (r *Replicas) writeRemoval(remove func(persist.ReplicaWriter), done func()) {
	r.removalsUnderWay++
	r.write(remove, func() {
		r.removalsUnderWay--
		r.wakeLoop() // placings may be waiting
		done()
	})
}
