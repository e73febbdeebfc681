package cluster

import (
	"net"
	"slices"
	"sync"
	"time"

	"github.com/leveret/leveret/internal/cluster/mesh"
	"github.com/leveret/leveret/internal/cluster/replica"
	"github.com/leveret/leveret/persist"
)

// A damaged replica is replaced by a new one on the same node, which the leader
// fills. First a replica with a better copy is found and made the leader. If there
// is none, the queue's leader sets the damage aside, on all of them.

const (
	rebuildPause = 100 * time.Millisecond
	// searchPause follows a search that has found no better copy, which may have read every replica.
	searchPause = 30 * time.Second
	// verifyPatience is how long another node may take to read its copy.
	verifyPatience = 10 * time.Minute
)

// condition ranks a copy of a queue. A rebuilding only ever goes up this list, so it ends.
type condition uint8

const (
	sound condition = iota
	// A flawed copy has a record that is wrong as it was written, so the others may have the same.
	flawed
	// A holed copy has lost a block of its own disk.
	holed
)

type rebuilds struct {
	mu      sync.Mutex
	byQueue map[uint64]*rebuild
}

// rebuild is the work on one queue's replica.
type rebuild struct {
	queue uint64
	// met says that the queue has met damage, and waits to hear whether to set it aside.
	met   bool
	again bool // more damage was found meanwhile; guarded by rebuilds.mu
	ended chan struct{}
	// noBetterCopy is set before ended is closed.
	noBetterCopy bool
}

// watchForDamage is for a node whose replicas run.
func (n *Node) watchForDamage() {
	suspect := func(groups []uint64) {
		for _, id := range groups {
			if damage := n.options.Store.Damaged(id); id != persist.TopologyGroup && damage != nil {
				n.rebuildLater(id, damage)
			}
		}
	}
	n.mesh.Handle(mesh.ForVerifying, n.answerVerify)
	suspect(n.options.Store.OnDamage(suspect))
}

// rebuildLater is for damage that the queue has not met: in the store's files, or in its log.
func (n *Node) rebuildLater(queue uint64, damage error) { n.startRebuild(queue, damage, false) }

// repair is relay.Options.Repair.
func (n *Node) repair(queue uint64, damage error, tenureEnded <-chan struct{}) (replaced bool) {
	for {
		r := n.startRebuild(queue, damage, true)
		select {
		case <-r.ended:
		case <-tenureEnded:
			return true
		}
		if r.noBetterCopy {
			return false
		}
		if sleep(n.ctx, rebuildPause) != nil {
			<-tenureEnded // the node is stopping, and until then the host takes requests
			return true
		}
	}
}

// startRebuild returns the one under way, if there is one.
func (n *Node) startRebuild(queue uint64, damage error, met bool) *rebuild {
	all := &n.rebuilds
	all.mu.Lock()
	defer all.mu.Unlock()
	if r := all.byQueue[queue]; r != nil {
		r.again = r.again || !met
		return r
	}
	r := &rebuild{queue: queue, met: met, ended: make(chan struct{})}
	if n.ctx.Err() != nil {
		close(r.ended)
		return r
	}
	if all.byQueue == nil {
		all.byQueue = map[uint64]*rebuild{}
	}
	all.byQueue[queue] = r
	n.working.Go(func() {
		r.noBetterCopy = n.rebuild(r, damage)
		if r.noBetterCopy && !met {
			n.replicas.Reopen(queue) // it mends itself as it opens
		}
		if n.endRebuild(r) {
			n.rebuildLater(queue, damage)
		}
	})
	return r
}

func (n *Node) endRebuild(r *rebuild) (again bool) {
	n.rebuilds.mu.Lock()
	defer n.rebuilds.mu.Unlock()
	delete(n.rebuilds.byQueue, r.queue)
	close(r.ended)
	return r.again && !r.noBetterCopy
}

// stopRebuilding follows the end of the node's context. None starts afterwards.
func (n *Node) stopRebuilding() {
	n.options.Store.OnDamage(nil)
	n.rebuilds.mu.Lock()
	defer n.rebuilds.mu.Unlock()
	n.rebuilds.byQueue = nil
}

// rebuild returns when the replica is replaced, or this node leads the queue with the best copy that there is.
func (n *Node) rebuild(r *rebuild, damage error) (noBetterCopy bool) {
	first, _ := n.replicas.Own(r.queue)
	done := func() {}
	defer func() { done() }()
	for pause, isListed := time.Duration(0), false; sleep(n.ctx, pause) == nil; {
		pause = rebuildPause
		q, exists := n.surveyQueue(r.queue)
		if !exists || !slices.Contains(q.nodes(), n.Self) {
			return false
		}
		id, broken := n.replicas.Own(r.queue)
		own := n.conditionOf(r.queue, r.met && id == first)
		switch {
		case !slices.Contains(q.Replicas, id):
			continue // it is being replaced
		case own == sound && !broken && (!isListed || q.isInSync(n.Self)):
			return false
		case own == sound && !broken:
			continue // the new one is being filled
		}

		source, allAnswered := q.leader, q.leader != 0
		if !broken && q.leader != 0 {
			source, allAnswered = n.findBetterCopy(q, own)
		}
		if source == 0 && allAnswered && q.leader == n.Self {
			return true
		}
		if !isListed {
			done, isListed = n.options.Store.Rebuilding(r.queue, damage), true
		}
		if source == 0 && allAnswered {
			pause = searchPause // until the leader has set its own damage aside
		} else if source != 0 && source != n.Self {
			n.replaceFrom(source, q)
		}
	}
	return false
}

func (n *Node) conditionOf(queue uint64, isFlawed bool) condition {
	switch {
	case n.options.Store.Damaged(queue) != nil:
		return holed
	case isFlawed:
		return flawed
	}
	return sound
}

// replaceFrom gives up if the source does not come to lead. Its caller looks again.
func (n *Node) replaceFrom(source mesh.NodeID, q surveyed) {
	leads := func() bool {
		leader, _ := n.relay.Leader(q.id)
		return leader == source
	}
	n.startHandOver(q.id, source)
	for limit := time.Now().Add(handOverPatience); !leads(); {
		if sleep(n.ctx, rebuildPause) != nil || time.Now().After(limit) {
			return
		}
	}
	// A node that leaves a placement and comes back has a new replica.
	others := slices.DeleteFunc(q.nodes(), func(id mesh.NodeID) bool { return id == n.Self })
	n.submit(proposal{Moves: []move{
		{Queue: q.id, Generation: q.Generation, Nodes: others},
		{Queue: q.id, Generation: q.Generation + 1, Nodes: q.nodes()},
	}})
}

// isInSync is about the replica that the placement wants on a node.
func (q *surveyed) isInSync(node mesh.NodeID) bool {
	return slices.ContainsFunc(q.members, func(m replica.Member) bool {
		return m.ID.Node() == node && m.Voter && m.InSync && slices.Contains(q.Replicas, m.ID)
	})
}

// findBetterCopy asks the leader first. It does not wait for a node that is down.
func (n *Node) findBetterCopy(q surveyed, own condition) (source mesh.NodeID, allAnswered bool) {
	nodes := q.nodes()
	if i := slices.Index(nodes, q.leader); i > 0 {
		nodes[0], nodes[i] = nodes[i], nodes[0]
	}
	allAnswered = true
	for _, node := range nodes {
		if node == n.Self || !n.mesh.Up(node) || !slices.Contains(q.voters(), node) {
			continue
		}
		other, answered := n.askCondition(node, verifying{Queue: q.id, Thorough: own == flawed}, q.isInSync(node))
		if answered && other < own {
			return node, true
		}
		allAnswered = allAnswered && answered
	}
	return 0, allAnswered
}

// verifying asks for the condition of a replica. Unless it is Thorough, nothing is read.
type verifying struct {
	Queue    uint64
	Thorough bool
}

func (n *Node) askCondition(node mesh.NodeID, v verifying, inSync bool) (c condition, answered bool) {
	if !inSync || n.mesh.Level() < mesh.SecondLevel {
		return flawed, inSync // at the first level no node can be asked
	}
	raw, err := n.mesh.Open(n.ctx, node, mesh.ForVerifying)
	if err != nil {
		return c, false
	}
	defer func() { _ = raw.Close() }()
	conn := mesh.Patient{Conn: raw, Limit: verifyPatience}
	answered = mesh.Send(conn, v) == nil && mesh.Receive(conn, &c) == nil
	return c, answered
}

func (n *Node) answerVerify(raw net.Conn, _ mesh.NodeID) {
	conn := mesh.Patient{Conn: raw, Limit: mesh.Silence}
	var v verifying
	if mesh.Receive(conn, &v) != nil {
		return
	}
	c := n.conditionOf(v.Queue, v.Thorough && n.options.Store.Verify(v.Queue) != nil)
	_ = mesh.Send(conn, c) // the asker tries again
}
