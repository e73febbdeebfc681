package replica

import (
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist"
)

// The topology's committed entries go to the Machine, which may take seconds over
// a large import. Its group goes on meanwhile, as every lease depends on it. The
// Machine has one batch at a time, whose effect the group's next write stores. The
// group does wait for that write.

// maxUnapplied is how many bytes of proposals may wait for the Machine. Past that, the group waits too.
const maxUnapplied = 16 << 20

// Proposal is a committed change of the topology.
type Proposal struct {
	Index uint64 // in the log
	Data  []byte
}

// Machine is the topology. Apply has a goroutine to itself; the rest must not block.
type Machine interface {
	// Apply carries out committed proposals, and returns what stores their effect. A large one is written beside the committer.
	Apply(proposals []Proposal, through uint64) (store func(persist.ReplicaWriter), isLarge bool)
	// Stored follows each such write, before the next Apply.
	Stored()
	// Applied returns the index through which it has carried out the log.
	Applied() uint64
	// Replaced says that a snapshot has replaced the stored topology. Nothing more is applied.
	Replaced()
	// Led tells who leads, or 0. Only the leader is given the members.
	Led(by mesh.NodeID, members []Member)
	// Asked tells a leader of a node's ReadIndex, and Confirmed gives that node the answer.
	Asked(by mesh.NodeID)
	Confirmed(token []byte, index uint64)
}

// machineState is used only by the topology's group.
type machineState struct {
	unapplied      []Proposal
	unappliedBytes int
	// machineIsBusy lasts until the Machine has been told that the effect is stored.
	machineIsBusy bool
	effect        *effect // that waits for a write
	// placedThrough is how far the group has the placements that follow from its log.
	placedThrough uint64
}

// effect is what the Machine has made of a batch.
type effect struct {
	store   func(persist.ReplicaWriter)
	isLarge bool
	through appliedState
}

func (g *group) keepForMachine(index uint64, payload []byte) {
	if len(payload) > 0 {
		g.unapplied = append(g.unapplied, Proposal{Index: index, Data: payload})
		g.unappliedBytes += len(payload)
	}
}

// mayLackPlacement reports whether the topology's leader has yet to learn of members that an earlier leader has added.
func (g *group) mayLackPlacement() bool { return g.isTopology() && g.placedThrough < g.beginsAfter }

// applyNext gives the Machine all that is committed, if it is free. A snapshot that has come goes first.
func (g *group) applyNext() {
	isBehind := g.isTopology() && g.log.inStore.Index < g.log.applied.Index
	if !isBehind || g.machineIsBusy || g.installed != nil {
		return
	}
	proposals := g.unapplied
	g.unapplied = nil
	g.unappliedBytes = 0
	g.machineIsBusy = true

	e := &effect{through: g.log.applied}
	apply := func() { e.store, e.isLarge = g.Machine.Apply(proposals, e.through.Index) }
	g.aside(apply, func() {
		g.effect = e
		g.replayIsDue = true
		g.touch()
	})
}

// takeEffect is takeDeferred for the topology.
func (g *group) takeEffect() *effect {
	e := g.effect
	g.effect = nil
	g.replayIsDue = false
	g.log.inStore = e.through
	return e
}

func (g *group) effectStored(e *effect) {
	g.Machine.Stored()
	// This comes behind any placement that the Machine has just posted.
	g.postTo(g.id, func(g *group) {
		g.machineIsBusy = false
		g.placedThrough = e.through.Index
	})
}

// leaseIndex lowers a leader's answer to a ReadIndex, so that no lease waits for a change
// that the leader is still applying. No one has been told of that, unless by an earlier leader.
func (g *group) leaseIndex(committed uint64) uint64 {
	if !g.leads() {
		return committed
	}
	return min(committed, max(g.Machine.Applied(), g.beginsAfter))
}

// setLeaseIndex does so in the answer to another node.
func (g *group) setLeaseIndex(m *pb.Message) {
	if m.GetTerm() == g.ledTerm {
		m.Index = new(g.leaseIndex(m.GetIndex()))
	}
}
