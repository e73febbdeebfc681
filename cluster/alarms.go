package cluster

import (
	"math"
	"sync/atomic"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/wire"
)

// A publish on any node may be stored on any other, so one node's alarm blocks
// the publishers of all. It ends with that node's peer connection.
type alarmState struct {
	ownAlarms  resource.Alarms
	peerAlarms map[mesh.NodeID]resource.Alarms
	alarmed    func(resource.Alarms)
	monitor    atomic.Pointer[resource.Monitor]
}

// SetAlarms tells the other members what this one is short of.
func (n *Node) SetAlarms(own resource.Alarms) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if own == n.ownAlarms {
		return
	}
	n.ownAlarms = own
	for _, id := range n.mesh.Connected() {
		n.tellAlarms(id)
	}
	n.followAlarms()
}

// WatchAlarms calls alarmed, now and at each change, with what any other member is short of. It must not block.
func (n *Node) WatchAlarms(alarmed func(resource.Alarms)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.alarmed = alarmed
	n.followAlarms()
}

// Follow has the node take the disk alarm's limit from a monitor, where an operator may change it.
func (n *Node) Follow(m *resource.Monitor) { n.monitor.Store(m) }

func (n *Node) diskRoom() replica.DiskRoom {
	free, known := n.options.Store.FreeDisk()
	if !known {
		free = math.MaxInt64
	}
	limit := n.options.DiskFreeLimit
	if m := n.monitor.Load(); m != nil {
		_, limit = m.Limits()
	}
	return replica.DiskRoom{Free: free, BeforeAlarm: free - limit}
}

// tellAlarms needs n.mu.
func (n *Node) tellAlarms(to mesh.NodeID) {
	if to != n.Self {
		n.mesh.Send(to, mesh.AlarmsFrame, wire.Encode(n.ownAlarms))
	}
}

func (n *Node) receiveAlarms(from mesh.NodeID, alarms resource.Alarms) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.setPeerAlarms(from, alarms)
}

// setPeerAlarms needs n.mu.
func (n *Node) setPeerAlarms(of mesh.NodeID, alarms resource.Alarms) {
	if n.peerAlarms == nil {
		n.peerAlarms = map[mesh.NodeID]resource.Alarms{}
	}
	n.peerAlarms[of] = alarms
	n.followAlarms()
}

// followAlarms tells the replicas and the watcher how they stand. It needs n.mu.
func (n *Node) followAlarms() {
	var ofPeers resource.Alarms
	for _, alarms := range n.peerAlarms {
		ofPeers = ofPeers.Or(alarms)
	}
	n.replicas.SetDiskAlarm(ofPeers.Disk || n.ownAlarms.Disk)
	if n.alarmed != nil {
		n.alarmed(ofPeers)
	}
}
