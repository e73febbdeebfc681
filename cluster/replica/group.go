package replica

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/rs/zerolog"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/leveret/leveret/cluster/mesh"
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
	broken    bool
	staged    *persist.Staged
	installed chan<- bool

	electionState
	leaderState
	flowState
	roomState
}

// open takes the replica's stored state, or nil for a new one.
func (r *Replicas) open(id uint64, want Placement, stored []byte) *group {
	// One that is not wanted here, and whose state is unreadable, gets an id that no placement has.
	self := cmp.Or(r.own(want.Replicas), NewID(r.Self, 0))
	l, damage := openLog(r.Store, id, self, want.Founders, stored)
	g := &group{Replicas: r, id: id, log: l, want: want, unstored: stored == nil}
	r.groups[id] = g
	g.countLog()
	if damage == nil && slices.ContainsFunc(want.Replicas, func(other ID) bool { return other.Node() != r.Self }) {
		damage = r.Store.Damaged(id) // a loss can make it seem the only voter, as it once was
	}
	if damage != nil && id != persist.TopologyGroup {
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
		ID: uint64(l.Self), Storage: l, Applied: l.applied.Index, ElectionTick: quorumTicks, HeartbeatTick: 2,
		MaxSizePerMsg: maxMessageSize, MaxCommittedSizePerReady: 4 * maxMessageSize, MaxInflightMsgs: 64, MaxInflightBytes: 4 * maxMessageSize,
		CheckQuorum: true, PreVote: true, StepDownOnRemoval: true, DisableProposalForwarding: l.group != persist.TopologyGroup,
		Logger: raftLog{&g.Log, l},
	})
	l.must(err)
	g.node = node
	isFirstFounder := g.unstored && len(g.want.Founders) > 0 && g.want.Founders[0] == l.Self
	if len(l.applied.Voters) == 1 || isFirstFounder {
		g.campaign()
	} else {
		g.awaitElection(startDelay)
	}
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
	if g.touch(); ID(m.GetTo()) != g.log.Self || g.gone || g.broken {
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
	g.guard(func() { _ = g.node.Step(m) }) // it refuses only what is out of date
	read := g.log.bytesRead - before
	g.loaded, g.allLoaded = g.loaded+read, g.allLoaded+read
	g.touch()
}

func (g *group) propose(entry []byte) error {
	if g.leads() {
		binary.BigEndian.PutUint64(entry, g.floor())
	}
	g.rouse()
	err := raft.ErrProposalDropped
	g.guard(func() { err = g.node.Propose(entry) })
	return err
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
	for more := true; more && !g.writing && !g.gone && !g.stopped && !g.leaves(); {
		more = false
		g.guardWrite(func() { more = g.handleNext() })
	}
	if !g.writing {
		g.passIntake()
	}
	g.countLog()
}

// guardWrite is guard for work that sets g.writing, and starts that write as its
// last step. If the work is broken off, no write is under way.
func (g *group) guardWrite(work func()) {
	if !g.guard(work) {
		g.writing = false
	}
}

func (g *group) handleNext() (more bool) {
	if g.leads() {
		g.steer()
	}
	if !g.node.HasReady() {
		g.dropStaged(false)
		g.finishTruncating()
		return false
	}
	g.handle(g.node.Ready())
	return true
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
	damage := g.Store.Damaged(g.id)
	write := func(w persist.ReplicaWriter) { w.Wipe(g.id) }
	if forced {
		// Its queue will mend what is damaged, as no better copy is left.
		write, damage = g.log.flatten(), nil
	}
	g.write(write, func() {
		g.Store.Mended(g.id, damage)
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
	if g.leads() && g.ledTerm == g.log.own.Term {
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
		}, func() {
			g.guardWrite(func() { g.store(rd) })
			g.touch()
		})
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
	var damage error
	apply := func(w persist.ReplicaWriter) {
		for i := 0; i < len(payloads) && damage == nil; i++ {
			damage = w.Replay(g.id, payloads[i])
		}
	}
	write := func() {
		g.write(func(w persist.ReplicaWriter) {
			extend(w)
			apply(w)
			truncate(w)
			w.SetLog(g.id, state)
			if progress != nil && damage == nil {
				w.SetApplied(g.id, progress)
			}
			if sync {
				w.Sync()
				g.promises.Add(1)
			}
		}, func() {
			g.writing = false
			g.touch()
			if damage != nil {
				g.breakDown(damage)
			}
			g.guard(func() { g.written(rd, replaced) })
		})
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
	g.log.forgetApplied()
	if g.finish(rd); replaced {
		g.dropStaged(true)
	}
	switch {
	case g.id != persist.TopologyGroup:
		g.confirmTerm(rd.CommittedEntries)
	case replaced:
		g.gone = true
		g.Machine.Replaced()
	case len(rd.CommittedEntries) > 0:
		g.Machine.Stored()
	}
	if g.lead == 0 && g.campaignAt.IsZero() {
		g.awaitElection(0) // it may have become a voter
	}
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

// raftLog keeps Raft's own words for debugging, and takes a broken assumption for damage.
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
