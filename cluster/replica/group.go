package replica

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rs/zerolog"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist"
)

const (
	maxMessageSize = 1 << 20
	// maxWaitingBytes is how much may wait for a peer connection before entries are left for later.
	maxWaitingBytes = 32 << 20
	// A leader steps down after so many ticks without a majority's answer.
	quorumTicks = 60
)

// group is this node's replica of a Raft group. Only the loop uses it.
type group struct {
	*Replicas
	id        uint64 // that of its queue, or persist.TopologyGroup
	raft      *raft.RawNode
	log       *log
	placement Placement
	leader    ID // 0 while none is known
	// truncateTo is the highest truncation index of the entries that are applied.
	truncateTo      uint64
	countedLogBytes int64 // in allLogBytes

	isTouched bool
	writing   bool
	// isUnstored says that it is new, and has written nothing yet.
	isUnstored bool
	// isExcluded says that the group has gone on without it, or was deleted.
	isExcluded bool
	gone       bool // it is being removed
	broken     bool // see broken.go

	// staged is a snapshot that Raft has yet to accept, and installed tells its receiver the outcome.
	staged    *persist.Staged
	installed chan<- bool

	electionState
	leaderState
	deferState
	machineState
	flowState
	roomState
}

// open takes the replica's stored state, or nil for a new one.
func (r *Replicas) open(id uint64, p Placement, stored []byte) *group {
	// One that is not wanted here, and whose state is unreadable, gets an id that no placement has.
	self := cmp.Or(p.ReplicaOn(r.Self), NewID(r.Self, 0))
	l, damage := openLog(r.Store, id, self, p.Founders, stored)
	g := &group{Replicas: r, id: id, log: l, placement: p, isUnstored: stored == nil}
	r.groups[id] = g
	g.countLog()

	hasOthers := slices.ContainsFunc(p.Replicas, func(other ID) bool { return other.Node() != r.Self })
	if damage == nil && hasOthers {
		damage = r.Store.Damaged(id) // a loss can make it seem the only voter, as it once was
	}
	if damage != nil && !g.isTopology() {
		g.breakDown(damage)
	} else if l.isUnreadable {
		l.must(damage)
	}
	g.guard(g.start)
	return g
}

func (g *group) start() {
	l := g.log
	node, err := raft.NewRawNode(&raft.Config{
		ID:                        uint64(l.Self),
		Storage:                   l,
		Applied:                   l.applied.Index,
		ElectionTick:              quorumTicks, // only a leader ticks
		HeartbeatTick:             2,
		MaxSizePerMsg:             maxMessageSize,
		MaxCommittedSizePerReady:  4 * maxMessageSize,
		MaxInflightMsgs:           64,
		MaxInflightBytes:          4 * maxMessageSize,
		CheckQuorum:               true,
		PreVote:                   true,
		StepDownOnRemoval:         true,
		DisableProposalForwarding: !g.isTopology(),
		Logger:                    raftLogger{to: &g.Log, log: l},
	})
	l.must(err)
	g.raft = node
	switch {
	case len(l.applied.Voters) != 1 && !g.isFirstFounder():
		g.awaitElection(startDelay)
	case g.isNew():
		g.awaitTurn()
	default:
		g.campaign()
	}
}

// isFirstFounder reports whether the group is new, and meant to be led here.
func (g *group) isFirstFounder() bool {
	founders := g.placement.Founders
	return g.isUnstored && len(founders) > 0 && founders[0] == g.log.Self
}

func (g *group) isTopology() bool { return g.id == persist.TopologyGroup }

func (g *group) leads() bool { return g.leader == g.log.Self }

// A message from a peer passes receive, accept, step and stepRaft. Each of the first three may drop or keep it.

func (g *group) receive(a arrival) {
	if dropped := g.dropIfNoRoom(a.message); dropped {
		g.intake.release(a.admitted)
		return
	}
	if kept := g.keepForBodies(a); !kept {
		g.accept(a)
	}
}

func (g *group) accept(a arrival) {
	g.unwritten.bytes += a.admitted
	g.step(a.message)
}

func (g *group) step(m *pb.Message) {
	g.touch()
	if ID(m.GetTo()) != g.log.Self || g.gone || g.broken {
		return
	}
	from := ID(m.GetFrom())
	switch m.GetType() {
	case pb.MsgPreVote:
		g.forgetLeader(from.Node()) // a leader that campaigns leads no more
	case pb.MsgReadIndex:
		g.Machine.Asked(from.Node())
	case pb.MsgProp:
		g.wake()
	case pb.MsgAppResp, pb.MsgHeartbeatResp:
		if g.leads() {
			g.noteAnswer(m)
		}
	}
	if g.mustWaitForTurn(m) {
		g.holdBack(m)
	} else {
		g.stepRaft(m)
	}
}

func (g *group) stepRaft(m *pb.Message) {
	before := g.log.bytesRead
	g.guard(func() { _ = g.raft.Step(m) }) // it refuses only what is out of date
	g.countLoaded(g.log.bytesRead - before)
	g.touch()
}

// propose takes what newEntry has made.
func (g *group) propose(entry []byte) error {
	if g.leads() {
		setTruncationIndex(entry, g.truncationIndex())
	}
	g.wake()
	err := raft.ErrProposalDropped
	g.guard(func() { err = g.raft.Propose(entry) })
	return err
}

func (g *group) send(messages []*pb.Message) {
	for _, m := range messages {
		switch m.GetType() {
		case pb.MsgSnap:
			g.sendSnapshot(m)
			continue
		case pb.MsgPreVoteResp, pb.MsgVoteResp:
			if !m.GetReject() {
				g.awaitElection(voteDelay)
			}
		case pb.MsgReadIndexResp:
			g.setLeaseIndex(m)
		case pb.MsgAppResp, pb.MsgHeartbeatResp:
			m.Commit = new(g.log.Commit) // Raft reads none in these: it is for knownCommit
		}
		if needless := g.spare(m); needless {
			continue
		}
		to := ID(m.GetTo()).Node()
		isCongested := len(m.Entries) > 0 && !g.isTopology() && g.Mesh.Waiting(to) > maxWaitingBytes
		if isCongested || !g.Mesh.Up(to) {
			g.raft.ReportUnreachable(m.GetTo())
			continue
		}
		g.Mesh.Send(to, mesh.RaftFrame, encodeMessage(g.id, m)...)
	}
}

// raftLogger keeps Raft's own words for debugging, and takes a broken assumption for damage.
type raftLogger struct {
	to  *zerolog.Logger
	log *log
}

func (l raftLogger) Debugf(string, ...any) {}
func (l raftLogger) Debug(...any)          {}

func (l raftLogger) Infof(format string, v ...any) {
	l.to.Debug().Uint64("group", l.log.group).Msgf(format, v...)
}

func (l raftLogger) Info(v ...any)                    { l.Infof("%s", fmt.Sprint(v...)) }
func (l raftLogger) Warningf(format string, v ...any) { l.Infof(format, v...) }
func (l raftLogger) Warning(v ...any)                 { l.Info(v...) }
func (l raftLogger) Errorf(format string, v ...any)   { l.Infof(format, v...) }
func (l raftLogger) Error(v ...any)                   { l.Info(v...) }
func (l raftLogger) Panicf(format string, v ...any)   { l.log.must(fmt.Errorf(format, v...)) }
func (l raftLogger) Panic(v ...any)                   { l.Panicf("%s", fmt.Sprint(v...)) }
func (l raftLogger) Fatalf(format string, v ...any)   { l.Panicf(format, v...) }
func (l raftLogger) Fatal(v ...any)                   { l.Panic(v...) }
