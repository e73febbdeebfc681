package cluster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// Placements change while proposals are applied, so all of this file may depend
// only on what every node knows: never on who is up as this node sees it.

func (p *placement) isReplicated() bool { return p.Home == 0 }

func (p *placement) nodes() (nodes []mesh.NodeID) {
	for _, id := range p.Replicas {
		nodes = append(nodes, id.Node())
	}
	return nodes
}

// SharedJournal returns nil, as each queue has a Raft log of its own.
func (topologyCluster) SharedJournal() record.Journal { return nil }

// StoresTransient is true, as a node that restarts must still know what lives on the others.
func (topologyCluster) StoresTransient() bool { return true }

// Open places a queue that is declared or restored, and returns its proxy.
func (n topologyCluster) Open(q *vhost.Queue, settings queue.Settings, _ bool) backend.Queue {
	proxy := n.relay.NewProxy(q, settings)
	id := q.ID()
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.placements[id]
	if p == nil {
		p = n.firstPlacement(q)
		n.placements[id] = p
		n.store(storedKey(placementKind, id), p)
	}
	p.queue = q
	if p.isReplicated() {
		n.placeReplicas(id, p)
	} else {
		n.placeAtHome(id, p)
	}
	return proxy
}

// placeReplicas needs n.mu.
func (n *Node) placeReplicas(id uint64, p *placement) {
	group := p.Placement
	n.onceStored(func() { n.replicas.Place(id, group) })
}

// placeAtHome needs n.mu.
func (n *Node) placeAtHome(id uint64, p *placement) {
	if n.byHome[p.Home] == nil {
		n.byHome[p.Home] = map[uint64]*placement{}
	}
	n.byHome[p.Home][id] = p
	if n.isOfEarlierBoot(p) {
		n.queuesOfEarlierBoots++
	} else if p.Home == n.Self {
		n.onceStored(func() { n.relay.LeadAlone(id) })
	}
}

// isOfEarlierBoot reports whether a queue lived here, and died with this node's last stop.
func (n *Node) isOfEarlierBoot(p *placement) bool { return p.Home == n.Self && p.Boot != n.Boot }

// firstPlacement needs n.mu.
func (n *Node) firstPlacement(q *vhost.Queue) *placement {
	by := n.applying
	if by == nil { // a founder's queues start where they are
		return foundedOn([]mesh.NodeID{n.Self})
	}
	if q.Replicas() == 0 {
		return &placement{Home: by.Node, Boot: by.Boot}
	}
	// Among equals, each queue starts with another node.
	nodes := n.stayingMembers()
	turn := int(q.ID() % uint64(len(nodes)))
	nodes = slices.Concat(nodes[turn:], nodes[:turn])
	slices.SortStableFunc(nodes, func(a, b mesh.NodeID) int { return cmp.Compare(n.rank(a, by), n.rank(b, by)) })
	by.placed++
	return foundedOn(nodes[:min(len(nodes), n.replicasOf(q))])
}

// rank is lowest for the node that is best for a new queue, and will lead it. That
// is the client's, but for one queue only, so that those of an import are spread. It needs n.mu.
func (n *Node) rank(id mesh.NodeID, by *proposal) int {
	switch {
	case !slices.Contains(by.Up, id):
		return 3
	case n.members[id].State != Active:
		return 2
	case id != by.Node || by.placed > 0:
		return 1
	}
	return 0
}

func foundedOn(nodes []mesh.NodeID) *placement {
	p := &placement{Placement: replica.Placement{Generation: 1}}
	for _, node := range nodes {
		p.Replicas = append(p.Replicas, replica.NewID(node, p.Generation))
	}
	p.Founders = p.Replicas
	return p
}

// unplace is for a queue that is deleted.
func (n *Node) unplace(id uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.placements[id]
	delete(n.placements, id)
	if n.isOfEarlierBoot(p) {
		n.queuesOfEarlierBoots--
	}
	delete(n.byHome[p.Home], id)
	if len(n.byHome[p.Home]) == 0 {
		delete(n.byHome, p.Home)
	}
	n.store(storedKey(placementKind, id), nil)
	n.onceStored(func() { n.replicas.Remove(id) })
}

// applyMove needs n.mu. A node that keeps the queue keeps its replica, unless the move is forced.
func (n *Node) applyMove(m move) {
	n.mayHaveChores.Store(true)
	p := n.placements[m.Queue]
	if p == nil || !p.isReplicated() || p.Generation != m.Generation || len(m.Nodes) == 0 {
		return
	}
	p.Generation++
	var replicas []replica.ID // a new list, as others have the old one
	for _, node := range m.Nodes {
		id := p.ReplicaOn(node)
		if id == 0 || m.Forced {
			id = replica.NewID(node, p.Generation)
		}
		replicas = append(replicas, id)
	}
	p.Replicas = replicas
	if m.Forced {
		p.Founders = replicas[:1]
	}
	n.store(storedKey(placementKind, m.Queue), p)
	n.placeReplicas(m.Queue, p)
}

// applySweep is told which node has proposed it.
func (n *Node) applySweep(s sweep, by mesh.NodeID) *topology.Applied {
	var queues []*vhost.Queue
	n.mu.Lock()
	for _, id := range slices.Sorted(maps.Keys(n.byHome[s.Node])) {
		if p := n.placements[id]; p.Boot <= s.Boot {
			queues = append(queues, p.queue)
		}
	}
	n.mu.Unlock()
	wasGivenUp := s.Node == n.Self && s.Boot == n.Boot && by != n.Self
	return n.topology.Sweep(queues, wasGivenUp)
}
