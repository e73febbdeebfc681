package cluster

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
)

const (
	// deathLimit is how long a node may be down and keep the queues that live only on it.
	deathLimit   = 4 * time.Second
	tidyInterval = 250 * time.Millisecond
	movesAtOnce  = 1000
)

// The topology's leader is the steward: it proposes what the members and the
// queues' settings ask for. Each node also sweeps what its own past has left.
type stewardState struct {
	untidy    atomic.Bool
	tidying   bool
	tidiedAt  time.Time
	stopping  bool
	oldQueues int // those that lived here in an earlier boot
}

// tickSteward needs the lock.
func (n *Node) tickSteward() {
	if n.tidying || !n.hasLease() {
		return
	}
	chore := n.nextChore
	if s := n.dueSweep(); s != nil {
		chore = func() (proposal, bool) { return proposal{Sweep: s}, true }
	} else if n.leader != n.Self || time.Since(n.tidiedAt) < tidyInterval || !n.untidy.Swap(false) {
		return
	}
	n.tidying = true
	n.working.Go(func() {
		if p, due := chore(); due {
			n.submit(p)
			n.untidy.Store(true)
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		n.tidying, n.tidiedAt = false, time.Now()
	})
}

// hasOldQueues needs the lock.
func (n *Node) hasOldQueues() bool {
	return n.oldQueues > 0 || n.stopping && len(n.homed[n.Self]) > 0
}

func (n *Node) dueSweep() *sweep {
	if n.hasOldQueues() && n.stopping {
		return &sweep{n.Self, n.Boot}
	} else if n.hasOldQueues() {
		return &sweep{n.Self, n.Boot - 1}
	}
	for node := range n.homed {
		gone := n.members[node] == nil || !n.mesh.Up(node) && time.Since(cmp.Or(n.downSince[node], n.started)) > deathLimit
		if n.leader == n.Self && gone {
			s := &sweep{Node: node}
			for _, p := range n.homed[node] {
				s.Boot = max(s.Boot, p.Boot)
			}
			return s
		}
	}
	return nil
}

// hasLeft reports whether a node that is stopping has nothing that it could hand over.
func (n *Node) hasLeft() bool {
	n.mu.Lock()
	others, swept, leads := len(n.mesh.Connected()) > 1, len(n.homed[n.Self]) == 0, n.leader == n.Self
	n.mu.Unlock()
	for _, q := range n.survey() {
		leads = leads || q.leader == n.Self && slices.ContainsFunc(q.members, func(m replica.Member) bool {
			return m.Voter && m.InSync && m.ID.Node() != n.Self
		})
	}
	return swept && (!leads || !others)
}

// surveyed is a replicated queue's placement, and what its leader says.
type surveyed struct {
	placement
	id      uint64
	leader  mesh.NodeID
	members []replica.Member
}

// voters are those that the queue should have, while no leader says which it has.
func (q *surveyed) voters() (nodes []mesh.NodeID) {
	if q.leader == 0 || q.members == nil {
		return q.nodes()
	}
	for _, m := range q.members {
		if m.Voter {
			nodes = append(nodes, m.ID.Node())
		}
	}
	return nodes
}

func (n *Node) survey() (queues []surveyed) {
	n.mu.Lock()
	for _, id := range slices.Sorted(maps.Keys(n.placements)) {
		if p := n.placements[id]; p.Home == 0 {
			queues = append(queues, surveyed{placement: *p, id: id})
		}
	}
	n.mu.Unlock()
	for i := range queues {
		q := &queues[i]
		q.leader, q.members = n.relay.Leader(q.id)
	}
	return queues
}

func (n *Node) surveyQueue(id uint64) (q surveyed, isReplicated bool) {
	n.mu.Lock()
	if p := n.placements[id]; p != nil && p.Home == 0 {
		q, isReplicated = surveyed{placement: *p, id: id}, true
	}
	n.mu.Unlock()
	q.leader, q.members = n.relay.Leader(id)
	return q, isReplicated
}

func (n *Node) nextChore() (p proposal, due bool) {
	queues := n.survey()
	n.mu.Lock()
	defer n.mu.Unlock()
	if rise := n.dueLevelRise(); rise != nil {
		return proposal{Level: rise}, true
	}
	eligible, load := n.eligible(), replicaCounts(queues)
	for i := 0; i < len(queues) && len(p.Moves) < movesAtOnce; i++ {
		if nodes := n.wantedNodes(&queues[i], eligible, load); !slices.Equal(nodes, queues[i].nodes()) && len(nodes) > 0 {
			p.Moves = append(p.Moves, move{Queue: queues[i].id, Generation: queues[i].Generation, Nodes: nodes})
		}
	}
	if len(p.Moves) > 0 {
		return p, true
	}
	for id, m := range n.members {
		if m.State < Leaving {
			continue
		}
		n.untidy.Store(true)
		onNode := func(m replica.Member) bool { return m.ID.Node() == id }
		switch {
		case m.State == Parting && !slices.ContainsFunc(n.group, onNode):
			return proposal{Mark: &mark{id, removed}}, true
		case m.State == Leaving && !slices.ContainsFunc(queues, func(q surveyed) bool { return q.members == nil || slices.ContainsFunc(q.members, onNode) }):
			return proposal{Mark: &mark{id, Parting}}, true
		}
	}
	return p, false
}

func replicaCounts(queues []surveyed) map[mesh.NodeID]int {
	load := map[mesh.NodeID]int{}
	for _, q := range queues {
		for _, id := range q.Replicas {
			load[id.Node()]++
		}
	}
	return load
}

// wantedNodes keeps what it can. A node that is merely down keeps its replicas.
func (n *Node) wantedNodes(q *surveyed, eligible []mesh.NodeID, load map[mesh.NodeID]int) []mesh.NodeID {
	nodes, size := slices.DeleteFunc(q.nodes(), func(id mesh.NodeID) bool { return !slices.Contains(eligible, id) }), n.replicasOf(q.queue)
	worth := func(id mesh.NodeID) (score int) {
		if n.mesh.Up(id) {
			score += 1 << 30
		}
		if n.members[id].State == Active {
			score += 1 << 29
		}
		if id == q.leader {
			score += 1 << 28
		}
		return score - load[id]
	}
	better := func(a, b mesh.NodeID) int { return cmp.Compare(worth(a), worth(b)) }
	for len(nodes) > size {
		least := slices.MinFunc(nodes, better)
		nodes, load[least] = slices.DeleteFunc(nodes, func(id mesh.NodeID) bool { return id == least }), load[least]-1
	}
	for len(nodes) < size {
		free := slices.DeleteFunc(slices.Clone(eligible), func(id mesh.NodeID) bool { return slices.Contains(nodes, id) || !n.mesh.Up(id) })
		if len(free) == 0 {
			break
		}
		best := slices.MaxFunc(free, better)
		nodes, load[best] = append(nodes, best), load[best]+1
	}
	return nodes
}
