// Package replica runs a node's Raft groups: one for the topology, and one for
// each replicated queue. It promises that an entry is applied only once a majority
// has stored it. What the entries mean is left to others: the topology's go to a
// [Machine], and a queue's are records for the store, which its leader writes
// through a [Term]. A follower runs no queue logic.
//
// One goroutine, the loop (loop.go), owns all groups, so they have no locks.
// The exported methods post tasks to it, and it never waits for a write. A group
// has at most one write under way (ready.go). The effect of committed entries is
// written later, and together: a queue's in defer.go, the topology's in machine.go.
//
// Idle groups cost nothing. Only a leader with work to do ticks (leader.go). A
// follower forgets its leader when their peer connection goes down or the leader
// resigns, and then campaigns on a timer of ours (election.go).
//
// A [Placement] says which nodes should have a group, and its leader brings that
// about (placement.go). A new replica is filled by a snapshot (snapshot.go).
// Raft bounds its costs only for one group, so flow.go, retention.go and room.go
// bound them for the node, as placings.go and campaigns.go do for thousands of new
// groups. broken.go keeps one group's damage from the others.
package replica

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/leveret/leveret/cluster/bodies"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/workers"
	"github.com/leveret/leveret/persist"
)

// Options is what Replicas work with. The functions must not block.
type Options struct {
	Store   *persist.Store
	Mesh    *mesh.Mesh
	Bodies  *bodies.Bodies
	Self    mesh.NodeID
	Log     zerolog.Logger
	Seed    uint64
	Machine Machine
	// LogForTheAbsent is how many bytes of logs the node keeps for replicas that
	// are down. A log that is smaller than its queue is kept beyond that.
	LogForTheAbsent int64
	// MaxDeferredBytes bounds the entries that are kept in memory until they are replayed.
	MaxDeferredBytes int
	Disk             func() DiskRoom
	// Lead is called when this node can lead a queue, and the function that it
	// returns when that ends, before the store changes under the queue.
	Lead func(*Term) (resign func())
	// MembersChanged tells a leader of a queue's replicas.
	MembersChanged func(group uint64, members []Member)
	// Broken tells of a replica that takes no more part, until its placement replaces it.
	Broken func(group uint64, damage error)
}

// Replicas is safe for concurrent use.
type Replicas struct {
	Options
	stopping      chan struct{}
	working       sync.WaitGroup // the loop, and what it runs aside
	workers       *workers.Pool  // for the Terms
	snapshotTurns chan struct{}  // sending one takes one
	intake        intake
	pacer         pacer
	promises      atomic.Uint64
	roomWarnings  zerolog.Logger
	// smallSnapshotTurns keeps those from waiting behind large ones.
	smallSnapshotTurns chan struct{}

	// mu guards tasks and placings, and is taken last of all locks.
	mu       sync.Mutex
	tasks    []func()
	placings []func() // see placings.go
	posted   chan struct{}

	// The rest are the loop's own.
	random    *rand.Rand
	groups    map[uint64]*group
	unopened  map[uint64][]byte // the stored states of the other groups
	awake     map[*group]struct{}
	touched   []*group
	moves     moves
	campaigns campaigns
	early     []earlyMessage
	// barred are the nodes that should lead nothing.
	barred []mesh.NodeID

	// turns has, for each node, the groups that have held back its answers.
	turns          map[mesh.NodeID][]*group
	lastTurn       map[mesh.NodeID]time.Time
	allLoadedBytes int
	allLogBytes    int64
	diskAlarm      bool // on any node
	diskShort      bool // so logs give way

	deferLine        []deferral // oldest first
	allDeferredBytes int

	writesUnderWay   int
	removalsUnderWay int // among those
	asidesUnderWay   int
	diskAnsweredAt   time.Time // when a write last ended, or the first began
	stalled          bool
	stopped          bool
}

// New returns replicas that take tasks, and carry them out after Start.
func New(o Options) *Replicas {
	stopping := make(chan struct{})
	return &Replicas{
		Options:       o,
		stopping:      stopping,
		workers:       workers.New(stopping),
		snapshotTurns: make(chan struct{}, maxSnapshotsSent),
		intake:        intake{room: make(chan struct{}, 1)},
		roomWarnings:  o.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
		posted:        make(chan struct{}, 1),
		random:        rand.New(rand.NewPCG(o.Seed, uint64(o.Self))),
		groups:        map[uint64]*group{},
		unopened:      o.Store.Logs(),
		awake:         map[*group]struct{}{},
		turns:         map[mesh.NodeID][]*group{},
		lastTurn:      map[mesh.NodeID]time.Time{},

		smallSnapshotTurns: make(chan struct{}, maxSnapshotsSent),
	}
}

// Start removes the stored groups that are obsolete, and runs those that have been placed.
func (r *Replicas) Start(isObsolete func(group uint64) bool) {
	stored := slices.Collect(maps.Keys(r.unopened))
	for _, id := range append(stored, r.Store.Suspects()...) {
		if id != persist.TopologyGroup && isObsolete(id) {
			r.Remove(id)
		}
	}
	r.Mesh.Handle(mesh.ForSnapshot, r.receiveSnapshot)
	r.working.Go(r.loop)
}

// Close ends every term, and returns when nothing more is written. Close the mesh first.
func (r *Replicas) Close() {
	close(r.stopping)
	r.working.Wait()
}

// Propose offers a proposal to the topology's leader. It may be lost.
func (r *Replicas) Propose(proposal []byte) {
	r.postTo(persist.TopologyGroup, func(g *group) { _ = g.propose(append(newEntry(), proposal...)) })
}

// ReadIndex asks the topology's leader how far a node must have applied the log to have a lease.
// The request may be lost.
func (r *Replicas) ReadIndex(token []byte) {
	r.postTo(persist.TopologyGroup, func(g *group) {
		if g.leader != 0 {
			g.raft.ReadIndex(token)
		}
	})
}

// Promises counts the writes with votes or entries.
func (r *Replicas) Promises() uint64 { return r.promises.Load() }

// Transfer asks the node that leads a group to hand it to another. The request may be lost.
func (r *Replicas) Transfer(id uint64, from, to mesh.NodeID) {
	r.Mesh.Send(from, mesh.TransferFrame, encodeTransfer(id, to))
}

// PeerChanged tells of a peer connection that came up or went down.
func (r *Replicas) PeerChanged(node mesh.NodeID, up bool) {
	r.post(func() {
		for _, g := range r.groups {
			g.guard(func() { g.peerChanged(node, up) })
		}
	})
}

// Receive takes the frames about groups.
func (r *Replicas) Receive(from mesh.NodeID, kind mesh.Kind, payload []byte) error {
	id, rest, err := cutGroup(payload)
	if err != nil {
		return err
	}
	switch kind {
	case mesh.RaftFrame:
		m, err := decodeMessage(rest)
		if err != nil {
			return err
		}
		r.receiveMessage(id, m, len(rest))
	case mesh.SnapshotFrame:
		return r.receiveSmallSnapshot(rest)
	case mesh.ResignFrame:
		r.postTo(id, func(g *group) {
			g.guard(func() { g.forgetLeader(from) })
		})
	case mesh.TransferFrame:
		to, err := decodeTransfer(rest)
		if err != nil {
			return err
		}
		r.postTo(id, func(g *group) {
			g.askedSuccessor = to
			g.wake()
		})
	}
	return nil
}

// earlyMessage is for a group whose declaration has yet to be applied here. It is
// kept for a moment, which spares a new queue a second election.
type earlyMessage struct {
	group   uint64
	message *pb.Message
	cameAt  time.Time
}

const (
	maxEarly      = 4096
	earlyPatience = time.Second
)

// receiveMessage may hold up its peer connection, until the disk has room for a queue's entries.
func (r *Replicas) receiveMessage(id uint64, m *pb.Message, size int) {
	admitted := 0
	if len(m.Entries) > 0 && id != persist.TopologyGroup {
		if ok := r.intake.admit(size); !ok {
			return
		}
		admitted = size
	}
	a := arrival{message: m, admitted: admitted}
	r.post(func() {
		if g := r.groups[id]; g != nil {
			g.receive(a)
			return
		}
		r.intake.release(a.admitted)
		if len(r.early) < maxEarly && len(m.Entries) == 0 {
			r.early = append(r.early, earlyMessage{group: id, message: m, cameAt: time.Now()})
		}
	})
}
