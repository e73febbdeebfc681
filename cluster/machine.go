package cluster

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// The cluster's definitions sort before the topology's, which need them.
const (
	lastNodeKey   = persist.ClusterKind + "l"
	memberKind    = persist.ClusterKind + "m" // then the node's id
	originKind    = persist.ClusterKind + "o" // then the node's id
	placementKind = persist.ClusterKind + "q" // then the queue's id
	levelKey      = persist.ClusterKind + "v"
)

func storedKey(kind string, id uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(kind), id))
}

// machineState is the same on every node that has applied the same proposals.
// Only the goroutine that applies them changes it.
type machineState struct {
	level      mesh.Level
	members    map[mesh.NodeID]*Member
	lastNode   mesh.NodeID
	origins    map[mesh.NodeID]origin
	placements map[uint64]*placement
	homed      map[mesh.NodeID]map[uint64]*placement

	applying *proposal // nil while the topology is restored
	changes  []vhost.Change
	// after waits for the changes to be stored.
	after []func()
}

// origin is the last proposal of a node that was applied.
type origin struct{ Boot, Number uint64 }

// proposal is one change. A node may send it twice, and may give up on it.
type proposal struct {
	Node         mesh.NodeID
	Boot, Number uint64
	Floor        uint64        // the node waits for none below this
	Up           []mesh.NodeID // as it saw them
	Topology     []byte        `cbor:",omitempty"`
	Join         *joining      `cbor:",omitempty"`
	Mark         *mark         `cbor:",omitempty"`
	Moves        []move        `cbor:",omitempty"`
	Sweep        *sweep        `cbor:",omitempty"`
	Level        *levelRise    `cbor:",omitempty"`
	Renewal      *renewal      `cbor:",omitempty"`

	placed int // how many queues it has declared so far
}

// sweep deletes the queues that lived on a node until a boot of it ended.
type sweep struct {
	Node mesh.NodeID
	Boot uint64
}

// outcome is what a proposal did.
type outcome struct {
	applied *topology.Applied
	joined  mesh.NodeID
	err     error
}

// restore also founds the cluster, in one commit, around the queues that a single node had.
func (n *Node) restore(founder *Member) (err error) {
	n.members, n.origins, n.placements = map[mesh.NodeID]*Member{}, map[mesh.NodeID]origin{}, map[uint64]*placement{}
	n.homed = map[mesh.NodeID]map[uint64]*placement{}
	n.level = mesh.FirstLevel
	if founder != nil {
		n.addMember(*founder)
	}
	o := n.options.Topology
	o.IsOfFirstRelease = func() bool {
		return n.level == mesh.FirstLevel && (founder == nil || n.options.Store.OpenedInFirstFormat())
	}
	o.Cluster, o.Stored = (*placer)(n), func(use func(string, []byte) error) error {
		return n.options.Store.Definitions(func(key string, value []byte) error {
			if !strings.HasPrefix(key, persist.ClusterKind) {
				return use(key, value)
			}
			if err := n.restoreOwn(key, value); err != nil {
				return fmt.Errorf("cannot restore the definition %q: %w", key, err)
			}
			return nil
		})
	}
	if n.topology, err = topology.Open(o); err != nil {
		return unreadableError{err}
	}
	if founder != nil {
		rise := levelRise{To: n.options.knows, LastNode: n.lastNode}
		if o.IsOfFirstRelease() {
			n.migrateFor(rise)
		}
		n.applyLevelRise(rise)
	}
	n.enterLevel(n.level)
	write := n.takeChanges()
	n.options.Store.Write(func(w persist.ReplicaWriter) {
		write(w)
		w.SetIdentity(wire.Encode(n.identity))
	})
	n.after, n.applied = append(n.after, n.followMembers), replica.Applied(n.options.Store, persist.TopologyGroup)
	return nil
}

func (n *Node) restoreOwn(key string, value []byte) error {
	var id uint64
	kind := key[:min(len(key), len(memberKind))]
	if rest := key[len(kind):]; len(rest) == 8 {
		id = binary.BigEndian.Uint64([]byte(rest))
	}
	switch kind {
	case lastNodeKey:
		return wire.Decode(value, &n.lastNode)
	case levelKey:
		return wire.Decode(value, &n.level)
	case memberKind:
		n.members[mesh.NodeID(id)] = new(Member)
		return wire.Decode(value, n.members[mesh.NodeID(id)])
	case originKind:
		var last origin
		err := wire.Decode(value, &last)
		n.origins[mesh.NodeID(id)] = last
		return err
	case placementKind:
		n.placements[id] = new(placement)
		return wire.Decode(value, n.placements[id])
	}
	return nil
}

// store needs the lock. A nil value removes the key.
func (n *Node) store(key string, value any) {
	change := vhost.Change{Key: key}
	if value != nil {
		change.Value = wire.Encode(value)
	}
	n.changes = append(n.changes, change)
}

func (n *Node) takeChanges() func(persist.ReplicaWriter) {
	changes := n.changes
	n.changes = nil
	return func(w persist.ReplicaWriter) {
		for _, c := range changes {
			w.Define(c.Key, c.Value)
		}
	}
}

// machine is a Node as the topology's group sees it.
type machine Node

func (m *machine) Apply(proposals [][]byte, through uint64) func(persist.ReplicaWriter) {
	n := (*Node)(m)
	n.busy.Store(true)
	defer n.busy.Store(false)
	for _, data := range proposals {
		p := new(proposal)
		n.must(wire.Decode(data, p))
		if n.admits(p) {
			n.answer(p, n.apply(p), through)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.noteApplied(through)
	return n.takeChanges()
}

func (n *Node) must(err error) {
	if err != nil {
		n.options.Store.Fail(fmt.Errorf("cannot read a change to the topology: %w", err))
	}
}

// admits takes each node's proposals once, and in its order.
func (n *Node) admits(p *proposal) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	last := n.origins[p.Node]
	if p.Boot > last.Boot {
		last = origin{Boot: p.Boot}
	}
	if n.members[p.Node] == nil || p.Boot < last.Boot || p.Number <= last.Number || p.Number != last.Number+1 && p.Number != p.Floor {
		return false
	}
	n.origins[p.Node], n.applying = origin{p.Boot, p.Number}, p
	n.store(storedKey(originKind, uint64(p.Node)), n.origins[p.Node])
	return true
}

func (n *Node) apply(p *proposal) (out outcome) {
	var err error
	switch {
	case p.Topology != nil:
		out.applied, err = n.topology.Apply(p.Topology)
		n.must(err)
	case p.Sweep != nil:
		out.applied = n.topology.Sweep(n.queuesOf(*p.Sweep), *p.Sweep == sweep{n.Self, n.Boot} && p.Node != n.Self)
	case p.Level != nil:
		n.migrateFor(*p.Level)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case out.applied != nil:
		n.changes = append(n.changes, out.applied.Changes()...)
	case p.Join != nil:
		out.joined, out.err = n.join(*p.Join)
	case p.Mark != nil:
		out.err = n.mark(*p.Mark)
	case p.Renewal != nil:
		out.err = n.applyRenewal(*p.Renewal)
	case p.Level != nil:
		n.applyLevelRise(*p.Level)
	}
	for _, m := range p.Moves {
		n.move(m)
	}
	return out
}

func (n *Node) queuesOf(s sweep) (queues []*vhost.Queue) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(n.homed[s.Node])) {
		if p := n.placements[id]; p.Boot <= s.Boot {
			queues = append(queues, p.queue)
		}
	}
	return queues
}

func (m *machine) Stored() {
	m.mu.Lock()
	after := m.after
	m.after = nil
	m.mu.Unlock()
	for _, f := range after {
		f()
	}
}

func (m *machine) Replaced() {
	m.mu.Lock()
	defer m.mu.Unlock()
	(*Node)(m).startAgain("this node missed too much of the topology, and starts again on a copy of it")
}

// startAgain ends a boot whose topology will change no more. It needs the lock.
func (n *Node) startAgain(why string) {
	if n.replaced {
		return
	}
	n.replaced = true
	n.leaseUntil.Store(0)
	if n.serving {
		n.options.Log.Warn().Msg(why)
		n.options.Restart()
	}
}

func (m *machine) Led(by mesh.NodeID, members []replica.Member) {
	n := (*Node)(m)
	n.mu.Lock()
	defer n.mu.Unlock()
	if members != nil {
		n.group = members
	}
	if by != n.leader {
		n.leader = by
		n.startLeading()
		n.resend(true)
	}
	n.untidy.Store(true)
}
