package cluster

import (
	"maps"
	"slices"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
)

// surveyed is a replicated queue at one moment: where it should be, and what its leader has last said.
type surveyed struct {
	placement
	id      uint64
	leader  mesh.NodeID      // 0 while there is none
	members []replica.Member // nil until a leader has reported them
}

// survey returns all replicated queues. It asks the relay without n.mu, which comes after a proxy's lock.
func (n *Node) survey() (queues []surveyed) {
	n.mu.Lock()
	for _, id := range slices.Sorted(maps.Keys(n.placements)) {
		if p := n.placements[id]; p.isReplicated() {
			queues = append(queues, surveyed{placement: *p, id: id})
		}
	}
	n.mu.Unlock()
	for i := range queues {
		q := &queues[i]
		q.leader, q.members = n.relay.Leader(q.id)
	}
	return queues
}

func (n *Node) surveyQueue(id uint64) (q surveyed, exists bool) {
	p, exists := n.placementOf(id)
	if !exists || !p.isReplicated() {
		return surveyed{}, false
	}
	q = surveyed{placement: p, id: id}
	q.leader, q.members = n.relay.Leader(id)
	return q, true
}

// placementOf returns a copy.
func (n *Node) placementOf(queue uint64) (_ placement, exists bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if p := n.placements[queue]; p != nil {
		return *p, true
	}
	return placement{}, false
}

// voters are those that the queue should have, while no leader says which it has.
func (q *surveyed) voters() (nodes []mesh.NodeID) {
	if q.leader == 0 || q.members == nil {
		return q.nodes()
	}
	for _, m := range q.members {
		if m.Voter {
			nodes = append(nodes, m.ID.Node())
		}
	}
	return nodes
}

// isInSync is about the replica that the placement wants on a node.
func (q *surveyed) isInSync(node mesh.NodeID) bool {
	return slices.ContainsFunc(q.members, func(m replica.Member) bool {
		return m.ID == q.ReplicaOn(node) && m.Voter && m.InSync
	})
}

// moveTo returns a move that holds unless the queue has moved since the survey.
func (q *surveyed) moveTo(nodes []mesh.NodeID) move {
	return move{Queue: q.id, Generation: q.Generation, Nodes: nodes}
}

// replicaCounts returns how many each node should have.
func replicaCounts(queues []surveyed) map[mesh.NodeID]int {
	counts := map[mesh.NodeID]int{}
	for _, q := range queues {
		for _, id := range q.Replicas {
			counts[id.Node()]++
		}
	}
	return counts
}

func hasMemberOn(members []replica.Member, node mesh.NodeID) bool {
	return slices.ContainsFunc(members, func(m replica.Member) bool { return m.ID.Node() == node })
}

// without returns a new list.
func without(nodes []mesh.NodeID, others ...mesh.NodeID) []mesh.NodeID {
	return slices.DeleteFunc(slices.Clone(nodes), func(id mesh.NodeID) bool { return slices.Contains(others, id) })
}

// upAmong returns a new list.
func (n *Node) upAmong(nodes []mesh.NodeID) []mesh.NodeID {
	return slices.DeleteFunc(slices.Clone(nodes), func(id mesh.NodeID) bool { return !n.mesh.Up(id) })
}
