package replica

import (
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// Raft bounds the entries on their way for each group. This file bounds them
// for a node, however many groups have a replica that is behind. The topology
// is exempt, as leases depend on it.

const (
	// maxUnwritten is how many bytes of entries a node takes in ahead of its disk.
	maxUnwritten = 8 << 20
	// catchUpBytes is how much may wait for a link before more is read from the logs for it.
	catchUpBytes = 2 << 20
	// turnPatience is how long a link that other queues keep full can hold up all catching up.
	turnPatience = 500 * time.Millisecond
)

// intake counts the entries that have come and are not written.
type intake struct {
	bytes atomic.Int64
	room  chan struct{}
}

// admit holds up a link, which holds up its sender. What finds no room in time is lost, as Raft allows.
func (in *intake) admit(size int) bool {
	if in.bytes.Load() >= maxUnwritten {
		limit := time.NewTimer(mesh.Silence)
		defer limit.Stop()
		for in.bytes.Load() >= maxUnwritten {
			select {
			case <-in.room:
			case <-limit.C:
				return false
			}
		}
		defer in.release(0) // another link may be waiting
	}
	in.bytes.Add(int64(size))
	return true
}

func (in *intake) release(size int) {
	if in.bytes.Add(int64(-size)) < maxUnwritten {
		select {
		case in.room <- struct{}{}:
		default:
		}
	}
}

type flowState struct {
	// The admitted bytes that the write under way has, and those that have come since.
	inWrite, unwritten int
	// The pinned bodies of those two.
	blobsInWrite, unwrittenBlobs []record.Blob
	// awaiting has the messages that wait for bodies, in order. The first is being fetched for.
	awaiting []arrival
	// loaded is what has been read from the log for others, and is not on a link yet.
	loaded int
	// heldBack has the latest answers of the replicas that wait for their turn.
	heldBack []*pb.Message
}

// passIntake is for when no write is under way.
func (g *group) passIntake() {
	if g.inWrite > 0 {
		g.intake.release(g.inWrite)
	}
	g.inWrite, g.unwritten = g.unwritten, 0
	g.Bodies.Unpin(g.blobsInWrite)
	g.blobsInWrite, g.unwrittenBlobs = g.unwrittenBlobs, nil
}

func (g *group) unload() { g.allLoaded, g.loaded = g.allLoaded-g.loaded, 0 }

func (r *Replicas) hasRoomFor(node mesh.NodeID) bool {
	return r.allLoaded+r.Mesh.Waiting(node) < catchUpBytes
}

// holdBack keeps an answer at which Raft may read the log, until those before it have had their turn.
func (g *group) holdBack(m *pb.Message) bool {
	kind, from := m.GetType(), m.GetFrom()
	node := ID(from).Node()
	if kind != pb.MsgAppResp && kind != pb.MsgHeartbeatResp || g.id == persist.TopologyGroup || !g.leads() ||
		len(g.turns[node]) == 0 && g.hasRoomFor(node) {
		return false
	}
	var match uint64
	if !m.GetReject() {
		match = m.GetIndex()
	}
	g.node.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if id == from {
			match = max(match, p.Match)
		}
	})
	if match >= g.log.applied.Index {
		return false
	}
	if !slices.ContainsFunc(g.heldBack, isFrom(node)) {
		g.turns[node] = append(g.turns[node], g)
	}
	g.heldBack = append(slices.DeleteFunc(g.heldBack, func(old *pb.Message) bool { return old.GetFrom() == from && old.GetType() == kind }), m)
	return true
}

func isFrom(node mesh.NodeID) func(*pb.Message) bool {
	return func(m *pb.Message) bool { return ID(m.GetFrom()).Node() == node }
}

// giveTurns reports whether it gave any.
func (r *Replicas) giveTurns() (gave bool) {
	for node, waiting := range r.turns {
		for ; len(waiting) > 0 && (r.hasRoomFor(node) || time.Since(r.lastTurn[node]) > turnPatience); waiting = waiting[1:] {
			g := waiting[0]
			r.lastTurn[node] = time.Now()
			for _, m := range g.heldBack {
				if isFrom(node)(m) && !g.gone && r.Mesh.Up(node) {
					g.take(m)
				}
			}
			g.heldBack, gave = slices.DeleteFunc(g.heldBack, isFrom(node)), true
		}
		if r.turns[node] = waiting; len(waiting) == 0 {
			delete(r.turns, node)
		}
	}
	return gave
}
