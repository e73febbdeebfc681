// Package cluster makes a node one of several that serve the same topology and
// queues. Below it, package mesh connects the nodes, replica runs Raft, relay
// carries each request to its queue's leader, and bodies carries large message bodies.
//
// One Raft group has the topology, and what this package keeps beside it: the
// members, the cluster's level, and each queue's placement, which says on which
// nodes it should be. All of that changes only by a [proposal], which any node
// submits (submit.go) and every node applies (machine.go). A lease tells a node
// that its copy is current, and without one it confirms nothing (lease.go).
//
// A node founds or joins a cluster in join.go. The topology's leader proposes what
// follows from the members and the queues' settings (steward.go), and operate.go has
// what an operator asks for. Damage is dealt with in rebuild.go for a queue, and in
// renewal.go for the topology. stored.go and frames.go have what is stored and sent.
package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/cluster/bodies"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/relay"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

const tickInterval = 50 * time.Millisecond

// Options is what a Node is made from.
type Options struct {
	Name    string
	Network mesh.Network
	// Listen is the address that Network listens on, and Peers those of the first members, or of any.
	Listen string
	Peers  []string
	// Discovery, unless it is nil, takes the place of Peers.
	Discovery *Discovery
	// Waiting, unless it is nil, is told why, each time that the node cannot yet found or join its cluster.
	Waiting func(why error)
	Store   *persist.Store
	Log     zerolog.Logger
	// Topology lacks Cluster and Stored.
	Topology topology.Options
	// Seed is called, on a single node's topology, just before that founds a cluster.
	Seed func(*topology.Topology) error
	// Restart asks for the node to be closed and started again, as its stored
	// topology was replaced. Removed says that it is a member no more. Neither may block.
	Restart, Removed func()
	// DiskFreeLimit is that of the disk alarm, until Follow gives a monitor.
	DiskFreeLimit int64

	LogForTheAbsent int64      // tests lower it, to need snapshots
	knows           mesh.Level // tests lower it, to stand for an earlier release
}

// Node is a running member. It is safe for concurrent use.
type Node struct {
	identity
	options  Options
	mesh     *mesh.Mesh
	bodies   *bodies.Bodies
	replicas *replica.Replicas
	relay    *relay.Relay
	topology *topology.Topology
	started  time.Time
	ctx      context.Context
	cancel   func()
	working  sync.WaitGroup

	handOvers handOvers
	rebuilds  rebuilds

	// mu guards the rest, except what is atomic. Lock order: a vhost's lock, a proxy's, mu.
	mu sync.Mutex
	// changed closes, and is made anew, at any change that someone may await.
	changed  chan struct{}
	serving  bool // Start has found it ready
	stopping bool
	// mustRestart says that the topology in memory will change no more.
	mustRestart bool
	expelled    error // why the cluster has no place for it, or nil
	// peerChangedAt has when each peer last came up or went down.
	peerChangedAt map[mesh.NodeID]time.Time
	machineState
	submitState
	leaseState
	stewardState
	damageState
	callState
	alarmState
	countState
}

// Topology returns the node's copy of the cluster's topology.
func (n *Node) Topology() *topology.Topology { return n.topology }

// OwnersAfter returns where the numbers of this boot's connections start. They
// have the node, a few bits of the boot and a counter, and stay exact in JSON.
func (n *Node) OwnersAfter() vhost.Owner {
	const counterBits, bootBits = 32, 5
	node := vhost.Owner(n.Self) << (bootBits + counterBits)
	boot := vhost.Owner(n.Boot%(1<<bootBits)) << counterBits
	return node | boot
}

// broadcast wakes all who await. It needs n.mu.
func (n *Node) broadcast() {
	close(n.changed)
	n.changed = make(chan struct{})
}

// await reports whether isDone, which is called under n.mu, became true before the limit.
func (n *Node) await(limit time.Time, isDone func() bool) bool {
	timeout := time.After(time.Until(limit))
	for {
		n.mu.Lock()
		done := isDone()
		changed := n.changed
		n.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-timeout:
			return false
		case <-n.ctx.Done():
			return false
		}
	}
}

func (n *Node) peerChanged(node mesh.NodeID, up bool) {
	n.replicas.PeerChanged(node, up)
	n.relay.PeerChanged(node, up)
	if !up {
		n.bodies.PeerLost(node)
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	n.peerChangedAt[node] = time.Now()
	n.logPeer(node, up)
	if up {
		n.tellAlarms(node)
	} else {
		n.setPeerAlarms(node, resource.Alarms{})
	}
	n.tellPromiseCount(node)
	n.mayHaveChores.Store(true)
	n.broadcast()
}

// logPeer needs n.mu.
func (n *Node) logPeer(node mesh.NodeID, up bool) {
	m := n.members[node]
	if m == nil || n.ctx.Err() != nil {
		return
	}
	log := n.options.Log
	switch via := n.members[n.mesh.Via(node)]; {
	case via != nil:
		log.Warn().Str("node", m.Name).Msg("a cluster node is up, but only through " + via.Name)
	case up:
		log.Info().Str("node", m.Name).Msg("a cluster node is up")
	default:
		log.Warn().Str("node", m.Name).Msg("a cluster node is down")
	}
}

func (n *Node) tickLoop() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for ticks := 0; n.ctx.Err() == nil; ticks++ {
		n.mu.Lock()
		n.tickLease(ticks%ticksPerLeaseRound == 0)
		n.resendIfOverdue()
		n.tickSteward()
		n.yieldIfDamaged()
		n.renewIfDamaged()
		n.mu.Unlock()
		n.tickHandOvers()
		select {
		case <-ticker.C:
		case <-n.ctx.Done():
		}
	}
}
