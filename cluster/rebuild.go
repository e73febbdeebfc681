package cluster

import (
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist"
)

// A damaged replica is replaced by a new one on the same node, which the leader
// fills. First a replica with a better copy is found and made the leader. If there
// is none, the queue's leader sets the damage aside, on all of them.

const (
	rebuildPause = 100 * time.Millisecond
	// searchPause follows a search that has found no better copy, which may have read every replica.
	searchPause = 30 * time.Second
	// answerPause is for a replica that is down or behind. It may have the only good
	// copy, so the queue waits until it answers or an operator removes it.
	answerPause = 5 * time.Second
	// verifyPatience is how long another node may take to read its copy.
	verifyPatience = 10 * time.Minute
)

// condition ranks a copy of a queue, the best first. A copy is replaced only from a better one, so rebuilding ends.
type condition uint8

const (
	sound condition = iota
	// A flawed copy has a record that is wrong as it was written, so the others may have the same.
	flawed
	// A holed copy has lost a block of its own disk.
	holed
)

// rebuilds are those under way.
type rebuilds struct {
	// mu is taken last of all locks.
	mu      sync.Mutex
	byQueue map[uint64]*rebuild
}

// rebuild is the work on one queue's replica.
type rebuild struct {
	queue uint64
	// queueWaits says that the queue itself has met the damage, and waits to hear whether to set it aside.
	queueWaits bool
	again      bool // more damage was found meanwhile; guarded by rebuilds.mu
	ended      chan struct{}
	// noBetterCopy is set before ended is closed.
	noBetterCopy bool
}

// watchForDamage is for a node whose replicas run.
func (n *Node) watchForDamage() {
	n.mesh.Handle(mesh.ForVerifying, n.answerCondition)
	known := n.options.Store.OnDamage(n.checkSuspects)
	n.checkSuspects(known)
}

// checkSuspects takes the groups that damage in the store may have hit.
func (n *Node) checkSuspects(groups []uint64) {
	for _, id := range slices.Concat(groups, n.claimReplicas()) {
		damage := n.options.Store.Damaged(id)
		if damage == nil {
			continue
		}
		if id == persist.TopologyGroup {
			n.distrustTopology(damage)
		} else {
			n.rebuildLater(id, damage)
		}
	}
}

// rebuildLater is for damage that the queue has not met: in the store's files, or in its log.
func (n *Node) rebuildLater(queue uint64, damage error) { n.startRebuild(queue, damage, false) }

// repair is relay.Options.Repair. It returns false if this node has the best
// copy that there is, and true only once the term has ended.
func (n *Node) repair(queue uint64, damage error, termEnded <-chan struct{}) (replaced bool) {
	for {
		r := n.startRebuild(queue, damage, true)
		select {
		case <-r.ended:
		case <-termEnded:
			return true
		}
		if r.noBetterCopy {
			return false
		}
		if !clock.Sleep(n.ctx, rebuildPause) {
			<-termEnded // the node is stopping, and until then the leader takes requests
			return true
		}
	}
}

// startRebuild returns the one under way, if there is one.
func (n *Node) startRebuild(queue uint64, damage error, queueWaits bool) *rebuild {
	all := &n.rebuilds
	all.mu.Lock()
	defer all.mu.Unlock()
	if r := all.byQueue[queue]; r != nil {
		r.again = r.again || !queueWaits
		return r
	}
	r := &rebuild{queue: queue, queueWaits: queueWaits, ended: make(chan struct{})}
	if n.ctx.Err() != nil {
		close(r.ended)
		return r
	}
	if all.byQueue == nil {
		all.byQueue = map[uint64]*rebuild{}
	}
	all.byQueue[queue] = r
	n.working.Go(func() { n.runRebuild(r, damage) })
	return r
}

func (n *Node) runRebuild(r *rebuild, damage error) {
	r.noBetterCopy = n.replaceReplica(r, damage)
	if r.noBetterCopy && !r.queueWaits {
		n.replicas.Reopen(r.queue) // it mends itself as it opens
	}
	again := n.endRebuild(r)
	if again {
		n.rebuildLater(r.queue, damage)
	}
}

// endRebuild reports whether damage that was found meanwhile calls for another.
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

// replaceReplica returns when the replica is replaced, or this node leads the queue with the best copy that there is.
func (n *Node) replaceReplica(r *rebuild, damage error) (noBetterCopy bool) {
	original, _ := n.replicas.Own(r.queue)
	isReported := false // to the operator, as a replica that is being rebuilt
	var pause time.Duration
	for {
		if !clock.Sleep(n.ctx, pause) {
			return false
		}
		pause = rebuildPause
		q, exists := n.surveyQueue(r.queue)
		if !exists || !slices.Contains(q.nodes(), n.Self) {
			return false
		}
		id, broken := n.replicas.Own(r.queue)
		own := n.conditionOf(r.queue, r.queueWaits && id == original)
		isHealthy := own == sound && !broken
		switch {
		case !slices.Contains(q.Replicas, id):
			continue // it is being replaced
		case isHealthy && (!isReported || q.isInSync(n.Self)):
			return false
		case isHealthy:
			continue // the new one is being filled
		}

		source, allAnswered := n.findSource(q, own, broken)
		hasBestCopy := source == 0 && allAnswered
		if hasBestCopy && q.leader == n.Self {
			return true
		}
		if !isReported {
			if source == 0 && !allAnswered {
				damage = fmt.Errorf("%w; it waits for the replicas that are down or behind, as one may have a good copy", damage)
			}
			endReport := n.options.Store.Rebuilding(r.queue, damage)
			defer endReport()
			isReported = true
		}
		switch {
		case hasBestCopy:
			pause = searchPause // until the leader has set its own damage aside
		case source == 0 && q.leader != 0:
			pause = answerPause
		case source != 0 && source != n.Self:
			n.replaceFrom(source, q)
		}
	}
}

// findSource returns a node with a better copy, or 0 and whether that is sure.
func (n *Node) findSource(q surveyed, own condition, broken bool) (source mesh.NodeID, allAnswered bool) {
	switch {
	case q.leader == 0:
		return 0, false // nothing is known
	case broken:
		return q.leader, true // any leader's copy is better
	}
	return n.findBetterCopy(q, own)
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

// replaceFrom makes the source the leader, and then has this node's replica made
// anew. It gives up if the source does not come to lead, and its caller looks again.
func (n *Node) replaceFrom(source mesh.NodeID, q surveyed) {
	n.startHandOver(q.id, source)
	if leads := n.awaitLeader(q.id, source); !leads {
		return
	}
	// A node that leaves a placement and comes back has a new replica.
	away := q.moveTo(without(q.nodes(), n.Self))
	back := move{Queue: q.id, Generation: q.Generation + 1, Nodes: q.nodes()}
	n.submit(proposal{Moves: []move{away, back}})
}

// awaitLeader reports whether a node has come to lead a queue in time.
func (n *Node) awaitLeader(queue uint64, node mesh.NodeID) bool {
	limit := time.Now().Add(handOverPatience)
	for {
		if leader, _ := n.relay.Leader(queue); leader == node {
			return true
		}
		if !clock.Sleep(n.ctx, rebuildPause) || time.Now().After(limit) {
			return false
		}
	}
}

// findBetterCopy asks the leader first, and the others by chance, as at the first level their answers are guesses.
func (n *Node) findBetterCopy(q surveyed, own condition) (source mesh.NodeID, allAnswered bool) {
	nodes := q.nodes()
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	if i := slices.Index(nodes, q.leader); i > 0 {
		nodes[0], nodes[i] = nodes[i], nodes[0]
	}
	allAnswered = true
	for _, node := range nodes {
		if node == n.Self || !slices.Contains(q.voters(), node) {
			continue
		}
		if !n.mesh.Up(node) || !q.isInSync(node) {
			allAnswered = false // it may be the better copy, once it has caught up
			continue
		}
		other, answered := n.askCondition(node, conditionRequest{Queue: q.id, Thorough: own == flawed})
		if answered && other < own {
			return node, true
		}
		allAnswered = allAnswered && answered
	}
	return 0, allAnswered
}

func (n *Node) askCondition(node mesh.NodeID, request conditionRequest) (c condition, answered bool) {
	if n.mesh.Level() < mesh.SecondLevel {
		return flawed, true // no node can be asked, so its copy is taken to beat only a holed one
	}
	raw, err := n.mesh.Open(n.ctx, node, mesh.ForVerifying)
	if err != nil {
		return c, false
	}
	defer func() { _ = raw.Close() }()
	conn := mesh.Patient{Conn: raw, Limit: verifyPatience}
	if err := mesh.Send(conn, request); err != nil {
		return c, false
	}
	err = mesh.Receive(conn, &c)
	return c, err == nil
}

func (n *Node) answerCondition(raw net.Conn, _ mesh.NodeID) {
	conn := mesh.Patient{Conn: raw, Limit: mesh.Silence}
	var request conditionRequest
	if err := mesh.Receive(conn, &request); err != nil {
		return
	}
	isFlawed := request.Thorough && n.options.Store.Verify(request.Queue) != nil
	c := n.conditionOf(request.Queue, isFlawed)
	_ = mesh.Send(conn, c) // the asker tries again
}
