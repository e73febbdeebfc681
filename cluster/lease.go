package cluster

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/wire"
)

// A node's lease says that its topology lacks no change that anyone has been
// told of. It asks the leader how far the leader has applied the log. Once it
// has applied as much, it has the lease, counted from the asking. A change is settled
// when every node has applied it, or cannot have a lease from before the leader
// did. Only then is its client answered.
const (
	leaseTime = 2 * time.Second
	// longestLease is how long the leader takes one to last, as clocks' rates may differ by a tenth.
	longestLease = leaseTime + leaseTime/10
	// leasePatience is how long publishers wait for a lease that has run out.
	leasePatience = 3 * time.Second
	// A node that has a lease asks for the next after so many ticks.
	ticksPerLeaseRound = 5
)

type leaseState struct {
	leaseUntil atomic.Int64 // an uptime
	// leaseUntilWall is the same in Unix nanoseconds, as the monotonic clock may stand still during a suspend.
	leaseUntilWall atomic.Int64
	grants         []grant

	// applied and settled are indexes of the topology's log.
	applied uint64
	settled uint64

	topologyLeader   mesh.NodeID      // 0 while none is known
	topologyReplicas []replica.Member // as that has them

	// Only the leader uses the rest.
	ledSince  time.Time
	unsettled []application
	followers map[mesh.NodeID]*follower
}

// grant becomes a lease once its index is applied.
type grant struct {
	index       uint64
	askedAt     time.Duration // an uptime
	askedAtWall int64
}

// application is when the leader applied the log through an index.
type application struct {
	index uint64
	at    time.Duration // an uptime
}

type follower struct {
	applied uint64
	askedAt time.Time // for a lease
	awaits  uint64    // the index of its last proposal
}

func (n *Node) uptime() time.Duration { return time.Since(n.started) }

func (n *Node) wallClock() int64 { return n.options.Topology.Queues.Clock.Now().UnixNano() }

func (n *Node) hasLease() bool {
	return int64(n.uptime()) < n.leaseUntil.Load() && n.wallClock() < n.leaseUntilWall.Load()
}

// Leased reports whether the node's topology is surely current. If the lease has just run out, it waits a while.
func (n topologyCluster) Leased() bool {
	if n.hasLease() {
		return true
	}
	ranOutAt := n.started.Add(time.Duration(n.leaseUntil.Load()))
	return n.await(ranOutAt.Add(leasePatience), n.hasLease)
}

// tickLease needs n.mu. In a round, it asks and tells even if nothing has changed.
func (n *Node) tickLease(isRound bool) {
	if isRound || !n.hasLease() {
		n.replicas.ReadIndex(n.newToken())
		n.tellApplied()
	}
	n.settle(isRound)
}

// A token comes back with the leader's answer. It has who asked, and when by both clocks.

func (n *Node) tokenPrefix() []byte {
	prefix := binary.BigEndian.AppendUint16(nil, uint16(n.Self))
	return binary.BigEndian.AppendUint64(prefix, n.Boot)
}

func (n *Node) newToken() []byte {
	token := binary.BigEndian.AppendUint64(n.tokenPrefix(), uint64(n.uptime()))
	return binary.BigEndian.AppendUint64(token, uint64(n.wallClock()))
}

func (n machine) Confirmed(token []byte, index uint64) {
	times, isOfThisBoot := bytes.CutPrefix(token, n.tokenPrefix())
	if !isOfThisBoot || len(times) != 8+8 {
		return
	}
	g := grant{
		index:       index,
		askedAt:     time.Duration(binary.BigEndian.Uint64(times)),
		askedAtWall: int64(binary.BigEndian.Uint64(times[8:])),
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.grants = append(n.grants, g)
	n.takeGrants()
}

// takeGrants extends the lease by those whose index is applied. It needs n.mu.
func (n *Node) takeGrants() {
	hadLease := n.hasLease()
	for _, g := range n.grants {
		until := int64(g.askedAt + leaseTime)
		if g.index <= n.applied && !n.mustRestart && until >= n.leaseUntil.Load() {
			n.leaseUntilWall.Store(g.askedAtWall + int64(leaseTime))
			n.leaseUntil.Store(until)
		}
	}
	isUsedOrExpired := func(g grant) bool { return g.index <= n.applied || g.askedAt+leaseTime < n.uptime() }
	n.grants = slices.DeleteFunc(n.grants, isUsedOrExpired)
	if !hadLease && n.hasLease() {
		n.broadcast()
	}
}

// noteApplied needs n.mu.
func (n *Node) noteApplied(index uint64) {
	n.applied = index
	if n.topologyLeader == n.Self {
		n.unsettled = append(n.unsettled, application{index: index, at: n.uptime()})
	}
	n.takeGrants()
	n.tellApplied()
	n.settle(false)
	n.broadcast()
}

// tellApplied needs n.mu.
func (n *Node) tellApplied() {
	if n.topologyLeader != 0 && n.topologyLeader != n.Self {
		n.mesh.Send(n.topologyLeader, mesh.AppliedFrame, wire.Encode(progress{Index: n.applied}))
	}
}

func (n *Node) receiveSettled(from mesh.NodeID, p progress) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.noteSettled(p.Index)
	if from == n.topologyLeader {
		n.topologyReplicas = p.Replicas
	}
	n.restartIfSuperseded(p.Replicas)
}

// noteSettled needs n.mu.
func (n *Node) noteSettled(index uint64) {
	if index > n.settled {
		n.settled = index
		n.broadcast()
	}
}

// voters returns the nodes that vote on the topology. It needs n.mu.
func (n *Node) voters() map[mesh.NodeID]bool {
	voters := map[mesh.NodeID]bool{}
	for _, m := range n.topologyReplicas {
		if m.Voter {
			voters[m.ID.Node()] = true
		}
	}
	return voters
}

// The leader's side.

// restartLeases follows a change of leader. A new one assumes that every node
// has just got a lease from the last. It needs n.mu.
func (n *Node) restartLeases() {
	n.ledSince = time.Now()
	n.followers = map[mesh.NodeID]*follower{}
	n.unsettled = []application{{index: n.applied, at: n.uptime()}}
	n.tickLease(true)
}

// follower needs n.mu.
func (n *Node) follower(id mesh.NodeID) *follower {
	if n.followers[id] == nil {
		n.followers[id] = &follower{askedAt: n.ledSince}
	}
	return n.followers[id]
}

func (n machine) Asked(by mesh.NodeID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.followers != nil {
		n.follower(by).askedAt = time.Now()
	}
}

// noteProposer has a node told at once when the log is settled through an index.
func (n *Node) noteProposer(id mesh.NodeID, index uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.followers != nil {
		n.follower(id).awaits = index
	}
}

func (n *Node) receiveApplied(from mesh.NodeID, p progress) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.topologyLeader == n.Self {
		n.follower(from).applied = p.Index
		n.settle(false)
	}
}

// settle has the leader work out how far the log is settled, and tell the nodes that wait for that. It needs n.mu.
func (n *Node) settle(tellAll bool) {
	if n.topologyLeader != n.Self {
		return
	}
	settled := n.appliedByLeaseHolders()
	for _, a := range n.unsettled {
		if n.uptime()-a.at > longestLease { // every lease from before it has run out
			settled = max(settled, a.index)
		}
	}
	n.unsettled = slices.DeleteFunc(n.unsettled, func(a application) bool { return a.index <= settled })
	if settled <= n.settled && !tellAll {
		return
	}
	before := n.settled
	n.noteSettled(settled)
	frame := wire.Encode(progress{Index: n.settled, Replicas: n.topologyReplicas})
	for _, id := range n.mesh.Connected() {
		if id != n.Self && (tellAll || n.follower(id).awaits > before) {
			n.mesh.Send(id, mesh.SettledFrame, frame)
		}
	}
}

// appliedByLeaseHolders returns how far all nodes that may have a lease have applied the log. It needs n.mu.
func (n *Node) appliedByLeaseHolders() uint64 {
	for i := range n.lastNode { // one that was removed, under any leader, may have a lease too
		n.follower(i + 1)
	}
	applied := n.applied
	for id, f := range n.followers {
		if id != n.Self && time.Since(f.askedAt) <= longestLease {
			applied = min(applied, f.applied)
		}
	}
	return applied
}
