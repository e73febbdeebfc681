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
// told of. It asks the leader how far the log is committed, and once it has
// applied that much it has the lease, counted from the asking. A change is
// settled when every node has applied it or cannot have a lease from before it.
const (
	leaseTime = 2 * time.Second
	// leaseMargin allows for clocks whose rates differ by a tenth.
	leaseMargin = leaseTime / 10
	// leasePatience is how long publishers wait for a lease that has run out.
	leasePatience = 3 * time.Second
)

type leaseState struct {
	leaseUntil atomic.Int64 // since the start
	// leaseUntilWall is the same in Unix nanoseconds, as the monotonic clock may stand still during a suspend.
	leaseUntilWall   atomic.Int64
	applied, settled uint64
	grants           []grant
	leader           mesh.NodeID
	group            []replica.Member // the topology's replicas, as its leader has them

	// The leader's own.
	history   []moment // when it applied what is not settled
	followers map[mesh.NodeID]*follower
	ledSince  time.Time
}

type moment struct {
	index uint64
	at    time.Duration // since the start
}

// grant becomes a lease once its index is applied.
type grant struct {
	moment       // of the asking
	wall   int64 // the same in Unix nanoseconds
}

type follower struct {
	applied uint64
	asked   time.Time
}

type progress struct {
	Index uint64
	Group []replica.Member `cbor:",omitempty"`
}

func (n *Node) hasLease() bool {
	return int64(time.Since(n.started)) < n.leaseUntil.Load() && n.wallClock() < n.leaseUntilWall.Load()
}

func (n *Node) wallClock() int64 { return n.options.Topology.Queues.Clock.Now().UnixNano() }

// Leased reports whether the node's topology is surely current. If the lease has just run out, it waits a while.
func (n *Node) Leased() bool {
	return n.hasLease() || n.await(n.started.Add(time.Duration(n.leaseUntil.Load())+leasePatience), n.hasLease)
}

func (n *Node) tokenPrefix() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint16(nil, uint16(n.Self)), n.Boot)
}

// All below but the machine's methods and receiveProgress need the lock.

func (n *Node) tickLease(full bool) {
	if full || !n.hasLease() {
		token := binary.BigEndian.AppendUint64(n.tokenPrefix(), uint64(time.Since(n.started)))
		n.replicas.ReadIndex(binary.BigEndian.AppendUint64(token, uint64(n.wallClock())))
		n.tellApplied()
	}
	n.settle(full)
}

func (m *machine) Confirmed(token []byte, index uint64) {
	n := (*Node)(m)
	if asked, ours := bytes.CutPrefix(token, n.tokenPrefix()); ours && len(asked) == 8+8 {
		n.mu.Lock()
		defer n.mu.Unlock()
		at := time.Duration(binary.BigEndian.Uint64(asked))
		wall := int64(binary.BigEndian.Uint64(asked[8:]))
		n.grants = append(n.grants, grant{moment{index, at}, wall})
		n.takeGrants()
	}
}

func (n *Node) takeGrants() {
	had := n.hasLease()
	n.grants = slices.DeleteFunc(n.grants, func(g grant) bool {
		until := int64(g.at + leaseTime)
		if g.index <= n.applied && !n.replaced && until >= n.leaseUntil.Load() {
			n.leaseUntilWall.Store(g.wall + int64(leaseTime))
			n.leaseUntil.Store(until)
		}
		return g.index <= n.applied || g.at+leaseTime < time.Since(n.started)
	})
	if !had && n.hasLease() {
		n.announce()
	}
}

func (n *Node) noteApplied(index uint64) {
	if n.applied = index; n.leader == n.Self {
		n.history = append(n.history, moment{index, time.Since(n.started)})
	}
	n.takeGrants()
	n.tellApplied()
	n.settle(false)
	n.announce()
}

func (n *Node) tellApplied() {
	if n.leader != 0 && n.leader != n.Self {
		n.mesh.Send(n.leader, mesh.AppliedFrame, wire.Encode(progress{Index: n.applied}))
	}
}

// startLeading assumes that every node has just got a lease from the last leader.
func (n *Node) startLeading() {
	n.followers, n.ledSince, n.history = map[mesh.NodeID]*follower{}, time.Now(), []moment{{n.applied, time.Since(n.started)}}
	n.tickLease(true)
}

func (n *Node) follower(id mesh.NodeID) *follower {
	if n.followers[id] == nil {
		n.followers[id] = &follower{asked: n.ledSince}
	}
	return n.followers[id]
}

func (m *machine) Asked(by mesh.NodeID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.followers != nil {
		(*Node)(m).follower(by).asked = time.Now()
	}
}

func (n *Node) settle(tellAnyway bool) {
	if n.leader != n.Self {
		return
	}
	settled := n.applied
	for id := range n.lastNode { // one that was removed, under any leader, may have a lease too
		n.follower(id + 1)
	}
	for id, f := range n.followers {
		if id != n.Self && time.Since(f.asked) <= leaseTime+leaseMargin {
			settled = min(settled, f.applied)
		}
	}
	n.history = slices.DeleteFunc(n.history, func(m moment) bool {
		if time.Since(n.started)-m.at > leaseTime+leaseMargin {
			settled = max(settled, m.index)
		}
		return m.index <= settled
	})
	if settled > n.settled || tellAnyway {
		n.noteSettled(settled)
		frame := wire.Encode(progress{n.settled, n.group})
		for _, id := range n.mesh.Connected() {
			if id != n.Self {
				n.mesh.Send(id, mesh.SettledFrame, frame)
			}
		}
	}
}

func (n *Node) noteSettled(index uint64) {
	if index > n.settled {
		n.settled = index
		n.announce()
	}
}

func (n *Node) receiveProgress(from mesh.NodeID, kind mesh.Kind, payload []byte) error {
	var p progress
	if err := wire.Decode(payload, &p); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case kind == mesh.SettledFrame:
		if n.noteSettled(p.Index); from == n.leader {
			n.group = p.Group
		}
		n.restartIfSuperseded(p.Group)
	case n.leader == n.Self:
		n.follower(from).applied = p.Index
		n.settle(false)
	}
	return nil
}

func (n *Node) voters() map[mesh.NodeID]bool {
	voters := map[mesh.NodeID]bool{}
	for _, m := range n.group {
		if m.Voter {
			voters[m.ID.Node()] = true
		}
	}
	return voters
}
