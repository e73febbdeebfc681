package replica

import (
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist/record"
)

// Raft bounds the entries on their way for each group. This file bounds them
// for a node, however many groups have a replica that is behind. A follower's node
// takes in only so much ahead of its disk. On a leader's node, the groups take turns
// to read their logs. The topology is exempt, as leases depend on it.

const (
	// maxUnwritten is how many bytes of entries a node takes in ahead of its disk.
	maxUnwritten = 8 << 20
	// catchUpBytes is how much may wait for a peer connection before more is read from the logs for it.
	catchUpBytes = 2 << 20
	// turnPatience is how long a connection that other queues keep full can hold up all catching up.
	turnPatience = 500 * time.Millisecond
)

type flowState struct {
	inWrite   intakeShare // what the write under way has
	unwritten intakeShare // what has come since
	// awaiting has the messages that wait for bodies, in order. The first is being fetched for.
	awaiting []arrival

	// loadedBytes have been read from the log for others, and are not sent yet.
	loadedBytes int
	// heldBack has the latest answers of the replicas that wait for their turn.
	heldBack []*pb.Message
}

// intake counts the bytes of the entries that have come and are not written.
type intake struct {
	bytes atomic.Int64
	room  chan struct{}
}

// intakeShare is what some of a group's entries hold until they are written.
type intakeShare struct {
	bytes int
	blobs []record.Blob // pinned
}

// admit holds up a peer connection, which holds up its sender. What finds no room in time is lost, as Raft allows.
func (in *intake) admit(size int) bool {
	if !in.isFull() {
		in.bytes.Add(int64(size))
		return true
	}
	limit := time.After(mesh.Silence)
	for in.isFull() {
		select {
		case <-in.room:
		case <-limit:
			return false
		}
	}
	in.bytes.Add(int64(size))
	in.signalRoom() // another connection may be waiting
	return true
}

func (in *intake) isFull() bool { return in.bytes.Load() >= maxUnwritten }

func (in *intake) release(size int) {
	in.bytes.Add(int64(-size))
	in.signalRoom()
}

func (in *intake) signalRoom() {
	if in.isFull() {
		return
	}
	select {
	case in.room <- struct{}{}:
	default:
	}
}

// advanceIntake releases what the last write had, and gives the next what has
// come since. It is for when no write is under way.
func (g *group) advanceIntake() {
	if g.inWrite.bytes > 0 {
		g.intake.release(g.inWrite.bytes)
	}
	g.Bodies.Unpin(g.inWrite.blobs)
	g.inWrite = g.unwritten
	g.unwritten = intakeShare{}
}

// countLoaded takes a negative number for bytes that have been sent.
func (g *group) countLoaded(bytes int) {
	g.loadedBytes += bytes
	g.allLoadedBytes += bytes
}

func (r *Replicas) hasRoomFor(node mesh.NodeID) bool {
	return r.allLoadedBytes+r.Mesh.Waiting(node) < catchUpBytes
}

// mustWaitForTurn is true of a follower's answer at which Raft may read the log, while there is no room or others wait.
func (g *group) mustWaitForTurn(m *pb.Message) bool {
	isAnswer := m.GetType() == pb.MsgAppResp || m.GetType() == pb.MsgHeartbeatResp
	if !isAnswer || g.isTopology() || !g.leads() {
		return false
	}
	node := senderOf(m)
	if len(g.turns[node]) == 0 && g.hasRoomFor(node) {
		return false
	}
	return g.matchAfter(m) < g.log.applied.Index // later entries are in memory
}

// matchAfter returns the last entry that a follower is known to have, given its answer.
func (g *group) matchAfter(answer *pb.Message) (match uint64) {
	if !answer.GetReject() {
		match = answer.GetIndex()
	}
	g.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if id == answer.GetFrom() {
			match = max(match, p.Match)
		}
	})
	return match
}

// holdBack keeps an answer in place of any older one of its kind, and puts the group in line.
func (g *group) holdBack(m *pb.Message) {
	node := senderOf(m)
	if isInLine := slices.ContainsFunc(g.heldBack, isFrom(node)); !isInLine {
		g.turns[node] = append(g.turns[node], g)
	}
	isOlder := func(old *pb.Message) bool { return old.GetFrom() == m.GetFrom() && old.GetType() == m.GetType() }
	g.heldBack = slices.DeleteFunc(g.heldBack, isOlder)
	g.heldBack = append(g.heldBack, m)
}

func senderOf(m *pb.Message) mesh.NodeID { return ID(m.GetFrom()).Node() }

func isFrom(node mesh.NodeID) func(*pb.Message) bool {
	return func(m *pb.Message) bool { return senderOf(m) == node }
}

func (r *Replicas) giveTurns() (gaveAny bool) {
	for node, line := range r.turns {
		for len(line) > 0 && (r.hasRoomFor(node) || time.Since(r.lastTurn[node]) > turnPatience) {
			r.lastTurn[node] = time.Now()
			line[0].takeTurn(node)
			line = line[1:]
			gaveAny = true
		}
		if len(line) == 0 {
			delete(r.turns, node)
		} else {
			r.turns[node] = line
		}
	}
	return gaveAny
}

// takeTurn shows Raft the answers of a node that were held back.
func (g *group) takeTurn(node mesh.NodeID) {
	for _, m := range g.heldBack {
		if senderOf(m) == node && !g.gone && g.Mesh.Up(node) {
			g.stepRaft(m)
		}
	}
	g.heldBack = slices.DeleteFunc(g.heldBack, isFrom(node))
}
