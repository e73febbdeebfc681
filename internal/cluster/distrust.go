package cluster

import (
	"errors"
	"fmt"
	"time"

	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// A member whose stored topology is damaged goes on with what it has in memory.
// But it can fill no other node, so it must not lead, and it must not start again.

// yieldInterval keeps the lead from going round without a rest, if all copies are damaged.
const yieldInterval = 5 * time.Second

// checkStore refuses a member that has lost who it is, or part of the topology. It would differ from the others.
func checkStore(store *persist.Store) error {
	if len(store.Logs()) == 0 {
		return nil
	}
	damage := store.Damaged(persist.TopologyGroup)
	if store.Identity() == nil {
		damage = errors.New("the record of which member this is, is lost")
	}
	if damage != nil {
		return fmt.Errorf("the cluster's own records are damaged: %w. Start this node on an empty folder, and the others will fill it; "+
			"if they are lost, see leveret check --help", damage)
	}
	return nil
}

func (n *Node) distrustTopology(damage error) {
	n.options.Store.Report(record.Notice{Problem: fmt.Sprintf("this node's copy of the cluster's topology is damaged: %v. "+
		"The node serves, but cannot start again on this folder: start it on an empty one, and the others will fill it", damage)})
	n.mu.Lock()
	defer n.mu.Unlock()
	n.topologyIsDamaged = true
}

// yieldTopology hands the lead of a damaged topology to any voter that is up. It needs the lock.
func (n *Node) yieldTopology() {
	if !n.topologyIsDamaged || n.leader != n.Self || time.Since(n.yieldedAt) < yieldInterval {
		return
	}
	n.yieldedAt = time.Now()
	for heir := range n.voters() {
		if heir != n.Self && n.mesh.Up(heir) {
			n.replicas.Transfer(persist.TopologyGroup, n.Self, heir)
			return
		}
	}
}
