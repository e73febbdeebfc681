package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster/bodies"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/relay"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/clock"
)

const (
	// startPatience is how long a member that starts waits to be current, before it serves what it can.
	startPatience = 5 * time.Second
	// stopPatience bounds each step of a clean stop.
	stopPatience = 2 * time.Second
	pollInterval = 10 * time.Millisecond

	usualLogForTheAbsent = 64 << 20
	// deferredShare of the queues' memory is how much the replicas may hold of entries that are not replayed.
	deferredShare = 16
)

var errMustRestart = errors.New("the topology was replaced")

// Start founds or joins a cluster, unless the node is in one. ctx ends the wait for its peers.
func Start(ctx context.Context, o Options) (*Node, error) {
	isNew := !o.Store.IsMember()
	o.Store.ScatterBlobIDs()
	o.knows = cmp.Or(o.knows, mesh.LatestLevel)
	mayRenew := !isNew // a copy that is unreadable as it comes is no damage
	var unreadable error
	for {
		n, err := startOnce(ctx, o, isNew, unreadable)
		switch {
		case errors.Is(err, errMustRestart):
			unreadable = nil
		case mayRenew && errors.As(err, new(unreadableError)):
			unreadable = err
			mayRenew = false
		default:
			return n, err
		}
	}
}

// startOnce is told why the last try could not restore the topology, if it could not.
func startOnce(ctx context.Context, o Options, isNew bool, unreadable error) (*Node, error) {
	n := &Node{options: o, started: time.Now(), changed: make(chan struct{}), peerChangedAt: map[mesh.NodeID]time.Time{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	err := n.open(ctx, unreadable)
	if err == nil {
		err = n.awaitReady(ctx, isNew)
	}
	if err != nil {
		n.stop()
		return nil, err
	}
	return n, nil
}

func (n *Node) open(ctx context.Context, unreadable error) (err error) {
	o := n.options
	n.mesh, err = mesh.Listen(o.Network, o.knows, o.Log)
	if err != nil {
		return fmt.Errorf("cannot listen for the cluster: %w", err)
	}
	var founder *Member
	if o.Store.IsMember() {
		err = n.loadIdentity(ctx, unreadable)
	} else {
		founder, err = n.foundOrJoin(ctx)
	}
	if err != nil {
		return err
	}
	if err := n.keepNameAndPort(o.Name, o.Listen); err != nil {
		return err
	}
	n.Boot++
	n.makeParts()
	if err := n.restore(founder); err != nil {
		return err
	}
	n.startParts()
	return nil
}

// keepNameAndPort takes those of the first start, and from then on refuses others, by which its peers do not know the node.
func (i *identity) keepNameAndPort(name, listen string) error {
	_, port, _ := net.SplitHostPort(listen)
	i.Name = cmp.Or(i.Name, name)
	i.Port = cmp.Or(i.Port, port)
	if i.Name != name {
		return fmt.Errorf("the cluster knows this node as %s, not %s: give --node %[1]s", i.Name, name)
	}
	if i.Port != port {
		return fmt.Errorf("this node's peers reach it on port %s, not %s: to move it, add a new node and forget this one", i.Port, port)
	}
	return nil
}

func (n *Node) makeParts() {
	o := n.options
	n.bodies = bodies.New(n.mesh, o.Store)
	n.relay = relay.New(relay.Options{
		Mesh:       n.mesh,
		Bodies:     n.bodies,
		Store:      o.Store,
		Queues:     o.Topology.Queues,
		Log:        o.Log,
		Cluster:    n.Cluster,
		Self:       n.Self,
		Boot:       n.Boot,
		Observed:   func(id uint64, members []replica.Member) { n.replicas.Observe(id, members) },
		Awaited:    func(id uint64, waitOn func()) { n.replicas.Hasten(id, waitOn) },
		Configured: func() { n.mayHaveChores.Store(true) },
		Deleted:    n.unplace,
		Repair:     n.repair,
	})
	n.replicas = replica.New(replica.Options{
		Store:            o.Store,
		Mesh:             n.mesh,
		Bodies:           n.bodies,
		Self:             n.Self,
		Log:              o.Log,
		Seed:             rand.Uint64(),
		Machine:          machine{n},
		LogForTheAbsent:  cmp.Or(o.LogForTheAbsent, usualLogForTheAbsent),
		MaxDeferredBytes: int(o.Topology.Queues.Budget.Limit() / deferredShare),
		Disk:             n.diskRoom,
		Lead:             n.relay.Lead,
		MembersChanged:   n.relay.MembersChanged,
		Broken:           n.rebuildLater,
	})
}

// startParts follows the restoring of the topology.
func (n *Node) startParts() {
	n.mesh.Start(mesh.Membership{
		Cluster:    n.Cluster,
		Self:       n.Self,
		Receive:    n.receive,
		Changed:    n.peerChanged,
		Expelled:   n.expel,
		Start:      n.loadPromiseCounts(),
		IsOutdated: n.isOutdated,
	})
	n.mesh.Handle(mesh.ForJoining, n.answerEnquiry)
	n.mesh.Handle(mesh.ForHTTP, n.acceptHTTP)
	n.runAfterStore()
	n.claimReplicas()
	lastQueue := n.topology.LastQueueID()
	isDeleted := func(id uint64) bool { return id <= lastQueue && n.placements[id] == nil }
	n.replicas.Start(isDeleted)
	n.watchForDamage()
	n.working.Go(n.tickLoop)
	n.working.Go(n.promiseCountLoop)
}

// awaitReady has a new member wait until it votes, and a while for its peers,
// so that what is declared first is as safe as the rest.
func (n *Node) awaitReady(ctx context.Context, isNew bool) error {
	patience := startPatience
	if isNew {
		patience *= 2
	}
	limit := time.Now().Add(patience)
	for {
		serves, err := n.serveIfReady(isNew, limit)
		if serves || err != nil {
			return err
		}
		if !clock.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
}

// serveIfReady does not insist, after the limit, that the node is current and has its peers.
func (n *Node) serveIfReady(isNew bool, limit time.Time) (serves bool, _ error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.mustRestart {
		return false, errMustRestart
	}
	if n.expelled != nil {
		return false, n.expelled
	}
	isMember := len(n.members) > 0
	isCurrent := n.hasLease() && !n.hasQueuesToSweep()
	if isNew {
		voters := n.voters()
		isMember = isMember && voters[n.Self]
		isCurrent = isCurrent && len(voters) >= n.TargetSize()
	}
	n.serving = isMember && (isCurrent || time.Now().After(limit))
	return n.serving, nil
}

// BeginStop comes before the node's links and clients are ended. Their requests then have
// so long, all together. Otherwise each could wait anew for a leader that does not answer.
func (n *Node) BeginStop(grace time.Duration) { n.relay.GiveUpIn(grace) }

// Close hands over what the node leads, if it can in a few seconds, and stops
// it and its topology. Its clients should have gone.
func (n *Node) Close() {
	n.lingerUntil(n.relay.Idle)
	n.mu.Lock()
	n.stopping = true
	n.barLeaders()
	n.mu.Unlock()
	n.lingerUntil(n.hasHandedOver)
	n.stop()
}

// lingerUntil gives up early without a majority, as nothing can be finished then.
func (n *Node) lingerUntil(isDone func() bool) {
	limit := time.Now().Add(stopPatience)
	for !isDone() && time.Now().Before(limit) && n.hasLease() && n.ctx.Err() == nil {
		time.Sleep(pollInterval)
	}
}

// hasHandedOver reports whether a node that is stopping is home to no queue, and leads nothing that another could.
func (n *Node) hasHandedOver() bool {
	n.mu.Lock()
	isHome := len(n.byHome[n.Self]) > 0
	leadsTopology := n.topologyLeader == n.Self
	n.mu.Unlock()
	if isHome {
		return false
	}
	if isAlone := len(n.mesh.Connected()) <= 1; isAlone {
		return true
	}
	couldSucceed := func(m replica.Member) bool { return m.Voter && m.InSync && m.ID.Node() != n.Self }
	for _, q := range n.survey() {
		if q.leader == n.Self && slices.ContainsFunc(q.members, couldSucceed) {
			return false
		}
	}
	return !leadsTopology
}

// stop also takes a node that has started only in part.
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

// startAgain ends a boot whose topology will change no more. It needs n.mu.
func (n *Node) startAgain(why string) {
	if n.mustRestart {
		return
	}
	n.mustRestart = true
	n.leaseUntil.Store(0)
	if n.serving {
		n.options.Log.Warn().Msg(why)
		n.options.Restart()
	}
}
