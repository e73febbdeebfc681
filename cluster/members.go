package cluster

import (
	"maps"
	"math"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist"
)

// founderID is the first member's, and so the first voter's of the topology.
const founderID mesh.NodeID = 1

func (m *Member) isStaying() bool { return m.State < leaving }

// memberIDs returns them in the order in which they joined. It needs n.mu.
func (n *Node) memberIDs() []mesh.NodeID { return slices.Sorted(maps.Keys(n.members)) }

// stayingMembers returns those that may have replicas, in order. It needs n.mu.
func (n *Node) stayingMembers() []mesh.NodeID {
	return slices.DeleteFunc(n.memberIDs(), func(id mesh.NodeID) bool { return !n.members[id].isStaying() })
}

// addMember gives it the next id. It needs n.mu.
func (n *Node) addMember(m Member) mesh.NodeID {
	n.lastNode++
	n.store(lastNodeKey, n.lastNode)
	m.ID = n.lastNode
	n.members[m.ID] = &m
	n.storeMember(&m)
	return m.ID
}

// storeMember needs n.mu.
func (n *Node) storeMember(m *Member) {
	n.store(storedKey(memberKind, uint64(m.ID)), m)
	n.onceStored(n.followMembers)
}

// removeMember needs n.mu.
func (n *Node) removeMember(id mesh.NodeID) {
	delete(n.members, id)
	delete(n.lastProposals, id)
	n.store(storedKey(memberKind, uint64(id)), nil)
	n.store(storedKey(lastProposalKind, uint64(id)), nil)
	n.onceStored(n.followMembers)
}

// applyJoining replaces a member of the same name or address, which has lost its disk. It needs n.mu.
func (n *Node) applyJoining(j joining) (mesh.NodeID, error) {
	if max(j.Knows, mesh.FirstLevel) < n.level {
		return 0, amqp.Errorf(amqp.PreconditionFailed, "the cluster's level has risen to %d since this node asked: upgrade it", n.level)
	}
	var replaced []mesh.NodeID
	for _, id := range n.memberIDs() {
		m := n.members[id]
		isSame := m.Name == j.Name || m.Address == j.Address
		if isSame && id != n.applying.Node {
			replaced = append(replaced, id)
		}
	}
	if len(replaced) > 0 && slices.Max(replaced) > j.LastNode {
		return 0, amqp.Errorf(amqp.PreconditionFailed, "a node of that name or address has joined since this one asked")
	}
	for _, id := range replaced {
		_ = n.applyStateChange(stateChange{Node: id, State: removed}) // the proposer stays, so it is not the last
	}
	return n.addMember(Member{Name: j.Name, Address: j.Address}), nil
}

// applyStateChange needs n.mu.
func (n *Node) applyStateChange(c stateChange) error {
	m := n.members[c.Node]
	anotherStays := slices.ContainsFunc(n.stayingMembers(), func(id mesh.NodeID) bool { return id != c.Node })
	switch {
	case m == nil:
		return amqp.Errorf(amqp.NotFound, "the node is not a member")
	case !m.isStaying() && c.State < m.State:
		return amqp.Errorf(amqp.PreconditionFailed, "node '%s' is leaving the cluster", m.Name)
	case c.State >= leaving && !anotherStays:
		return amqp.Errorf(amqp.PreconditionFailed, "node '%s' is the cluster's last", m.Name)
	case c.State == removed:
		n.removeMember(m.ID)
	default:
		m.State = c.State
		n.storeMember(m)
	}
	return nil
}

// followMembers brings the peer connections and the topology's group into line with the members.
func (n *Node) followMembers() {
	n.mu.Lock()
	defer n.mu.Unlock()
	addresses := map[mesh.NodeID]string{}
	group := replica.Placement{
		Founders:   []replica.ID{replica.NewID(founderID, 0)},
		Generation: math.MaxUint64, // a leader of the topology has applied every placement of it
	}
	if !n.knowsOwnJoining() {
		maps.Copy(addresses, n.Contacts)
		group.Replicas = append(group.Replicas, replica.NewID(n.Self, n.Generation))
	}
	for id, m := range n.members {
		addresses[id] = m.Address
		if m.State < parting {
			group.Replicas = append(group.Replicas, replica.NewID(id, m.Generation))
		}
	}
	n.mesh.SetPeers(addresses, n.lastNode)
	n.replicas.Place(persist.TopologyGroup, group)
	n.barLeaders()
	n.mayHaveChores.Store(true)
}

// knowsOwnJoining is false until a new member has been sent the topology. It needs n.mu.
func (n *Node) knowsOwnJoining() bool { return n.lastNode >= n.Self }

// barLeaders tells the replicas which nodes should lead nothing. It needs n.mu.
func (n *Node) barLeaders() {
	var barred []mesh.NodeID
	for _, id := range n.memberIDs() {
		isStopping := id == n.Self && n.stopping
		if isStopping || n.members[id].State != Active {
			barred = append(barred, id)
		}
	}
	n.replicas.Bar(barred)
}
