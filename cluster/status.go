package cluster

import (
	"slices"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/vhost"
)

// This file is what the API shows of the cluster, all as this node sees it.

// MemberStatus is a member as this node sees it.
type MemberStatus struct {
	Member
	Self, Up bool
	// Voter and Leader are about the topology.
	Voter, Leader bool
	// Knows is the highest cluster level that it has named, or 0 while it is down.
	Knows mesh.Level
}

// Members returns them in the order in which they joined.
func (n *Node) Members() (all []MemberStatus) {
	n.mu.Lock()
	defer n.mu.Unlock()
	voters := n.voters()
	for _, id := range n.memberIDs() {
		all = append(all, MemberStatus{
			Member: *n.members[id],
			Self:   id == n.Self,
			Up:     n.mesh.Up(id),
			Voter:  voters[id],
			Leader: id == n.topologyLeader,
			Knows:  n.mesh.Knows(id),
		})
	}
	return all
}

// TargetSize is how many peers the node was started with.
func (n *Node) TargetSize() int {
	if d := n.options.Discovery; d != nil {
		return d.Size
	}
	return len(n.options.Peers)
}

// InMajority reports whether the node has its lease, without which it confirms nothing.
func (n *Node) InMajority() bool { return n.hasLease() }

// Replica is one copy of a queue.
type Replica struct {
	Node                  mesh.NodeID
	Name                  string // empty for a node that has been removed
	Online, Voter, InSync bool
	Lag                   uint64 // committed batches of changes that it lacks
}

// Whereabouts says where a queue is. Without a Leader, Replicas are those that it should have.
type Whereabouts struct {
	Leader     mesh.NodeID // 0 while there is none
	LeaderName string
	Replicated bool
	Replicas   []Replica
}

// Locate returns where a queue is.
func (n *Node) Locate(q *vhost.Queue) Whereabouts {
	leader, members := n.relay.Leader(q.ID())
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.placements[q.ID()]
	switch {
	case p == nil:
		return Whereabouts{}
	case !p.isReplicated():
		members = []replica.Member{{ID: replica.NewID(p.Home, 0), Voter: true, InSync: leader != 0}}
	case leader == 0 || members == nil:
		members = nil
		for _, id := range p.Replicas {
			members = append(members, replica.Member{ID: id, Voter: true})
		}
	}
	w := Whereabouts{Leader: leader, LeaderName: n.nameOf(leader), Replicated: p.isReplicated()}
	for _, m := range members {
		node := m.ID.Node()
		w.Replicas = append(w.Replicas, Replica{Node: node, Name: n.nameOf(node), Online: n.mesh.Up(node), Voter: m.Voter, InSync: m.InSync, Lag: m.Lag})
	}
	return w
}

// nameOf returns "" for a node that is no member. It needs n.mu.
func (n *Node) nameOf(id mesh.NodeID) string {
	if m := n.members[id]; m != nil {
		return m.Name
	}
	return ""
}

// Load is what a node has of the replicated queues.
type Load struct{ Leads, Replicas int }

// Loads returns each node's.
func (n *Node) Loads() map[mesh.NodeID]Load {
	queues := n.survey()
	loads := map[mesh.NodeID]Load{}
	for id, count := range replicaCounts(queues) {
		loads[id] = Load{Replicas: count}
	}
	for _, q := range queues {
		if q.leader == 0 {
			continue
		}
		load := loads[q.leader]
		load.Leads++
		loads[q.leader] = load
	}
	return loads
}

// Critical returns the queues that would have no majority in sync without this
// node, and whether the topology would have none. Refresh first.
func (n *Node) Critical() (queues []*vhost.Queue, topology bool) {
	for _, q := range n.survey() {
		mayAwaitIt := q.leader == 0 && slices.Contains(q.nodes(), n.Self)
		if mayAwaitIt || n.isNeededBy(q.members) {
			queues = append(queues, q.queue)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return queues, n.isNeededBy(n.topologyReplicas)
}

// isNeededBy reports whether this node votes in a group whose other voters in sync are no majority.
func (n *Node) isNeededBy(members []replica.Member) bool {
	var votes bool
	var voters, othersInSync int
	for _, m := range members {
		if !m.Voter {
			continue
		}
		voters++
		if node := m.ID.Node(); node == n.Self {
			votes = true
		} else if m.InSync && n.mesh.Up(node) {
			othersInSync++
		}
	}
	return votes && othersInSync <= voters/2
}
