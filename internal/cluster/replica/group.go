package replica

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/rs/zerolog"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/leveret/leveret/internal/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
)

const (
	maxMessageSize = 1 << 20
	// maxLinkBytes is how much may wait for a link before entries are left for later.
	maxLinkBytes = 32 << 20
	// A leader steps down after so many ticks without a majority's answer.
	quorumTicks = 60
	// An entry starts with the index through which every replica may drop its log.
	floorSize = 8
)

type group struct {
	*Replicas
	id   uint64
	node *raft.RawNode
	log  *log
	want Placement
	lead ID
	// truncateTo is the highest floor of the entries that are applied.
	truncateTo      uint64
	countedLogBytes int64 // in allLogBytes

	isTouched bool
	writing   bool
	unstored  bool // it is founded, and has written nothing yet
	excluded  bool
	gone      bool
	staged    *persist.Staged
	installed chan<- bool

	electionState
	leaderState
	flowState
	roomState
}

func (r *Replicas) open(l *log, want Placement, isNew bool) *group {
	node, err := raft.NewRawNode(&raft.Config{
		ID: uint64(l.Self), Storage: l, Applied: l.applied.Index, ElectionTick: quorumTicks, HeartbeatTick: 2,
		MaxSizePerMsg: maxMessageSize, MaxCommittedSizePerReady: 4 * maxMessageSize, MaxInflightMsgs: 64, MaxInflightBytes: 4 * maxMessageSize,
		CheckQuorum: true, PreVote: true, StepDownOnRemoval: true, DisableProposalForwarding: l.group != persist.TopologyGroup,
		Logger: raftLog{&r.Log, l},
	})
	l.must(err)
	g := &group{Replicas: r, id: l.group, node: node, log: l, want: want, unstored: isNew}
	r.groups[g.id] = g
	g.countLog()
	if len(l.applied.Voters) == 1 || isNew && len(want.Founders) > 0 && want.Founders[0] == l.Self {
		g.campaign()
	} else {
		g.awaitElection(startDelay)
	}
	return g
}

func (g *group) touch() {
	if !g.isTouched {
		g.isTouched, g.touched = true, append(g.touched, g)
	}
}

func (g *group) rouse() {
	g.awake[g] = struct{}{}
	g.touch()
}

func (g *group) leads() bool { return g.lead == g.log.Self }

func (g *group) receive(a arrival) {
	if g.turnsAway(a.message) {
		g.intake.release(a.admitted)
	} else if !g.awaitsBodies(a) {
		g.accept(a)
	}
}

func (g *group) accept(a arrival) {
	g.unwritten += a.admitted
	g.step(a.message)
}

func (g *group) step(m *pb.Message) {
	from := ID(m.GetFrom())
	if g.touch(); ID(m.GetTo()) != g.log.Self || g.gone {
		return
	}
	switch m.GetType() {
	case pb.MsgPreVote:
		g.forgetLeader(from.Node())
	case pb.MsgReadIndex:
		g.Machine.Asked(from.Node())
	case pb.MsgProp:
		g.rouse()
	case pb.MsgAppResp, pb.MsgHeartbeatResp:
		if g.leads() {
			g.informed[from] = m.GetCommit()
		}
	}
	if !g.holdBack(m) {
		g.take(m)
	}
}

func (g *group) take(m *pb.Message) {
	before := g.log.bytesRead
	_ = g.node.Step(m) // it refuses only what is out of date
	read := g.log.bytesRead - before
	g.loaded, g.allLoaded = g.loaded+read, g.allLoaded+read
	g.touch()
}

func (g *group) propose(entry []byte) error {
	if g.leads() {
		binary.BigEndian.PutUint64(entry, g.floor())
	}
	g.rouse()
	return g.node.Propose(entry)
}

func splitEntry(e *pb.Entry) (floor uint64, payload []byte) {
	if e.GetType() != pb.EntryNormal || len(e.Data) < floorSize {
		return 0, nil
	}
	return binary.BigEndian.Uint64(e.Data), e.Data[floorSize:]
}

// process does all that Raft asks for, until that needs a write.
func (g *group) process() {
	g.isTouched = false
	if g.writing {
		return
	}
	g.passIntake()
	g.unload()
	for !g.writing && !g.gone && !g.stopped && !g.leaves() {
		if g.leads() {
			g.steer()
		}
		if !g.node.HasReady() {
			g.dropStaged(false)
			g.finishTruncating()
			break
		}
		g.handle(g.node.Ready())
	}
	if !g.writing {
		g.passIntake()
	}
	g.countLog()
}

// leaves removes or remakes a replica that its placement no longer has.
func (g *group) leaves() bool {
	self := g.own(g.want.Replicas)
	forced := self != 0 && slices.Contains(g.want.Founders, self)
	if self == g.log.Self || !g.excluded && !forced || g.id == persist.TopologyGroup {
		return false
	}
	g.depose()
	g.dropStaged(false)
	g.gone = true
	delete(g.awake, g)
	write := func(w persist.ReplicaWriter) { w.Wipe(g.id) }
	if forced {
		write = g.log.flatten()
	}
	g.write(write, func() {
		delete(g.groups, g.id)
		g.place(g.id, g.want)
	})
	return true
}

func (g *group) handle(rd raft.Ready) {
	g.noteRole(rd)
	for _, read := range rd.ReadStates {
		g.Machine.Confirmed(read.RequestCtx, read.Index)
	}
	// A leader's term is on disk since its campaign, and it counts itself only after its write.
	if g.leads() && g.term == g.log.own.Term {
		g.send(rd.Messages)
		rd.Messages = nil
	}
	if raft.IsEmptyHardState(rd.HardState) && len(rd.Entries)+len(rd.CommittedEntries) == 0 && raft.IsEmptySnap(rd.Snapshot) {
		g.finish(rd)
		return
	}
	g.writing = true
	if raft.IsEmptySnap(rd.Snapshot) {
		g.store(rd)
		return
	}
	staged, meta := g.staged, rd.Snapshot.GetMetadata()
	g.log.restartAt(applied{meta.GetIndex(), meta.GetTerm(), meta.ConfState.Voters, meta.ConfState.Learners})
	g.staged = nil
	install := func() {
		g.aside(func() {
			staged.Install()
			staged.Discard()
		}, func() { g.store(rd) })
	}
	// Its own state must be there first, or after a crash the data would be nobody's.
	if state := wire.Encode(own{Self: g.log.Self}); g.unstored {
		g.write(func(w persist.ReplicaWriter) {
			w.SetLog(g.id, state)
			w.Sync()
		}, install)
	} else {
		install()
	}
}

func (g *group) store(rd raft.Ready) {
	l, replaced := g.log, !raft.IsEmptySnap(rd.Snapshot)
	sync := rd.MustSync || replaced
	if !raft.IsEmptyHardState(rd.HardState) {
		l.own.Term, l.Vote, l.Commit = rd.GetTerm(), rd.GetVote(), rd.GetCommit()
	}
	extend := l.extend(rd.Entries)
	// Raft learns only after the write that more is applied, and until then may read those entries.
	appliedForRaft := l.applied.Index
	payloads, floor := g.commit(rd.CommittedEntries)
	g.truncateTo = max(g.truncateTo, floor)
	truncate := l.truncate(min(g.truncateTo, appliedForRaft))
	state := wire.Encode(l.own)
	var progress []byte
	if len(rd.CommittedEntries) > 0 || g.unstored && l.applied.Index > 0 {
		progress = wire.Encode(l.applied)
	}
	g.unstored = false
	apply := func(w persist.ReplicaWriter) {
		for _, records := range payloads {
			w.Replay(g.id, records)
		}
	}
	write := func() {
		g.write(func(w persist.ReplicaWriter) {
			extend(w)
			apply(w)
			truncate(w)
			if w.SetLog(g.id, state); progress != nil {
				w.SetApplied(g.id, progress)
			}
			if sync {
				w.Sync()
				g.promises.Add(1)
			}
		}, func() { g.written(rd, replaced) })
	}
	if through := l.applied.Index; g.id == persist.TopologyGroup && len(rd.CommittedEntries) > 0 {
		g.aside(func() { apply = g.Machine.Apply(payloads, through) }, write)
	} else {
		write()
	}
}

// finishTruncating removes what the last write had to leave, in a group that has gone quiet.
func (g *group) finishTruncating() {
	if min(g.truncateTo, g.log.applied.Index) <= g.log.Base {
		return
	}
	truncate := g.log.truncate(g.truncateTo)
	state := wire.Encode(g.log.own)
	g.writing = true
	g.write(func(w persist.ReplicaWriter) {
		truncate(w)
		w.SetLog(g.id, state)
	}, func() {
		g.writing = false
		g.touch()
	})
}

// commit applies the changes of membership, and returns the rest.
func (g *group) commit(entries []*pb.Entry) (payloads [][]byte, floor uint64) {
	a := &g.log.applied
	for _, e := range entries {
		if a.Index, a.Term = e.GetIndex(), e.GetTerm(); e.GetType() == pb.EntryConfChange {
			change := new(pb.ConfChange)
			g.log.must(proto.Unmarshal(e.Data, change))
			conf := g.node.ApplyConfChange(change)
			a.Voters, a.Learners = conf.Voters, conf.Learners
			g.rouse()
		}
		entryFloor, payload := splitEntry(e)
		if floor = max(floor, entryFloor); len(payload) > 0 {
			payloads = append(payloads, payload)
		}
	}
	return payloads, floor
}

func (g *group) written(rd raft.Ready, replaced bool) {
	g.writing = false
	g.log.forgetApplied()
	if g.finish(rd); replaced {
		g.dropStaged(true)
	}
	switch {
	case g.id != persist.TopologyGroup:
		g.confirmTenure(rd.CommittedEntries)
	case replaced:
		g.gone = true
		g.Machine.Replaced()
	case len(rd.CommittedEntries) > 0:
		g.Machine.Stored()
	}
	if g.lead == 0 && g.campaignAt.IsZero() {
		g.awaitElection(0) // it may have become a voter
	}
	g.touch()
}

func (g *group) finish(rd raft.Ready) {
	g.node.Advance(rd)
	g.send(rd.Messages)
}

func (g *group) send(messages []*pb.Message) {
	for _, m := range messages {
		to := ID(m.GetTo()).Node()
		switch kind := m.GetType(); {
		case kind == pb.MsgSnap:
			g.sendSnapshot(m)
			continue
		case (kind == pb.MsgPreVoteResp || kind == pb.MsgVoteResp) && !m.GetReject():
			g.awaitElection(voteDelay)
		case kind == pb.MsgAppResp || kind == pb.MsgHeartbeatResp:
			m.Commit = new(g.log.Commit) // Raft reads none in these, and a leader must not sleep before it has arrived
		}
		if len(m.Entries) > 0 && g.id != persist.TopologyGroup && g.Mesh.Waiting(to) > maxLinkBytes || !g.Mesh.Up(to) {
			g.node.ReportUnreachable(m.GetTo())
			continue
		}
		g.Mesh.Send(to, mesh.RaftFrame, encodeMessage(g.id, m)...)
	}
}

// raftLog keeps Raft's own words for debugging, and stops the node on a broken assumption.
type raftLog struct {
	to  *zerolog.Logger
	log *log
}

func (l raftLog) Debugf(string, ...any) {}
func (l raftLog) Debug(...any)          {}

func (l raftLog) Infof(format string, v ...any) {
	l.to.Debug().Uint64("group", l.log.group).Msgf(format, v...)
}

func (l raftLog) Info(v ...any)                    { l.Infof("%s", fmt.Sprint(v...)) }
func (l raftLog) Warningf(format string, v ...any) { l.Infof(format, v...) }
func (l raftLog) Warning(v ...any)                 { l.Info(v...) }
func (l raftLog) Errorf(format string, v ...any)   { l.Infof(format, v...) }
func (l raftLog) Error(v ...any)                   { l.Info(v...) }
func (l raftLog) Panicf(format string, v ...any)   { l.log.must(fmt.Errorf(format, v...)) }
func (l raftLog) Panic(v ...any)                   { l.Panicf("%s", fmt.Sprint(v...)) }
func (l raftLog) Fatalf(format string, v ...any)   { l.Panicf(format, v...) }
func (l raftLog) Fatal(v ...any)                   { l.Panic(v...) }
