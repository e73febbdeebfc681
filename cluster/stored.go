package cluster

import (
	"encoding/binary"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/vhost"
)

// This file has what the package stores. A node of the first release reads it
// all, except where the second level is named, so no key, tag or number may change.

// identity is who a node is. It is the only record that is not replicated.
type identity struct {
	Cluster string      `cbor:"Cluster"` // random, from its founding
	Self    mesh.NodeID `cbor:"Self"`
	Boot    uint64      `cbor:"Boot"` // rises at each start
	// Name and Port are what it was first started with.
	Name string `cbor:"Name"`
	Port string `cbor:"Port"`
	// Contacts are the members when it joined, for as long as it has no topology.
	Contacts map[mesh.NodeID]string `cbor:"Contacts"`

	// The rest are of the second level. Counts are as they were at the start: countState has the present ones.
	Counts     *promiseCounts `cbor:"Counts,omitempty"`
	Generation uint64         `cbor:"Generation,omitempty"` // as in Member
}

// promiseCounts reveal an older copy of a member: see outdated.go.
type promiseCounts struct {
	Own   uint64                            `cbor:"Own"`
	Heard map[mesh.NodeID]mesh.PromiseCount `cbor:"Heard"`
}

// The cluster's definitions sort before the topology's, which need them.
const (
	lastNodeKey      = persist.ClusterKind + "l"
	memberKind       = persist.ClusterKind + "m" // then the node's id
	lastProposalKind = persist.ClusterKind + "o" // then the node's id
	placementKind    = persist.ClusterKind + "q" // then the queue's id
	levelKey         = persist.ClusterKind + "v" // from the second level on
)

func storedKey(kind string, id uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(kind), id))
}

// splitKey returns the id 0 for a key that has none.
func splitKey(key string) (kind string, id uint64) {
	kind = key[:min(len(key), len(memberKind))]
	if rest := key[len(kind):]; len(rest) == 8 {
		id = binary.BigEndian.Uint64([]byte(rest))
	}
	return kind, id
}

// Member is a node of the cluster.
type Member struct {
	ID      mesh.NodeID `cbor:"ID"`
	Name    string      `cbor:"Name"`
	Address string      `cbor:"Address"`
	State   State       `cbor:"State"`
	// Generation is that of its replica of the topology, and rises with each renewal.
	Generation uint64 `cbor:"Generation,omitempty"`
}

// State says what a member is to do.
type State uint8

// A Drained node leads nothing. A leaving one also gives up its replicas, and a
// parting one then its vote on the topology.
const (
	Active  State = 0
	Drained State = 1
	leaving State = 2
	parting State = 3
	removed State = 4 // only in a proposal
)

// lastProposal is the last of a node's that was applied.
type lastProposal struct {
	Boot   uint64 `cbor:"Boot"`
	Number uint64 `cbor:"Number"`
}

// placement says where a queue is: on replicas, or only on its home, during one boot of that.
type placement struct {
	replica.Placement
	Home mesh.NodeID `cbor:"Home,omitempty"` // 0 for a replicated queue
	Boot uint64      `cbor:"Boot,omitempty"`

	queue *vhost.Queue
}

// proposal is an entry of the topology's log. A node may send it twice, and may give up on it.
type proposal struct {
	Node   mesh.NodeID `cbor:"Node"`
	Boot   uint64      `cbor:"Boot"`
	Number uint64      `cbor:"Number"`
	// FirstPending is the lowest number that the node has not given up on.
	FirstPending uint64        `cbor:"Floor"`
	Up           []mesh.NodeID `cbor:"Up"` // as that node saw them

	// It has one of these changes, except that Moves may also follow a StateChange.
	Topology    []byte       `cbor:"Topology,omitempty"` // commands, as package topology encodes them
	Join        *joining     `cbor:"Join,omitempty"`
	StateChange *stateChange `cbor:"Mark,omitempty"`
	Moves       []move       `cbor:"Moves,omitempty"`
	Sweep       *sweep       `cbor:"Sweep,omitempty"`
	// These two are of the second level.
	Level   *levelRise `cbor:"Level,omitempty"`
	Renewal *renewal   `cbor:"Renewal,omitempty"`

	placed int // how many replicated queues it has declared so far
}

// joining may be applied long after its sender has given up, and has joined
// through another member. So it replaces no member that came after LastNode.
type joining struct {
	Name     string      `cbor:"Name"`
	Address  string      `cbor:"Address"`
	LastNode mesh.NodeID `cbor:"LastNode"`
	Knows    mesh.Level  `cbor:"Knows,omitempty"`
}

// stateChange is of a member.
type stateChange struct {
	Node  mesh.NodeID `cbor:"Node"`
	State State       `cbor:"State"`
}

// move puts a queue on other nodes, unless it has moved since the given generation.
type move struct {
	Queue      uint64        `cbor:"Queue"`
	Generation uint64        `cbor:"Generation"`
	Nodes      []mesh.NodeID `cbor:"Nodes"`
	// Forced makes the first of them the only voter, with whatever it has.
	Forced bool `cbor:"Forced,omitempty"`
}

// sweep deletes the queues whose home was a node, through one boot of that.
type sweep struct {
	Node mesh.NodeID `cbor:"Node"`
	Boot uint64      `cbor:"Boot"`
}

// levelRise is void if a node has joined after LastNode, as no one has asked that one.
type levelRise struct {
	To       mesh.Level  `cbor:"To"`
	LastNode mesh.NodeID `cbor:"LastNode"`
}

// renewal is void unless it is the member's next, as it may be applied long after its sender has given up.
type renewal struct {
	Node       mesh.NodeID `cbor:"Node"`
	Generation uint64      `cbor:"Generation"`
}
