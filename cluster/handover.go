package cluster

import (
	"sync"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
)

const (
	handOverInterval = time.Second
	handOverPatience = 30 * time.Second
)

// handOvers are those that this node was asked for and has not seen happen. One
// request is not enough: it can be lost, find the successor behind for a moment, or
// start an election that another node wins.
type handOvers struct {
	// mu comes before the relay's locks.
	mu      sync.Mutex
	byQueue map[uint64]*handOver
}

type handOver struct {
	successor mesh.NodeID
	askAt     time.Time
	giveUpAt  time.Time
}

// startHandOver takes the place of an earlier one for the queue.
func (n *Node) startHandOver(queue uint64, successor mesh.NodeID) {
	n.handOvers.mu.Lock()
	defer n.handOvers.mu.Unlock()
	if n.handOvers.byQueue == nil {
		n.handOvers.byQueue = map[uint64]*handOver{}
	}
	h := &handOver{successor: successor, giveUpAt: time.Now().Add(handOverPatience)}
	n.handOvers.byQueue[queue] = h
	n.pursue(queue, h)
}

func (n *Node) tickHandOvers() {
	n.handOvers.mu.Lock()
	defer n.handOvers.mu.Unlock()
	for queue, h := range n.handOvers.byQueue {
		n.pursue(queue, h)
	}
}

// pursue asks again, or forgets a hand-over that has happened or is hopeless. It needs n.handOvers.mu.
func (n *Node) pursue(queue uint64, h *handOver) {
	leader, _ := n.relay.Leader(queue)
	now := time.Now()
	if leader == h.successor || now.After(h.giveUpAt) {
		delete(n.handOvers.byQueue, queue)
		return
	}
	if leader != 0 && !now.Before(h.askAt) {
		h.askAt = now.Add(handOverInterval)
		n.replicas.Transfer(queue, leader, h.successor)
	}
}
