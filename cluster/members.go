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

// Member is a node of the cluster.
type Member struct {
	ID            mesh.NodeID
	Name, Address string
	State         State
	// Generation is that of its replica of the topology, and rises with each renewal.
	Generation uint64 `cbor:",omitempty"`
}

// State says what a member is to do. The values are stored.
type State uint8

// A Drained node leads nothing. A Leaving one also gives up its replicas, and a
// Parting one then its vote on the topology.
const (
	Active State = iota
	Drained
	Leaving
	Parting
	removed
)

// mark changes a member's state.
type mark struct {
	Node  mesh.NodeID
	State State
}

// founderID is the first member's, and so the first voter's of the topology.
const founderID mesh.NodeID = 1

// All here need the lock, but for followMembers.

func (n *Node) addMember(m Member) mesh.NodeID {
	n.lastNode++
	m.ID = n.lastNode
	n.members[m.ID] = &m
	n.store(lastNodeKey, n.lastNode)
	n.store(storedKey(memberKind, uint64(m.ID)), m)
	n.after = append(n.after, n.followMembers)
	return m.ID
}

// join replaces a member of the same name or address, which has lost its disk.
func (n *Node) join(j joining) (mesh.NodeID, error) {
	if max(j.Knows, mesh.FirstLevel) < n.level {
		return 0, amqp.Errorf(amqp.PreconditionFailed, "the cluster's level has risen to %d since this node asked: upgrade it", n.level)
	}
	replaced := slices.DeleteFunc(slices.Sorted(maps.Keys(n.members)), func(id mesh.NodeID) bool {
		return n.members[id].Name != j.Name && n.members[id].Address != j.Address || id == n.applying.Node
	})
	if len(replaced) > 0 && slices.Max(replaced) > j.LastNode {
		return 0, amqp.Errorf(amqp.PreconditionFailed, "a node of that name or address has joined since this one asked")
	}
	for _, id := range replaced {
		_ = n.mark(mark{id, removed}) // the proposer stays, so it is not the last
	}
	return n.addMember(Member{Name: j.Name, Address: j.Address}), nil
}

func (n *Node) mark(c mark) error {
	m := n.members[c.Node]
	staying := slices.ContainsFunc(slices.Collect(maps.Values(n.members)), func(other *Member) bool { return other != m && other.State < Leaving })
	switch {
	case m == nil:
		return amqp.Errorf(amqp.NotFound, "the node is not a member")
	case m.State >= Leaving && c.State < m.State:
		return amqp.Errorf(amqp.PreconditionFailed, "node '%s' is leaving the cluster", m.Name)
	case c.State >= Leaving && !staying:
		return amqp.Errorf(amqp.PreconditionFailed, "node '%s' is the cluster's last", m.Name)
	case c.State == removed:
		delete(n.members, c.Node)
		delete(n.origins, c.Node)
		n.store(storedKey(memberKind, uint64(c.Node)), nil)
		n.store(storedKey(originKind, uint64(c.Node)), nil)
	default:
		m.State = c.State
		n.store(storedKey(memberKind, uint64(c.Node)), m)
	}
	n.after = append(n.after, n.followMembers)
	return nil
}

// followMembers brings the links and the topology's group into line with the members.
func (n *Node) followMembers() {
	n.mu.Lock()
	defer n.mu.Unlock()
	addresses, group := map[mesh.NodeID]string{}, replica.Placement{Founders: []replica.ID{replica.NewID(founderID, 0)}}
	group.Generation = math.MaxUint64 // a leader of the topology has applied every placement of it
	if n.lastNode < n.Self {          // it has yet to learn of its own joining
		maps.Copy(addresses, n.Contacts)
		group.Replicas = append(group.Replicas, replica.NewID(n.Self, n.Generation))
	}
	for id, m := range n.members {
		if addresses[id] = m.Address; m.State < Parting {
			group.Replicas = append(group.Replicas, replica.NewID(id, m.Generation))
		}
	}
	n.mesh.SetPeers(addresses, n.lastNode)
	n.replicas.Place(persist.TopologyGroup, group)
	n.shun()
	n.untidy.Store(true)
}

func (n *Node) shun() {
	var nodes []mesh.NodeID
	for _, id := range slices.Sorted(maps.Keys(n.members)) {
		if n.members[id].State != Active || id == n.Self && n.stopping {
			nodes = append(nodes, id)
		}
	}
	n.replicas.Bar(nodes)
}

func (n *Node) memberNamed(name string) *Member {
	for _, m := range n.members {
		if m.Name == name {
			return m
		}
	}
	return nil
}
