package cluster

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
)

// The topology's leader is the steward. It proposes the chores that follow from
// the members and the queues' settings, one at a time: to raise the level, to add
// or move replicas, to see a leaving member out, and to sweep away the queues whose
// home is gone. Each node also sweeps what its own past has left.
const (
	// deathLimit is how long a node may be down and keep the queues that live only on it.
	deathLimit    = 4 * time.Second
	choreInterval = 250 * time.Millisecond
	movesAtOnce   = 1000
)

type stewardState struct {
	// mayHaveChores is set at any change, and spares an idle steward the survey.
	mayHaveChores atomic.Bool
	isAtChore     bool
	choreEndedAt  time.Time
	// queuesOfEarlierBoots counts those that had their home here, and are not swept yet.
	queuesOfEarlierBoots int
}

// tickSteward needs n.mu.
func (n *Node) tickSteward() {
	if n.isAtChore || !n.hasLease() {
		return
	}
	if s := n.dueSweep(); s != nil {
		n.startChore(func() *proposal { return &proposal{Sweep: s} })
		return
	}
	if n.topologyLeader != n.Self || time.Since(n.choreEndedAt) < choreInterval {
		return
	}
	if mayHave := n.mayHaveChores.Swap(false); mayHave {
		n.startChore(n.nextChore)
	}
}

// startChore needs n.mu, and calls find without it. That returns nil if there is nothing to do.
func (n *Node) startChore(find func() *proposal) {
	n.isAtChore = true
	n.working.Go(func() {
		if p := find(); p != nil {
			n.submit(*p) // one that fails is found again
			n.mayHaveChores.Store(true)
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		n.isAtChore = false
		n.choreEndedAt = time.Now()
	})
}

// hasQueuesToSweep is about those whose home is this node. It needs n.mu.
func (n *Node) hasQueuesToSweep() bool {
	if n.stopping && len(n.byHome[n.Self]) > 0 {
		return true
	}
	return n.queuesOfEarlierBoots > 0
}

// dueSweep returns nil if there is none. It needs n.mu.
func (n *Node) dueSweep() *sweep {
	if n.hasQueuesToSweep() {
		if n.stopping {
			return &sweep{Node: n.Self, Boot: n.Boot}
		}
		return &sweep{Node: n.Self, Boot: n.Boot - 1}
	}
	if n.topologyLeader != n.Self {
		return nil
	}
	for node, queues := range n.byHome {
		if !n.isGone(node) {
			continue
		}
		s := &sweep{Node: node}
		for _, p := range queues {
			s.Boot = max(s.Boot, p.Boot)
		}
		return s
	}
	return nil
}

// isGone needs n.mu.
func (n *Node) isGone(node mesh.NodeID) bool {
	if n.members[node] == nil {
		return true
	}
	downSince := cmp.Or(n.peerChangedAt[node], n.started)
	return !n.mesh.Up(node) && time.Since(downSince) > deathLimit
}

func (n *Node) nextChore() *proposal {
	queues := n.survey()
	n.mu.Lock()
	defer n.mu.Unlock()
	if rise := n.dueLevelRise(); rise != nil {
		return &proposal{Level: rise}
	}
	if moves := n.dueMoves(queues); len(moves) > 0 {
		return &proposal{Moves: moves}
	}
	for _, m := range n.members {
		if m.isStaying() {
			continue
		}
		n.mayHaveChores.Store(true) // nothing tells of the replicas that leave it, so look again
		if change := n.dueStateChange(m, queues); change != nil {
			return &proposal{StateChange: change}
		}
	}
	return nil
}

// dueStateChange takes a member that is not staying one step further, once it has no replica left. It needs n.mu.
func (n *Node) dueStateChange(m *Member, queues []surveyed) *stateChange {
	mayBeOnIt := func(q surveyed) bool { return q.members == nil || hasMemberOn(q.members, m.ID) }
	switch {
	case m.State == leaving && !slices.ContainsFunc(queues, mayBeOnIt):
		return &stateChange{Node: m.ID, State: parting}
	case m.State == parting && !hasMemberOn(n.topologyReplicas, m.ID):
		return &stateChange{Node: m.ID, State: removed}
	}
	return nil
}

// dueMoves needs n.mu.
func (n *Node) dueMoves(queues []surveyed) (moves []move) {
	staying := n.stayingMembers()
	counts := replicaCounts(queues)
	for _, q := range queues {
		nodes := n.wantedNodes(&q, staying, counts)
		if len(nodes) > 0 && !slices.Equal(nodes, q.nodes()) {
			moves = append(moves, q.moveTo(nodes))
		}
		if len(moves) == movesAtOnce {
			break
		}
	}
	return moves
}

// wantedNodes keeps what it can: a node that is merely down keeps its replicas.
// It brings the nodes' counts of replicas up to date, and needs n.mu.
func (n *Node) wantedNodes(q *surveyed, staying []mesh.NodeID, counts map[mesh.NodeID]int) []mesh.NodeID {
	byFitness := func(a, b mesh.NodeID) int {
		return cmp.Or(
			compareBools(n.mesh.Up(a), n.mesh.Up(b)),
			compareBools(n.members[a].State == Active, n.members[b].State == Active),
			compareBools(a == q.leader, b == q.leader),
			cmp.Compare(counts[b], counts[a]),
		)
	}
	size := n.replicasOf(q.queue)
	nodes := slices.DeleteFunc(q.nodes(), func(id mesh.NodeID) bool { return !slices.Contains(staying, id) })
	for len(nodes) > size {
		worst := slices.MinFunc(nodes, byFitness)
		nodes = without(nodes, worst)
		counts[worst]--
	}
	for len(nodes) < size {
		free := n.upAmong(without(staying, nodes...))
		if len(free) == 0 {
			break
		}
		best := slices.MaxFunc(free, byFitness)
		nodes = append(nodes, best)
		counts[best]++
	}
	return nodes
}

// compareBools has true above false.
func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return +1
	}
	return -1
}
