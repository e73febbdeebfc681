// Package cluster makes a node one of several that serve the same topology and
// queues. Package mesh connects them, replica runs Raft, relay carries requests
// to each queue's leader, and bodies carries large message bodies. This package
// has what the topology's group decides besides the topology: the members, the
// cluster's level, and where each queue is.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/cluster/bodies"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/relay"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

const (
	tickInterval = 50 * time.Millisecond
	// startPatience is how long a member that starts waits to be current, before it serves what it can.
	startPatience = 5 * time.Second
	// stopPatience bounds each step of a clean stop.
	stopPatience = 2 * time.Second

	usualLogForTheAbsent = 64 << 20
)

// Options is what a Node is made from.
type Options struct {
	Name    string
	Network mesh.Network
	// Listen is the address that Network listens on, and Peers those of the first members, or of any.
	Listen string
	Peers  []string
	Store  *persist.Store
	Log    zerolog.Logger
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

// identity is who a node is. It is stored, and never replicated.
type identity struct {
	Cluster string
	Self    mesh.NodeID
	Boot    uint64
	// Name and Port are what it was first started with.
	Name, Port string
	// Contacts are the members when it joined, for as long as it has no topology.
	Contacts map[mesh.NodeID]string
	// Counts are as they were at the start. countState has the present ones.
	Counts *promiseCounts `cbor:",omitempty"`
	// Generation is as in Member.
	Generation uint64 `cbor:",omitempty"`
}

// claim refuses a name or a port by which the others do not know the node.
func (i *identity) claim(name, listen string) error {
	_, port, _ := net.SplitHostPort(listen)
	i.Name, i.Port = cmp.Or(i.Name, name), cmp.Or(i.Port, port)
	if i.Name != name {
		return fmt.Errorf("the cluster knows this node as %s, not %s: give --node %[1]s", i.Name, name)
	} else if i.Port != port {
		return fmt.Errorf("this node's peers reach it on port %s, not %s: to move it, add a new node and forget this one", i.Port, port)
	}
	return nil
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

	// mu guards the rest. Lock order: a vhost's lock, a stand-in's, mu.
	mu sync.Mutex
	// news closes, and is made anew, at any change that someone may wait for.
	news              chan struct{}
	serving, replaced bool
	topologyIsDamaged bool
	isRenewing        bool
	yieldedAt         time.Time
	expelled          error // why the cluster has no place for it, or nil
	downSince         map[mesh.NodeID]time.Time
	machineState
	submitState
	leaseState
	stewardState
	callState
	alarmState
	countState
}

// Start founds or joins a cluster, unless the node is in one. ctx ends the wait for its peers.
func Start(ctx context.Context, o Options) (*Node, error) {
	isNew := !o.Store.IsMember()
	o.Store.ScatterBlobIDs()
	o.knows = cmp.Or(o.knows, mesh.LatestLevel)
	mayRenew := !isNew // a copy that is unreadable as it comes is no damage
	var unreadable error
	for {
		n := &Node{options: o, started: time.Now(), news: make(chan struct{}), downSince: map[mesh.NodeID]time.Time{}}
		n.ctx, n.cancel = context.WithCancel(context.Background())
		err := n.open(ctx, unreadable)
		if err == nil {
			err = n.awaitReady(ctx, isNew)
		}
		if err == nil {
			return n, nil
		}
		n.stop()
		switch {
		case errors.Is(err, errReplaced):
			unreadable = nil
		case mayRenew && errors.As(err, new(unreadableError)):
			unreadable = err
			mayRenew = false
		default:
			return nil, err
		}
	}
}

var errReplaced = errors.New("the topology was replaced")

// open is told why the last try could not restore the topology, if it could not.
func (n *Node) open(ctx context.Context, unreadable error) (err error) {
	o := n.options
	if n.mesh, err = mesh.Listen(o.Network, o.knows, o.Log); err != nil {
		return fmt.Errorf("cannot listen for the cluster: %w", err)
	}
	var founder *Member
	if o.Store.IsMember() {
		err = n.loadIdentity(ctx, unreadable)
	} else {
		founder, err = n.enter(ctx)
	}
	if err == nil {
		err = n.claim(o.Name, o.Listen)
	}
	if err != nil {
		return err
	}
	n.Boot++
	n.bodies = bodies.New(n.mesh, o.Store)
	n.relay = relay.New(relay.Options{
		Mesh: n.mesh, Bodies: n.bodies, Store: o.Store, Queues: o.Topology.Queues, Log: o.Log, Cluster: n.Cluster, Self: n.Self, Boot: n.Boot,
		Observed:   func(id uint64, members []replica.Member) { n.replicas.Observe(id, members) },
		Configured: func() { n.untidy.Store(true) }, Deleted: n.unplace, Repair: n.repair,
	})
	n.replicas = replica.New(replica.Options{
		Store: o.Store, Mesh: n.mesh, Self: n.Self, Log: o.Log, Seed: rand.Uint64(), Machine: (*machine)(n),
		Lead: n.relay.Lead, MembersChanged: n.relay.MembersChanged, LogForTheAbsent: cmp.Or(o.LogForTheAbsent, usualLogForTheAbsent),
		Disk: n.diskRoom, Bodies: n.bodies, Broken: n.rebuildLater,
	})
	if err := n.restore(founder); err != nil {
		return err
	}
	n.mesh.Start(mesh.Membership{
		Cluster: n.Cluster, Self: n.Self, Receive: n.receive, Changed: n.peerChanged,
		Expelled: n.expel, Start: n.loadCounts(), IsOutdated: n.isOutdated,
	})
	n.mesh.Handle(mesh.ForJoining, n.admit)
	n.mesh.Handle(mesh.ForHTTP, n.acceptHTTP)
	(*machine)(n).Stored()
	n.claimReplicas()
	lastID := n.topology.LastQueueID()
	n.replicas.Start(func(id uint64) bool { return id <= lastID && n.placements[id] == nil })
	n.watchForDamage()
	n.working.Go(n.tickLoop)
	n.working.Go(n.countLoop)
	return nil
}

// awaitReady has a new member wait until it votes, and a while for its peers,
// so that what is declared first is as safe as the rest.
func (n *Node) awaitReady(ctx context.Context, isNew bool) error {
	patience := time.Now().Add(startPatience)
	if isNew {
		patience = patience.Add(startPatience)
	}
	for {
		n.mu.Lock()
		voters := n.voters()
		current := n.hasLease() && !n.hasOldQueues() && (!isNew || len(voters) >= len(n.options.Peers))
		n.serving = !n.replaced && (current || time.Now().After(patience)) && len(n.members) > 0 && (!isNew || voters[n.Self])
		serving, replaced, expelled := n.serving, n.replaced, n.expelled
		n.mu.Unlock()
		switch {
		case replaced:
			return errReplaced
		case expelled != nil:
			return expelled
		case serving:
			return nil
		}
		if err := sleep(ctx, tickInterval/5); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Topology returns the node's copy of the cluster's topology.
func (n *Node) Topology() *topology.Topology { return n.topology }

// OwnersAfter returns where the numbers of this boot's connections start. They stay exact in JSON.
func (n *Node) OwnersAfter() vhost.Owner {
	return vhost.Owner(n.Self)<<ownerShift | vhost.Owner(n.Boot%32)<<32
}

const ownerShift = 37

// Close hands over what the node leads, if it can in a few seconds, and stops
// it and its topology. Its clients should have gone.
func (n *Node) Close() {
	within := func(done func() bool) {
		for limit := time.Now().Add(stopPatience); !done() && time.Now().Before(limit) && n.hasLease() && n.ctx.Err() == nil; {
			time.Sleep(tickInterval / 5)
		}
	}
	within(n.relay.Idle)
	n.mu.Lock()
	n.stopping = true
	n.shun()
	n.mu.Unlock()
	within(n.hasLeft)
	n.stop()
}

func (n *Node) stop() {
	n.cancel()
	n.stopRebuilding()
	if n.mesh != nil {
		n.mesh.Close()
	}
	if n.replicas != nil {
		n.replicas.Close()
		n.relay.Close()
		n.bodies.Close()
	}
	n.working.Wait()
	if n.topology != nil {
		n.topology.Close()
	}
}

// expel ends the work of a node that the cluster has no place for. If it is still starting, Start returns why.
func (n *Node) expel(why error) {
	n.mu.Lock()
	serving := n.serving
	isFirst := n.expelled == nil && n.ctx.Err() == nil
	n.expelled = why
	n.mu.Unlock()
	n.cancel()
	if !serving || !isFirst {
		return
	}
	n.options.Log.Error().Err(why).Msg("the node serves no more")
	n.options.Removed()
}

// announce needs the lock.
func (n *Node) announce() {
	close(n.news)
	n.news = make(chan struct{})
}

// await waits until done, which is called under the lock, or the limit.
func (n *Node) await(limit time.Time, done func() bool) bool {
	timer := time.NewTimer(time.Until(limit))
	defer timer.Stop()
	for {
		n.mu.Lock()
		finished, news := done(), n.news
		n.mu.Unlock()
		if finished {
			return true
		}
		select {
		case <-news:
		case <-timer.C:
			return false
		case <-n.ctx.Done():
			return false
		}
	}
}

func (n *Node) receive(from mesh.NodeID, kind mesh.Kind, payload []byte) error {
	switch kind {
	case mesh.RaftFrame, mesh.ResignFrame, mesh.TransferFrame:
		return n.replicas.Receive(from, kind, payload)
	case mesh.RequestsFrame, mesh.EventsFrame, mesh.ReportsFrame, mesh.PieceFrame:
		return n.relay.Receive(from, kind, payload)
	case mesh.AppliedFrame, mesh.SettledFrame:
		return n.receiveProgress(from, kind, payload)
	case mesh.CallFrame, mesh.AnswerFrame:
		return n.receiveCall(from, kind, payload)
	case mesh.ReplyFrame:
		return n.receiveReply(payload)
	case mesh.AlarmsFrame:
		return n.receiveAlarms(from, payload)
	case mesh.LoanFrame, mesh.LoanAnswerFrame, mesh.LoanEndFrame:
		return n.bodies.Receive(from, kind, payload)
	case mesh.PromiseCountFrame:
		return n.receiveCount(from, payload)
	case mesh.LevelFrame:
		return n.receiveLevel(payload)
	}
	return nil // it is of a later release
}

func (n *Node) peerChanged(node mesh.NodeID, up bool) {
	n.replicas.PeerChanged(node, up)
	n.relay.PeerChanged(node, up)
	if !up {
		n.bodies.PeerLost(node)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.downSince[node] = time.Now(); n.ctx.Err() == nil && n.members[node] != nil {
		event, state := n.options.Log.Warn(), "down"
		if up {
			event, state = n.options.Log.Info(), "up"
		}
		if via := n.members[n.mesh.Via(node)]; via != nil {
			event, state = n.options.Log.Warn(), "up, but only through "+via.Name
		}
		event.Str("node", n.members[node].Name).Msg("a cluster node is " + state)
	}
	n.shareAlarms(node, up)
	n.tellCount(node)
	n.untidy.Store(true)
	n.announce()
}

func (n *Node) tickLoop() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for ticks := 0; n.ctx.Err() == nil; ticks++ {
		n.mu.Lock()
		n.tickLease(ticks%5 == 0)
		n.resend(false)
		n.tickSteward()
		n.yieldTopology()
		n.tickRenewal()
		n.mu.Unlock()
		n.tickHandOvers()
		select {
		case <-ticker.C:
		case <-n.ctx.Done():
		}
	}
}
