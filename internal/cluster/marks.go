package cluster

import (
	"maps"
	"time"

	"github.com/leveret/leveret/internal/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
)

// A member that starts on an older copy of its folder would go back on its votes
// and on entries that it had stored. So while it makes such promises it keeps
// raising a count, stores that, and then tells its peers, who store it too. One
// that starts with a lower count than any of them has heard is turned away.

// markInterval is also the age up to which a copy passes for the original.
const markInterval = 250 * time.Millisecond

// marks are stored with the node's identity, from the second level on.
type marks struct {
	Own   uint64
	Heard map[mesh.NodeID]mesh.Mark
}

// markState is guarded by the node's lock.
type markState struct {
	marks      marks // Own is stored
	run        uint64
	hasHeardOf bool // a mark that is not stored yet
}

// loadMarks returns what the node says of itself in each greeting of this run.
func (n *Node) loadMarks(run uint64) mesh.Mark {
	n.marks, n.run = marks{Heard: map[mesh.NodeID]mesh.Mark{}}, run
	if stored := n.identity.Marks; stored != nil {
		n.marks.Own = stored.Own
		maps.Copy(n.marks.Heard, stored.Heard)
	}
	return mesh.Mark{Run: run, Count: n.marks.Own}
}

// isOutdated takes the mark with which a peer has started.
func (n *Node) isOutdated(peer mesh.NodeID, start mesh.Mark) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	heard := n.marks.Heard[peer]
	return heard.Run != start.Run && heard.Count > start.Count
}

func (n *Node) receiveMark(from mesh.NodeID, payload []byte) error {
	var mark mesh.Mark
	if err := wire.Decode(payload, &mark); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if mark.Count > n.marks.Heard[from].Count {
		n.marks.Heard[from] = mark
		n.hasHeardOf = true
	}
	return nil
}

// tellMark needs the lock.
func (n *Node) tellMark(to mesh.NodeID) {
	if to != n.Self && n.marks.Own > 0 {
		n.mesh.Send(to, mesh.MarkFrame, wire.Encode(mesh.Mark{Run: n.run, Count: n.marks.Own}))
	}
}

func (n *Node) markLoop() {
	var marked uint64
	for sleep(n.ctx, markInterval) == nil {
		if n.mesh.Level() < mesh.SecondLevel {
			continue
		}
		promises := n.replicas.Promises()
		n.storeMarks(promises != marked)
		marked = promises
	}
}

func (n *Node) storeMarks(raise bool) {
	n.mu.Lock()
	if !raise && !n.hasHeardOf {
		n.mu.Unlock()
		return
	}
	n.hasHeardOf = false
	maps.DeleteFunc(n.marks.Heard, func(id mesh.NodeID, _ mesh.Mark) bool { return id <= n.lastNode && n.members[id] == nil })
	stored := n.identity
	stored.Marks = &marks{Own: n.marks.Own, Heard: n.marks.Heard}
	if raise {
		stored.Marks.Own++
	}
	encoded := wire.Encode(stored)
	n.mu.Unlock()

	n.options.Store.Write(func(w persist.ReplicaWriter) { w.SetIdentity(encoded) })
	if !raise {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.marks.Own++
	for _, id := range n.mesh.Linked() {
		n.tellMark(id)
	}
}
