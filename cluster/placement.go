package cluster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// placement says where a queue is: on replicas, or only on its home, during one boot of that.
type placement struct {
	replica.Placement
	Home mesh.NodeID `cbor:",omitempty"`
	Boot uint64      `cbor:",omitempty"`

	queue *vhost.Queue
}

func (p *placement) nodes() (nodes []mesh.NodeID) {
	for _, id := range p.Replicas {
		nodes = append(nodes, id.Node())
	}
	return nodes
}

// move puts a queue on other nodes, unless it has moved since the given generation.
type move struct {
	Queue, Generation uint64
	Nodes             []mesh.NodeID
	// Forced makes the first of them the only voter, with whatever it has.
	Forced bool `cbor:",omitempty"`
}

// placer is a Node as its topology sees it.
type placer Node

func (p *placer) Leased() bool { return (*Node)(p).Leased() }

func (p *placer) Submit(commands []byte) (*topology.Applied, error) {
	out := (*Node)(p).submit(proposal{Topology: commands})
	return out.applied, out.err
}

func (p *placer) Place(q *vhost.Queue) vhost.StandIn {
	n, id := (*Node)(p), q.ID()
	standIn := n.relay.NewProxy(q)
	n.mu.Lock()
	defer n.mu.Unlock()
	place := n.placements[id]
	if place == nil {
		place = n.firstPlacement(q)
		n.placements[id] = place
		n.store(storedKey(placementKind, id), place)
	}
	switch place.queue = q; {
	case place.Home == 0:
		n.placeLater(id, place)
		return standIn
	case place.Home == n.Self && place.Boot == n.Boot:
		n.after = append(n.after, func() { n.relay.LeadAlone(id) })
	case place.Home == n.Self:
		n.oldQueues++
	}
	if n.homed[place.Home] == nil {
		n.homed[place.Home] = map[uint64]*placement{}
	}
	n.homed[place.Home][id] = place
	return standIn
}

func (n *Node) placeLater(id uint64, p *placement) {
	group := p.Placement
	n.after = append(n.after, func() { n.replicas.Place(id, group) })
}

// firstPlacement depends only on what every node knows. The first node, which
// will lead, is the client's; the queues of an import are spread.
func (n *Node) firstPlacement(q *vhost.Queue) *placement {
	by, nodes := n.applying, []mesh.NodeID{n.Self} // a founder's queues start where they are
	if by != nil && q.Replicas() == 0 {
		return &placement{Home: by.Node, Boot: by.Boot}
	}
	if by != nil {
		nodes = n.eligible()
		turn := int(q.ID() % uint64(len(nodes)))
		nodes = slices.Concat(nodes[turn:], nodes[:turn])
		rank := func(id mesh.NodeID) int {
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
		slices.SortStableFunc(nodes, func(a, b mesh.NodeID) int { return cmp.Compare(rank(a), rank(b)) })
		nodes, by.placed = nodes[:min(len(nodes), n.replicasOf(q))], by.placed+1
	}
	p := &placement{Placement: replica.Placement{Generation: 1}}
	for _, node := range nodes {
		p.Replicas = append(p.Replicas, replica.NewID(node, p.Generation))
	}
	p.Founders = p.Replicas
	return p
}

// eligible returns the members that may have replicas, in order.
func (n *Node) eligible() []mesh.NodeID {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.members)), func(id mesh.NodeID) bool { return n.members[id].State >= Leaving })
}

func (n *Node) unplace(id uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.placements[id]
	if delete(n.placements, id); p.Home == n.Self && p.Boot != n.Boot {
		n.oldQueues--
	}
	if delete(n.homed[p.Home], id); len(n.homed[p.Home]) == 0 {
		delete(n.homed, p.Home)
	}
	n.store(storedKey(placementKind, id), nil)
	n.after = append(n.after, func() { n.replicas.Remove(id) })
}

func (n *Node) move(m move) {
	p := n.placements[m.Queue]
	if n.untidy.Store(true); p == nil || p.Home != 0 || p.Generation != m.Generation || len(m.Nodes) == 0 {
		return
	}
	old := p.Replicas
	p.Generation, p.Replicas = p.Generation+1, nil
	for _, node := range m.Nodes {
		id := replica.NewID(node, p.Generation)
		if i := slices.IndexFunc(old, func(id replica.ID) bool { return id.Node() == node }); i >= 0 && !m.Forced {
			id = old[i]
		}
		p.Replicas = append(p.Replicas, id)
	}
	if m.Forced {
		p.Founders = p.Replicas[:1]
	}
	n.store(storedKey(placementKind, m.Queue), p)
	n.placeLater(m.Queue, p)
}
