package cluster

import (
	"fmt"
	"strings"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// machineState is the same on every node that has applied the same proposals. Only
// the goroutine that applies them changes it, under n.mu, and so may read it without.
type machineState struct {
	level         mesh.Level
	members       map[mesh.NodeID]*Member
	lastNode      mesh.NodeID // the highest id that was given out
	lastProposals map[mesh.NodeID]lastProposal
	placements    map[uint64]*placement // by the queue's id
	// byHome has again those of the queues without replicas.
	byHome map[mesh.NodeID]map[uint64]*placement

	applying *proposal // nil while the topology is restored
	// changes are for the next write, and afterStore waits for its end.
	changes    []vhost.Change
	afterStore []func()
}

// outcome is what a proposal did.
type outcome struct {
	applied *topology.Applied
	joined  mesh.NodeID
	err     error
}

// largeWrite is the number of changes above which a write would hold up the queues' commits.
// It then goes to Store.WriteApart, which writes it as tables if it also has more than 1 MB.
const largeWrite = 1000

// machine is a Node as the topology's group sees it. It implements replica.Machine.
type machine struct{ *Node }

func (n machine) Apply(proposals []replica.Proposal, through uint64) (_ func(persist.ReplicaWriter), isLarge bool) {
	n.isApplying.Store(true)
	defer n.isApplying.Store(false)
	allTransient := true
	for _, committed := range proposals {
		p := new(proposal)
		n.mustRead(wire.Decode(committed.Data, p))
		if isNext := n.takeIfNext(p); isNext {
			out := n.apply(p)
			n.noteProposer(p.Node, committed.Index)
			n.finishSubmission(p, out, committed.Index)
			allTransient = allTransient && out.applied != nil && out.applied.IsTransient()
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.noteApplied(through)
	isLarge = len(n.changes) > largeWrite
	write := n.takeChanges()
	if !allTransient {
		return write, isLarge
	}
	// A crash loses nothing, as the log is applied again. Only a node that is
	// detached goes by its stored topology alone, and that drops what is transient.
	return func(w persist.ReplicaWriter) { w.Unsynced(func() { write(w) }) }, isLarge
}

func (n machine) Stored() { n.runAfterStore() }

func (n machine) Applied() uint64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.applied
}

func (n machine) Replaced() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.startAgain("this node missed too much of the topology, and starts again on a copy of it")
}

func (n machine) Led(by mesh.NodeID, members []replica.Member) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if members != nil {
		n.topologyReplicas = members
	}
	if by != n.topologyLeader {
		n.topologyLeader = by
		n.restartLeases()
		n.resend()
	}
	n.mayHaveChores.Store(true)
}

// mustRead stops a node that cannot apply what the others do.
func (n *Node) mustRead(err error) {
	if err != nil {
		n.options.Store.Fail(fmt.Errorf("cannot read a change to the topology: %w", err))
	}
}

// takeIfNext takes each member's proposals once, and in its order. One that
// comes too early is passed over, and its node sends it again.
func (n *Node) takeIfNext(p *proposal) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	last := n.lastProposals[p.Node]
	if n.members[p.Node] == nil || p.Boot < last.Boot {
		return false
	}
	if p.Boot > last.Boot {
		last = lastProposal{Boot: p.Boot}
	}
	follows := p.Number == last.Number+1
	skipsOnlyGivenUp := p.Number > last.Number && p.Number == p.FirstPending
	if !follows && !skipsOnlyGivenUp {
		return false
	}
	n.applying = p
	n.lastProposals[p.Node] = lastProposal{Boot: p.Boot, Number: p.Number}
	n.store(storedKey(lastProposalKind, uint64(p.Node)), n.lastProposals[p.Node])
	return true
}

func (n *Node) apply(p *proposal) (out outcome) {
	// The topology calls back to place its queues, so its part comes before the lock.
	switch {
	case p.Topology != nil:
		applied, err := n.topology.Apply(p.Topology)
		n.mustRead(err)
		out.applied = applied
	case p.Sweep != nil:
		out.applied = n.applySweep(*p.Sweep, p.Node)
	case p.Level != nil:
		n.migrateFor(*p.Level)
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case out.applied != nil:
		n.changes = append(n.changes, out.applied.Changes()...)
	case p.Join != nil:
		out.joined, out.err = n.applyJoining(*p.Join)
	case p.StateChange != nil:
		out.err = n.applyStateChange(*p.StateChange)
	case p.Renewal != nil:
		out.err = n.applyRenewal(*p.Renewal)
	case p.Level != nil:
		n.applyLevelRise(*p.Level)
	}
	for _, m := range p.Moves {
		n.applyMove(m)
	}
	return out
}

// store adds to the next write. A nil value removes the key. It needs n.mu.
func (n *Node) store(key string, value any) {
	change := vhost.Change{Key: key}
	if value != nil {
		change.Value = wire.Encode(value)
	}
	n.changes = append(n.changes, change)
}

// takeChanges returns the next write. It needs n.mu.
func (n *Node) takeChanges() func(persist.ReplicaWriter) {
	changes := n.changes
	n.changes = nil
	return func(w persist.ReplicaWriter) {
		for _, c := range changes {
			w.Define(c.Key, c.Value)
		}
	}
}

// onceStored has f run, with no lock held, after the next write. It needs n.mu.
func (n *Node) onceStored(f func()) { n.afterStore = append(n.afterStore, f) }

func (n *Node) runAfterStore() {
	n.mu.Lock()
	waiting := n.afterStore
	n.afterStore = nil
	n.mu.Unlock()
	for _, f := range waiting {
		f()
	}
}

// restore runs before anything else can use the state. Given a founder, it also
// founds the cluster, in one commit, around the queues that a single node had.
func (n *Node) restore(founder *Member) (err error) {
	store := n.options.Store
	n.machineState = machineState{
		level:         mesh.FirstLevel,
		members:       map[mesh.NodeID]*Member{},
		lastProposals: map[mesh.NodeID]lastProposal{},
		placements:    map[uint64]*placement{},
		byHome:        map[mesh.NodeID]map[uint64]*placement{},
	}
	if founder != nil {
		n.addMember(*founder)
	}

	o := n.options.Topology
	o.Cluster = topologyCluster{n}
	o.Stored = n.restoreDefinitions
	o.IsOfFirstRelease = func() bool {
		return n.level == mesh.FirstLevel && (founder == nil || store.OpenedInFirstFormat())
	}
	n.topology, err = topology.Open(o)
	if err != nil {
		return unreadableError{err}
	}

	if founder != nil { // a new cluster starts at the highest level that its founder knows
		rise := levelRise{To: n.options.knows, LastNode: n.lastNode}
		if o.IsOfFirstRelease() {
			n.migrateFor(rise)
		}
		n.applyLevelRise(rise)
	}
	n.enterLevel(n.level)
	writeChanges := n.takeChanges()
	store.Write(func(w persist.ReplicaWriter) {
		writeChanges(w)
		w.SetIdentity(wire.Encode(n.identity))
	})
	n.onceStored(n.followMembers)
	n.applied = replica.Applied(store, persist.TopologyGroup)
	return nil
}

// restoreDefinitions takes the cluster's own, and gives the topology the rest.
func (n *Node) restoreDefinitions(forTopology func(key string, value []byte) error) error {
	return n.options.Store.Definitions(func(key string, value []byte) error {
		if !strings.HasPrefix(key, persist.ClusterKind) {
			return forTopology(key, value)
		}
		if err := n.restoreOwn(key, value); err != nil {
			return fmt.Errorf("cannot restore the definition %q: %w", key, err)
		}
		return nil
	})
}

func (n *Node) restoreOwn(key string, value []byte) error {
	switch kind, id := splitKey(key); kind {
	case lastNodeKey:
		return wire.Decode(value, &n.lastNode)
	case levelKey:
		return wire.Decode(value, &n.level)
	case memberKind:
		m := new(Member)
		n.members[mesh.NodeID(id)] = m
		return wire.Decode(value, m)
	case lastProposalKind:
		var last lastProposal
		err := wire.Decode(value, &last)
		n.lastProposals[mesh.NodeID(id)] = last
		return err
	case placementKind:
		p := new(placement)
		n.placements[id] = p
		return wire.Decode(value, p)
	}
	return nil
}
