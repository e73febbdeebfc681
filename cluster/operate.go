package cluster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/vhost"
)

// MemberStatus is a member as this node sees it.
type MemberStatus struct {
	Member
	Self, Up bool
	// Voter and Leader are about the topology.
	Voter, Leader bool
	// Knows is the highest cluster level that it has named, or 0 while it is down.
	Knows mesh.Level
}

// Members returns them in the order in which they joined.
func (n *Node) Members() (all []MemberStatus) {
	n.mu.Lock()
	defer n.mu.Unlock()
	voters := n.voters()
	for _, id := range slices.Sorted(maps.Keys(n.members)) {
		all = append(all, MemberStatus{*n.members[id], id == n.Self, n.mesh.Up(id), voters[id], id == n.leader, n.mesh.Knows(id)})
	}
	return all
}

// TargetSize is how many peers the node was started with.
func (n *Node) TargetSize() int { return len(n.options.Peers) }

// InMajority reports whether the node has its lease, without which it confirms nothing.
func (n *Node) InMajority() bool { return n.hasLease() }

// Replica is one copy of a queue.
type Replica struct {
	Node                  mesh.NodeID
	Name                  string // empty for a node that has been removed
	Online, Voter, InSync bool
	Lag                   uint64 // committed batches of changes that it lacks
}

// Whereabouts says where a queue is. Without a Leader, Replicas are those that it should have.
type Whereabouts struct {
	Leader     mesh.NodeID // 0 while there is none
	LeaderName string
	Replicated bool
	Replicas   []Replica
}

// Locate returns where a queue is.
func (n *Node) Locate(q *vhost.Queue) (w Whereabouts) {
	leader, members := n.relay.Leader(q.ID())
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.placements[q.ID()]
	if p == nil {
		return w
	}
	name := func(id mesh.NodeID) string { return cmp.Or(n.members[id], new(Member)).Name }
	if w = (Whereabouts{Leader: leader, LeaderName: name(leader), Replicated: p.Home == 0}); !w.Replicated {
		members = []replica.Member{{ID: replica.NewID(p.Home, 0), Voter: true, InSync: leader != 0}}
	} else if leader == 0 || members == nil {
		members = nil
		for _, id := range p.Replicas {
			members = append(members, replica.Member{ID: id, Voter: true})
		}
	}
	for _, m := range members {
		id := m.ID.Node()
		w.Replicas = append(w.Replicas, Replica{id, name(id), n.mesh.Up(id), m.Voter, m.InSync, m.Lag})
	}
	return w
}

// Load is what a node has of the replicated queues.
type Load struct{ Leads, Replicas int }

// Loads returns each node's.
func (n *Node) Loads() map[mesh.NodeID]Load {
	queues, loads := n.survey(), map[mesh.NodeID]Load{}
	for id, count := range replicaCounts(queues) {
		loads[id] = Load{Replicas: count}
	}
	for _, q := range queues {
		if load := loads[q.leader]; q.leader != 0 {
			load.Leads++
			loads[q.leader] = load
		}
	}
	return loads
}

// Critical returns the queues that would have no majority in sync without this
// node, and whether the topology would have none. Refresh first.
func (n *Node) Critical() (queues []*vhost.Queue, topology bool) {
	needsSelf := func(members []replica.Member) bool {
		voters, others, own := 0, 0, false
		for _, m := range members {
			if m.Voter {
				if voters++; m.ID.Node() == n.Self {
					own = true
				} else if m.InSync && n.mesh.Up(m.ID.Node()) {
					others++
				}
			}
		}
		return own && others <= voters/2
	}
	for _, q := range n.survey() {
		if q.leader == 0 && slices.Contains(q.nodes(), n.Self) || needsSelf(q.members) {
			queues = append(queues, q.queue)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return queues, needsSelf(n.group)
}

func (n *Node) find(name string) (Member, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if m := n.memberNamed(name); m != nil {
		return *m, nil
	}
	return Member{}, amqp.Errorf(amqp.NotFound, "no node '%s' in the cluster", name)
}

// Drain has a member hand over all that it leads and take no more, through restarts, or undoes that.
func (n *Node) Drain(name string, drained bool) error {
	m, err := n.find(name)
	if err != nil {
		return err
	}
	if m.State = Active; drained {
		m.State = Drained
	}
	return n.submit(proposal{Mark: &mark{m.ID, m.State}}).err
}

// Forget removes a member: one that is down at once, and one that is up when
// its replicas are elsewhere, which it does not wait for. Queues that have no
// majority without one that is down are forced, if the loss is accepted.
func (n *Node) Forget(name string, lossAccepted bool) error {
	m, err := n.find(name)
	if err != nil {
		return err
	} else if n.mesh.Up(m.ID) {
		return n.submit(proposal{Mark: &mark{m.ID, max(m.State, Leaving)}}).err
	}
	p := proposal{Mark: &mark{m.ID, removed}}
	var example *vhost.Queue
	for _, q := range n.survey() {
		voters := q.voters()
		up := slices.DeleteFunc(slices.Clone(voters), func(id mesh.NodeID) bool { return !n.mesh.Up(id) })
		if slices.Contains(voters, m.ID) && len(up) <= len(voters)/2 {
			example = q.queue
			p.Moves = append(p.Moves, move{Queue: q.id, Generation: q.Generation, Nodes: append(up, n.Self)[:1], Forced: true})
		}
	}
	if example != nil && !lossAccepted {
		return amqp.Errorf(amqp.PreconditionFailed, "without node '%s', %d of the queues have no majority, such as %s: bring it or their other nodes back, or accept the loss of data",
			name, len(p.Moves), example)
	}
	return n.submit(p).err
}

// Force makes one node's copy of a queue that has no leader the whole truth,
// or with no copy there makes it empty. Confirmed messages may be lost.
func (n *Node) Force(q *vhost.Queue, name string) error {
	m, err := n.find(name)
	if err != nil {
		return err
	}
	switch w := n.Locate(q); {
	case !w.Replicated:
		return amqp.Errorf(amqp.PreconditionFailed, "%s is not replicated", q)
	case w.Leader != 0:
		return amqp.Errorf(amqp.PreconditionFailed, "%s has a leader, and needs no force", q)
	case !n.mesh.Up(m.ID):
		return amqp.Errorf(amqp.PreconditionFailed, "node '%s' is down", name)
	}
	n.mu.Lock()
	generation := cmp.Or(n.placements[q.ID()], new(placement)).Generation
	n.mu.Unlock()
	return n.submit(proposal{Moves: []move{{Queue: q.ID(), Generation: generation, Nodes: []mesh.NodeID{m.ID}, Forced: true}}}).err
}

// Lead asks for a queue to be led by a member that has a replica in sync. It does not wait.
func (n *Node) Lead(q *vhost.Queue, name string) error {
	m, err := n.find(name)
	w := n.Locate(q)
	if err == nil && m.State != Active {
		err = amqp.Errorf(amqp.PreconditionFailed, "node '%s' is drained or leaving, so it leads nothing", name)
	}
	if err == nil && !slices.ContainsFunc(w.Replicas, func(r Replica) bool { return r.Node == m.ID && r.InSync && r.Voter }) {
		err = amqp.Errorf(amqp.PreconditionFailed, "node '%s' has no replica of queue '%s' that is in sync", name, q.Name())
	}
	if err == nil {
		n.startHandOver(q.ID(), m.ID)
	}
	return err
}

// workers returns the members that are up and active.
func (n *Node) workers() []mesh.NodeID {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(n.eligible(), func(id mesh.NodeID) bool { return !n.mesh.Up(id) || n.members[id].State != Active })
}

// RebalanceLeaders starts the hand-overs that even out who leads, and returns how many.
func (n *Node) RebalanceLeaders() (transfers int) {
	queues, workers, leads := n.survey(), n.workers(), map[mesh.NodeID]int{}
	for _, q := range queues {
		leads[q.leader]++
	}
	for _, q := range queues {
		best := q.leader
		for _, m := range q.members {
			if node := m.ID.Node(); m.Voter && m.InSync && slices.Contains(workers, node) && leads[node] < leads[best] {
				best = node
			}
		}
		if q.leader != 0 && leads[best]+1 < leads[q.leader] {
			leads[best], leads[q.leader], transfers = leads[best]+1, leads[q.leader]-1, transfers+1
			n.startHandOver(q.id, best)
		}
	}
	return transfers
}

// RebalanceReplicas starts the moves that even out how many replicas the nodes have, and returns how many.
func (n *Node) RebalanceReplicas() (int, error) {
	queues, workers := n.survey(), n.workers()
	load := replicaCounts(queues)
	fewer := func(a, b mesh.NodeID) int { return load[a] - load[b] }
	var moves []move
	for _, q := range queues {
		nodes := q.nodes()
		free := slices.DeleteFunc(slices.Clone(workers), func(id mesh.NodeID) bool { return slices.Contains(nodes, id) })
		if len(free) == 0 {
			continue
		}
		if from, to := slices.MaxFunc(nodes, fewer), slices.MinFunc(free, fewer); load[to]+1 < load[from] {
			load[from], load[to], nodes[slices.Index(nodes, from)] = load[from]-1, load[to]+1, to
			moves = append(moves, move{Queue: q.id, Generation: q.Generation, Nodes: nodes})
		}
	}
	if len(moves) == 0 {
		return 0, nil
	}
	return len(moves), n.submit(proposal{Moves: moves}).err
}
