package cluster

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/vhost"
)

// This file is what an operator asks of the cluster.

func (n *Node) memberNamed(name string) (Member, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, m := range n.members {
		if m.Name == name {
			return *m, nil
		}
	}
	return Member{}, amqp.Errorf(amqp.NotFound, "no node '%s' in the cluster", name)
}

func (n *Node) changeState(id mesh.NodeID, state State) error {
	return n.submit(proposal{StateChange: &stateChange{Node: id, State: state}}).err
}

// Drain has a member hand over all that it leads and take no more, through restarts, or undoes that.
func (n *Node) Drain(name string, drained bool) error {
	m, err := n.memberNamed(name)
	if err != nil {
		return err
	}
	if drained {
		return n.changeState(m.ID, Drained)
	}
	return n.changeState(m.ID, Active)
}

// Forget removes a member: one that is down at once, and one that is up when
// its replicas are elsewhere, which it does not wait for. Queues that have no
// majority without one that is down are forced, if the loss is accepted.
func (n *Node) Forget(name string, lossAccepted bool) error {
	m, err := n.memberNamed(name)
	if err != nil {
		return err
	}
	if n.mesh.Up(m.ID) {
		return n.changeState(m.ID, max(m.State, leaving))
	}

	p := proposal{StateChange: &stateChange{Node: m.ID, State: removed}}
	var example *vhost.Queue
	for _, q := range n.survey() {
		voters := q.voters()
		up := n.upAmong(voters)
		if !slices.Contains(voters, m.ID) || len(up) > len(voters)/2 {
			continue
		}
		survivor := n.Self // where the queue starts empty, if no copy is up
		if len(up) > 0 {
			survivor = up[0]
		}
		p.Moves = append(p.Moves, forcedMove(q.id, q.Generation, survivor))
		example = q.queue
	}
	if example != nil && !lossAccepted {
		return amqp.Errorf(amqp.PreconditionFailed, "without node '%s', %d of the queues have no majority, such as %s: bring it or their other nodes back, or accept the loss of data",
			name, len(p.Moves), example)
	}
	return n.submit(p).err
}

func forcedMove(queue, generation uint64, to mesh.NodeID) move {
	return move{Queue: queue, Generation: generation, Nodes: []mesh.NodeID{to}, Forced: true}
}

// Force makes one node's copy of a queue that has no leader the whole truth,
// or with no copy there makes it empty. Confirmed messages may be lost.
func (n *Node) Force(q *vhost.Queue, name string) error {
	m, err := n.memberNamed(name)
	if err != nil {
		return err
	}
	s, isReplicated := n.surveyQueue(q.ID())
	switch {
	case !isReplicated:
		return amqp.Errorf(amqp.PreconditionFailed, "%s is not replicated", q)
	case s.leader != 0:
		return amqp.Errorf(amqp.PreconditionFailed, "%s has a leader, and needs no force", q)
	case !n.mesh.Up(m.ID):
		return amqp.Errorf(amqp.PreconditionFailed, "node '%s' is down", name)
	}
	return n.submit(proposal{Moves: []move{forcedMove(s.id, s.Generation, m.ID)}}).err
}

// Lead asks for a queue to be led by a member that has a replica in sync. It does not wait.
func (n *Node) Lead(q *vhost.Queue, name string) error {
	m, err := n.memberNamed(name)
	if err != nil {
		return err
	}
	if m.State != Active {
		return amqp.Errorf(amqp.PreconditionFailed, "node '%s' is drained or leaving, so it leads nothing", name)
	}
	canLead := func(r Replica) bool { return r.Node == m.ID && r.InSync && r.Voter }
	if !slices.ContainsFunc(n.Locate(q).Replicas, canLead) {
		return amqp.Errorf(amqp.PreconditionFailed, "node '%s' has no replica of queue '%s' that is in sync", name, q.Name())
	}
	n.startHandOver(q.ID(), m.ID)
	return nil
}

// availableMembers returns those that are up and active.
func (n *Node) availableMembers() []mesh.NodeID {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(n.memberIDs(), func(id mesh.NodeID) bool { return !n.mesh.Up(id) || n.members[id].State != Active })
}

// RebalanceLeaders starts the hand-overs that even out who leads, and returns how many.
func (n *Node) RebalanceLeaders() (handOvers int) {
	queues := n.survey()
	available := n.availableMembers()
	leads := map[mesh.NodeID]int{}
	for _, q := range queues {
		leads[q.leader]++
	}
	for _, q := range queues {
		best := q.leader
		for _, m := range q.members {
			node := m.ID.Node()
			canLead := m.Voter && m.InSync && slices.Contains(available, node)
			if canLead && leads[node] < leads[best] {
				best = node
			}
		}
		if q.leader == 0 || leads[best]+1 >= leads[q.leader] {
			continue
		}
		leads[q.leader]--
		leads[best]++
		handOvers++
		n.startHandOver(q.id, best)
	}
	return handOvers
}

// RebalanceReplicas starts the moves that even out how many replicas the nodes have, and returns how many.
func (n *Node) RebalanceReplicas() (int, error) {
	queues := n.survey()
	available := n.availableMembers()
	counts := replicaCounts(queues)
	byCount := func(a, b mesh.NodeID) int { return cmp.Compare(counts[a], counts[b]) }
	var moves []move
	for _, q := range queues {
		nodes := q.nodes()
		free := without(available, nodes...)
		if len(free) == 0 {
			continue
		}
		from := slices.MaxFunc(nodes, byCount)
		to := slices.MinFunc(free, byCount)
		if counts[to]+1 >= counts[from] {
			continue
		}
		counts[from]--
		counts[to]++
		nodes[slices.Index(nodes, from)] = to
		moves = append(moves, q.moveTo(nodes))
	}
	if len(moves) == 0 {
		return 0, nil
	}
	return len(moves), n.submit(proposal{Moves: moves}).err
}
