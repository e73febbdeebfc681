package cluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// A member whose stored topology is damaged goes on with what it has in memory,
// until a renewal has taken that replica out of its group. It can fill no other
// node meanwhile, so it must not lead.

// yieldInterval keeps the lead from going round without a rest, if all copies are damaged.
const yieldInterval = 5 * time.Second

type damageState struct {
	topologyIsDamaged bool
	isRenewing        bool
	yieldedAt         time.Time
}

func (n *Node) distrustTopology(damage error) {
	n.reportTopology(damage)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.topologyIsDamaged = true
}

func (n *Node) reportTopology(damage error) {
	n.options.Store.Report(record.Notice{Problem: fmt.Sprintf("this node's copy of the cluster's topology is damaged: %v. "+
		"The node asks the others for a new copy, and starts again on that", damage)})
}

// restartIfSuperseded takes the topology's replicas, as a leader has them. The
// new one is added only once the damaged one is out, and its vote is needed no more.
// It needs n.mu.
func (n *Node) restartIfSuperseded(group []replica.Member) {
	isSuccessor := func(m replica.Member) bool {
		return m.ID.Node() == n.Self && m.ID > replica.NewID(n.Self, n.Generation)
	}
	if n.topologyIsDamaged && slices.ContainsFunc(group, isSuccessor) {
		n.startAgain("this node starts again, to replace its damaged copy of the topology")
	}
}

// claimReplicas tells the store which replicas it should have, and returns those that this shows to be damaged.
func (n *Node) claimReplicas() []uint64 {
	n.mu.Lock()
	hasTopology := n.knowsOwnJoining()
	var held []uint64
	for id, p := range n.placements {
		if slices.Contains(p.nodes(), n.Self) {
			held = append(held, id)
		}
	}
	n.mu.Unlock()
	if !hasTopology {
		return nil
	}
	return n.options.Store.ClaimGroups(held)
}

// yieldIfDamaged hands the lead of a damaged topology to any voter that is up. It needs n.mu.
func (n *Node) yieldIfDamaged() {
	if !n.topologyIsDamaged || n.topologyLeader != n.Self || time.Since(n.yieldedAt) < yieldInterval {
		return
	}
	n.yieldedAt = time.Now()
	for successor := range n.voters() {
		if successor != n.Self && n.mesh.Up(successor) {
			n.replicas.Transfer(persist.TopologyGroup, n.Self, successor)
			return
		}
	}
}
