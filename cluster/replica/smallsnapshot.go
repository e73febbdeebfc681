package replica

import (
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
)

// From the second level on, a queue's small snapshot is one frame on the peer
// connection, and thousands can share their system calls and their syncs. It is
// bounded as entries are (flow.go). Its only answer is Raft's own.

// smallSnapshotPatience is how long that answer may take. The pause after a failure is added to it.
const smallSnapshotPatience = 2 * time.Second

func (r *Replicas) mayBeSmall(o offer) bool {
	return r.Mesh.Level() >= mesh.SecondLevel && o.Group != persist.TopologyGroup && o.Size <= smallSnapshot
}

// sendIfSmall runs beside the loop. It reports false if the snapshot needs a connection
// of its own. Otherwise it is sent, or lost with its peer connection as any frame may be.
func (r *Replicas) sendIfSmall(o offer) (isSmall bool) {
	select {
	case r.smallSnapshotTurns <- struct{}{}:
		defer func() { <-r.smallSnapshotTurns }()
	case <-r.stopping:
		return true
	}
	to := o.To.Node()
	if up := r.Mesh.AwaitRoom(to); !up {
		return true
	}
	applied, data, isSmall := r.Store.ExportSmall(o.Group, smallSnapshot)
	if !isSmall || o.describe(applied) != nil {
		return false
	}
	o.Data = data
	r.Mesh.Send(to, mesh.SnapshotFrame, encodeGroup(o.Group), wire.Encode(o))
	return true
}

// failIfUnanswered has Raft try again, if it still waits for the snapshot that it asked for at an index.
func (g *group) failIfUnanswered(to ID, index uint64, h *headway) {
	isAwaited := false
	g.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if ID(id) == to {
			isAwaited = p.State == tracker.StateSnapshot && p.PendingSnapshot == index
		}
	})
	if !isAwaited {
		h.failures = 0
		return
	}
	h.failures++
	g.raft.ReportSnapshot(uint64(to), raft.SnapshotFailure)
	g.wake()
}

// receiveSmallSnapshot may hold up its peer connection, as entries do. What it drops is sent again.
func (r *Replicas) receiveSmallSnapshot(payload []byte) error {
	var o offer
	if err := wire.Decode(payload, &o); err != nil {
		return err
	}
	staged, err := r.Store.ImportSmall(o.Group, o.Data)
	if err != nil {
		return err
	}
	size := len(o.Data)
	meter := snapshotMeter{disk: r.Disk}
	if !meter.fits(int64(size), int64(size)) {
		r.warnOfRoom(o.Group)
		return nil
	}
	if ok := r.intake.admit(size); !ok {
		return nil
	}
	r.post(func() {
		g := r.takerOf(o)
		if g == nil {
			r.intake.release(size)
			return
		}
		g.staged = staged
		g.installed = make(chan bool, 1) // no one waits for it, but it keeps other snapshots out
		g.accept(arrival{message: o.message(), admitted: size})
	})
	return nil
}
