package cluster

import (
	"maps"
	"math/rand/v2"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
)

// A member that starts on an older copy of its folder would go back on its votes
// and on entries that it had stored. So while it makes such promises it keeps
// raising its promise count, stores that, and then tells its peers, who store it
// too. One that starts with a lower count than a peer has heard is turned away.

// countInterval is also the age up to which a copy passes for the original.
const countInterval = 250 * time.Millisecond

type countState struct {
	counts          promiseCounts // Own rises only once it is stored
	process         uint64        // random, and new at each start
	heardIsUnstored bool
	turnedAway      uint64 // the process that was last logged as outdated
}

// loadPromiseCounts returns what the node says of itself in each greeting, until it stops.
func (n *Node) loadPromiseCounts() mesh.PromiseCount {
	n.process = rand.Uint64()
	n.counts.Heard = map[mesh.NodeID]mesh.PromiseCount{}
	if stored := n.Counts; stored != nil {
		n.counts.Own = stored.Own
		maps.Copy(n.counts.Heard, stored.Heard)
	}
	return mesh.PromiseCount{Process: n.process, Count: n.counts.Own}
}

// isOutdated takes the count with which a peer has started. What the same
// process has said since is higher, and proves nothing.
func (n *Node) isOutdated(peer mesh.NodeID, start mesh.PromiseCount) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	heard := n.counts.Heard[peer]
	if heard.Process == start.Process || heard.Count <= start.Count {
		return false
	}
	isLate := n.mesh.Up(peer) // the greeting of a process that has ended, which its successor has overtaken
	if member := n.members[peer]; member != nil && !isLate && n.turnedAway != start.Process {
		n.turnedAway = start.Process
		n.options.Log.Error().Str("node", member.Name).Msg("a member was turned away, as it has started on an older copy of its data folder. " +
			"If it has served on that copy, this node may have confirmed messages that the others lack: back it up, and see the manual on clustering")
	}
	return true
}

func (n *Node) receivePromiseCount(from mesh.NodeID, heard mesh.PromiseCount) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if heard.Count > n.counts.Heard[from].Count {
		n.counts.Heard[from] = heard
		n.heardIsUnstored = true
	}
}

// tellPromiseCount needs n.mu.
func (n *Node) tellPromiseCount(to mesh.NodeID) {
	if to != n.Self && n.counts.Own > 0 {
		n.mesh.Send(to, mesh.PromiseCountFrame, wire.Encode(mesh.PromiseCount{Process: n.process, Count: n.counts.Own}))
	}
}

// promiseCountLoop raises the count only if a promise has been made, so an idle node writes nothing.
func (n *Node) promiseCountLoop() {
	var counted uint64
	for {
		if !clock.Sleep(n.ctx, countInterval) {
			return
		}
		if n.mesh.Level() < mesh.SecondLevel {
			continue
		}
		promises := n.replicas.Promises()
		n.storeCounts(promises != counted)
		counted = promises
	}
}

// storeCounts tells the peers of a raised count only after its write, or a power cut would leave the node outdated.
func (n *Node) storeCounts(raise bool) {
	encoded := n.takeUnstoredCounts(raise)
	if encoded == nil {
		return
	}
	n.options.Store.Write(func(w persist.ReplicaWriter) { w.SetIdentity(encoded) })
	if !raise {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.counts.Own++
	for _, id := range n.mesh.Connected() {
		n.tellPromiseCount(id)
	}
}

// takeUnstoredCounts returns the identity with the counts to store, or nil if the store has them.
func (n *Node) takeUnstoredCounts(raise bool) []byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !raise && !n.heardIsUnstored {
		return nil
	}
	n.heardIsUnstored = false
	isRemoved := func(id mesh.NodeID, _ mesh.PromiseCount) bool { return id <= n.lastNode && n.members[id] == nil }
	maps.DeleteFunc(n.counts.Heard, isRemoved)
	stored := n.identity
	stored.Counts = &promiseCounts{Own: n.counts.Own, Heard: n.counts.Heard}
	if raise {
		stored.Counts.Own++
	}
	return wire.Encode(stored)
}
