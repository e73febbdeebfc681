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
// the publishers of all. It ends with that node's link.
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
	if own != n.ownAlarms {
		n.ownAlarms = own
		for _, id := range n.mesh.Connected() {
			n.shareAlarms(id, true)
		}
		n.noteAlarms(n.Self, resource.Alarms{})
	}
}

// WatchAlarms calls alarmed, now and at each change, with what any other member is short of. It must not block.
func (n *Node) WatchAlarms(alarmed func(resource.Alarms)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.alarmed = alarmed
	n.noteAlarms(n.Self, resource.Alarms{})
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

func (n *Node) receiveAlarms(from mesh.NodeID, payload []byte) error {
	var alarms resource.Alarms
	if err := wire.Decode(payload, &alarms); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.noteAlarms(from, alarms)
	return nil
}

// The rest need the lock.

func (n *Node) shareAlarms(with mesh.NodeID, up bool) {
	if !up {
		n.noteAlarms(with, resource.Alarms{})
	} else if with != n.Self {
		n.mesh.Send(with, mesh.AlarmsFrame, wire.Encode(n.ownAlarms))
	}
}

func (n *Node) noteAlarms(of mesh.NodeID, alarms resource.Alarms) {
	if n.peerAlarms == nil {
		n.peerAlarms = map[mesh.NodeID]resource.Alarms{}
	}
	n.peerAlarms[of] = alarms
	for _, other := range n.peerAlarms {
		alarms = alarms.Or(other)
	}
	n.replicas.SetDiskAlarm(alarms.Disk || n.ownAlarms.Disk)
	if n.alarmed != nil {
		n.alarmed(alarms)
	}
}
