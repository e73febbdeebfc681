// Package replica runs a node's Raft groups: one for the topology, and one for
// each replicated queue. One goroutine owns them all and never waits for a
// write. A group has at most one write under way, which holds both its new
// entries and the effect of its committed ones.
//
// Idle groups cost nothing. Only a leader with work to do ticks. A follower
// forgets its leader when their link goes down or the leader resigns, and then
// campaigns on a timer of ours.
package replica

import (
	"encoding/binary"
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
	"github.com/leveret/leveret/persist"
)

const (
	tickInterval = 50 * time.Millisecond
	// stallLimit is how long a write may take before the node gives way to others.
	stallLimit = 5 * time.Second
	// campaignsPerTick keeps thousands of elections from timing each other out.
	campaignsPerTick = 200
	// maxEarly bounds the messages for groups whose declaration has yet to be applied here.
	maxEarly = 4096
)

// ID names a replica: its node, and the generation of the placement that put it
// there. A node that is given a group again gets a new ID, so it never votes as one that it has forgotten.
type ID uint64

// NewID returns a replica's name.
func NewID(node mesh.NodeID, generation uint64) ID { return ID(generation<<16 | uint64(node)) }

// Node returns where the replica is.
func (id ID) Node() mesh.NodeID { return mesh.NodeID(id) }

func (id ID) generation() uint64 { return uint64(id >> 16) }

// Placement says where a group should be. Its leader brings that about.
type Placement struct {
	Replicas []ID
	// Founders are the group's first voters, which start from the data that they have.
	Founders   []ID
	Generation uint64
}

// Member is a replica as its leader sees it.
type Member struct {
	_             struct{} `cbor:",toarray"`
	ID            ID
	Voter, InSync bool
	Lag           uint64 // committed entries that it lacks
}

// Machine is the topology. Apply has a goroutine to itself; the rest must not block.
type Machine interface {
	// Apply carries out committed proposals, and returns what stores their effect.
	Apply(proposals [][]byte, through uint64) func(persist.ReplicaWriter)
	// Stored follows each such write.
	Stored()
	// Replaced says that a snapshot has replaced the stored topology. Nothing more is applied.
	Replaced()
	Led(by mesh.NodeID, members []Member)
	// Asked tells a leader of a node's ReadIndex, and Confirmed gives that node the answer.
	Asked(by mesh.NodeID)
	Confirmed(token []byte, index uint64)
}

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
	Disk            func() DiskRoom
	// Lead is called when this node can lead a queue, and the function that it
	// returns when that ends, before the store changes under the queue.
	Lead func(*Term) (stop func())
	// MembersChanged tells a leader of a queue's replicas.
	MembersChanged func(group uint64, members []Member)
	// Broken tells of a replica that takes no more part, until its placement replaces it.
	Broken func(group uint64, damage error)
}

// Replicas is safe for concurrent use.
type Replicas struct {
	Options
	wake         chan struct{}
	stopping     chan struct{}
	working      sync.WaitGroup // the loop, writes and snapshots
	sendings     chan struct{}
	intake       intake
	promises     atomic.Uint64
	roomWarnings zerolog.Logger

	mu    sync.Mutex
	tasks []func()

	// The loop's own.
	random               *rand.Rand
	groups               map[uint64]*group
	stored               map[uint64][]byte // the states of groups that are not open
	awake                map[*group]struct{}
	touched              []*group
	early                []earlyMessage
	shunned              []mesh.NodeID
	turns                map[mesh.NodeID][]*group // those that have held back its answers
	lastTurn             map[mesh.NodeID]time.Time
	allLoaded            int
	allLogBytes          int64
	diskAlarm, diskShort bool
	writes, asides       int
	progress             time.Time // when a write last ended, or the first began
	stalled, stopped     bool
}

type earlyMessage struct {
	group   uint64
	message *pb.Message
	came    time.Time
}

// New returns replicas that take tasks, and carry them out after Start.
func New(o Options) *Replicas {
	return &Replicas{
		Options: o, wake: make(chan struct{}, 1), stopping: make(chan struct{}), sendings: make(chan struct{}, maxSendings),
		random: rand.New(rand.NewPCG(o.Seed, uint64(o.Self))), groups: map[uint64]*group{}, stored: o.Store.Logs(), awake: map[*group]struct{}{},
		intake: intake{room: make(chan struct{}, 1)}, turns: map[mesh.NodeID][]*group{}, lastTurn: map[mesh.NodeID]time.Time{},
		roomWarnings: o.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
	}
}

// Start removes the stored groups that are obsolete, and runs those that have been placed.
func (r *Replicas) Start(obsolete func(group uint64) bool) {
	for _, id := range slices.Concat(slices.Collect(maps.Keys(r.stored)), r.Store.Suspects()) {
		if id != persist.TopologyGroup && obsolete(id) {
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

func (r *Replicas) post(task func()) {
	r.mu.Lock()
	r.tasks = append(r.tasks, task)
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// in runs a task on a group, if this node has it.
func (r *Replicas) in(id uint64, task func(*group)) {
	r.post(func() {
		if g := r.groups[id]; g != nil {
			task(g)
			g.touch()
		}
	})
}

func (r *Replicas) loop() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for stopping := r.stopping; !r.stopped || r.writes+r.asides > 0; {
		select {
		case <-r.wake:
		case <-ticker.C:
			r.tick(time.Now())
		case <-stopping:
			r.stopped, stopping = true, nil
			for _, g := range r.groups {
				g.depose()
			}
		}
		r.mu.Lock()
		tasks := r.tasks
		r.tasks = nil
		r.mu.Unlock()
		for _, task := range tasks {
			task()
		}
		if r.processTouched(); r.giveTurns() {
			r.processTouched()
			r.post(func() {}) // there may be room for more by then
		}
	}
}

func (r *Replicas) processTouched() {
	for i := 0; i < len(r.touched); i++ {
		r.touched[i].process()
	}
	clear(r.touched)
	r.touched = r.touched[:0]
}

func (r *Replicas) tick(now time.Time) {
	if stalled := r.writes > 0 && now.Sub(r.progress) > stallLimit; stalled != r.stalled {
		r.Log.Warn().Bool("stalled", stalled).Msg("while its disk does not answer, the node keeps away from the cluster")
		r.stalled = stalled
		r.Mesh.Mute(stalled)
	}
	r.early = slices.DeleteFunc(r.early, func(e earlyMessage) bool { return now.Sub(e.came) > time.Second })
	r.lookAtDisk()
	campaigns := 0
	for g := range r.awake {
		if g.leads() {
			g.guard(g.tickLeader)
		} else if g.campaignAt.IsZero() {
			delete(r.awake, g)
		} else if !now.Before(g.campaignAt) && (campaigns < campaignsPerTick || g.id == persist.TopologyGroup) {
			campaigns++
			g.guard(g.campaign)
		}
	}
}

// write runs done on the loop once the write is committed.
func (r *Replicas) write(write func(persist.ReplicaWriter), done func()) {
	if r.writes++; r.writes == 1 {
		r.progress = time.Now()
	}
	r.Store.WriteLater(write, func() {
		r.post(func() {
			r.writes, r.progress = r.writes-1, time.Now()
			done()
		})
	})
}

// aside is write for slow work that is not the committer's.
func (r *Replicas) aside(work, done func()) {
	r.asides++
	r.working.Go(func() {
		work()
		r.post(func() {
			r.asides--
			done()
		})
	})
}

// Place says where a group should be, which may or may not be here. The
// placement must be stored already: a replica that it removes must not come back.
func (r *Replicas) Place(id uint64, p Placement) { r.post(func() { r.place(id, p) }) }

func (r *Replicas) place(id uint64, p Placement) {
	g, self := r.groups[id], r.own(p.Replicas)
	if stored := r.stored[id]; g == nil && (self != 0 || r.hasRemains(id)) {
		delete(r.stored, id)
		g = r.open(id, p, stored)
		for _, e := range r.early {
			if e.group == id {
				g.step(e.message)
			}
		}
	}
	if g != nil {
		g.want = p
		g.rouse()
	}
}

// hasRemains is about a group that is not open. One that is damaged may have data, and have lost its state.
func (r *Replicas) hasRemains(id uint64) bool {
	return r.stored[id] != nil || r.Store.Damaged(id) != nil
}

func (r *Replicas) own(ids []ID) ID {
	if i := slices.IndexFunc(ids, func(id ID) bool { return id.Node() == r.Self }); i >= 0 {
		return ids[i]
	}
	return 0
}

// Remove discards a group that has been deleted.
func (r *Replicas) Remove(id uint64) {
	r.post(func() {
		if g := r.groups[id]; g != nil {
			g.want, g.excluded = Placement{}, true
			g.depose()
			g.touch()
		} else if r.hasRemains(id) {
			delete(r.stored, id)
			damage := r.Store.Damaged(id)
			r.write(func(w persist.ReplicaWriter) { w.Wipe(id) }, func() { r.Store.Mended(id, damage) })
		}
	})
}

// Observe tells of a group's members as its leader has them. A replica that is
// no longer wanted stays until it is not among them.
func (r *Replicas) Observe(id uint64, members []Member) {
	r.in(id, func(g *group) {
		g.excluded = len(g.want.Replicas) == 0 || !slices.ContainsFunc(members, func(m Member) bool { return m.ID == g.log.Self })
	})
}

// Shun says which nodes should lead nothing.
func (r *Replicas) Shun(nodes []mesh.NodeID) {
	r.post(func() {
		if !slices.Equal(r.shunned, nodes) {
			r.shunned = nodes
			for _, g := range r.groups {
				g.rouse()
			}
		}
	})
}

func (r *Replicas) shuns(node mesh.NodeID) bool { return slices.Contains(r.shunned, node) }

// Transfer asks the node that leads a group to hand it to another.
func (r *Replicas) Transfer(id uint64, from, to mesh.NodeID) {
	r.Mesh.Send(from, mesh.TransferFrame, binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(nil, id), uint16(to)))
}

// Propose offers a proposal to the topology's leader. It may be lost.
func (r *Replicas) Propose(proposal []byte) {
	r.in(persist.TopologyGroup, func(g *group) { _ = g.propose(append(make([]byte, floorSize), proposal...)) })
}

// ReadIndex asks the topology's leader how far it has committed. The request may be lost.
func (r *Replicas) ReadIndex(token []byte) {
	r.in(persist.TopologyGroup, func(g *group) {
		if g.lead != 0 {
			g.node.ReadIndex(token)
		}
	})
}

// Promises counts the writes with votes or entries.
func (r *Replicas) Promises() uint64 { return r.promises.Load() }

// PeerChanged tells of a link that came up or went down.
func (r *Replicas) PeerChanged(node mesh.NodeID, up bool) {
	r.post(func() {
		for _, g := range r.groups {
			g.guard(func() { g.peerChanged(node, up) })
		}
	})
}

// Receive takes the frames that start with a group's id.
func (r *Replicas) Receive(from mesh.NodeID, kind mesh.Kind, payload []byte) error {
	if len(payload) < 8 || kind == mesh.TransferFrame && len(payload) != 8+2 {
		return errBadFrame
	}
	id, rest := binary.BigEndian.Uint64(payload), payload[8:]
	switch kind {
	case mesh.ResignFrame:
		r.in(id, func(g *group) { g.guard(func() { g.forgetLeader(from) }) })
	case mesh.TransferFrame:
		r.in(id, func(g *group) {
			g.heir = mesh.NodeID(binary.BigEndian.Uint16(rest))
			g.rouse()
		})
	default:
		m, err := decodeMessage(rest)
		if err != nil {
			return err
		}
		r.receiveMessage(id, m, len(rest))
	}
	return nil
}

func (r *Replicas) receiveMessage(id uint64, m *pb.Message, size int) {
	if len(m.Entries) == 0 || id == persist.TopologyGroup {
		size = 0
	} else if !r.intake.admit(size) {
		return
	}
	r.post(func() {
		if g := r.groups[id]; g != nil {
			g.receive(arrival{m, size})
		} else if r.intake.release(size); len(r.early) < maxEarly && len(m.Entries) == 0 {
			r.early = append(r.early, earlyMessage{id, m, time.Now()})
		}
	})
}
