package cluster

import (
	"errors"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/vhost"
)

// A cluster's level rises only while every member is connected and knows the
// next. Until then nothing new is sent or stored, so an upgraded node can go back.

// Level returns the cluster's level.
func (n *Node) Level() mesh.Level { return n.mesh.Level() }

func (n topologyCluster) AtFirstLevel() bool { return n.mesh.Level() < mesh.SecondLevel }

// replicasOf goes by the level that the log has reached, as all nodes must place a queue alike. It needs n.mu.
func (n *Node) replicasOf(q *vhost.Queue) int {
	if n.level < mesh.SecondLevel {
		return q.ReplicasAtFirstLevel()
	}
	return q.Replicas()
}

// dueLevelRise returns nil unless every member is connected and knows a higher level. It needs n.mu.
func (n *Node) dueLevelRise() *levelRise {
	lowest := mesh.LatestLevel
	for id := range n.members {
		lowest = min(lowest, n.mesh.Knows(id))
	}
	if lowest <= n.level {
		return nil
	}
	return &levelRise{To: lowest, LastNode: n.lastNode}
}

// isValid is for the goroutine that applies proposals.
func (n *Node) isValid(rise levelRise) bool { return rise.To > n.level && rise.LastNode == n.lastNode }

// migrateFor rewrites what means something else at the new level. It comes before applyLevelRise, and must not have n.mu.
func (n *Node) migrateFor(rise levelRise) {
	if !n.isValid(rise) || n.level != mesh.FirstLevel {
		return
	}
	changes := n.topology.StateFirstWindows().Changes()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.changes = append(n.changes, changes...)
}

// applyLevelRise needs n.mu.
func (n *Node) applyLevelRise(rise levelRise) {
	if !n.isValid(rise) {
		return
	}
	n.level = rise.To
	n.store(levelKey, n.level)
	n.enterLevel(n.level)
}

// enterLevel is for a level that is known to be committed, from the topology or
// from a peer. The store's format rises first, so an earlier release will not open it.
func (n *Node) enterLevel(level mesh.Level) {
	if level <= n.mesh.Level() {
		return
	}
	n.options.Store.RaiseFormat()
	n.mesh.RaiseLevel(level)
	n.options.Log.Info().Uint8("cluster_level", uint8(level)).Msg("every member knows this cluster level, and nodes of earlier releases are refused")
}

func (n *Node) receiveLevel(payload []byte) error {
	if len(payload) != 1 || mesh.Level(payload[0]) > n.options.knows {
		return errors.New("a peer names a cluster level that this node does not know")
	}
	n.enterLevel(mesh.Level(payload[0]))
	return nil
}
