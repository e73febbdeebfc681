package replica

import (
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
)

// Raft says what it needs in a Ready: state and entries to store, committed entries
// to apply, messages to send. One write stores and applies it all. Only when that has
// ended are a follower's messages sent, and is Raft asked for the next.

// process does all that Raft asks for, until that needs a write.
func (g *group) process() {
	g.isTouched = false
	if g.writing {
		return
	}
	g.advanceIntake()
	g.countLoaded(-g.loadedBytes)
	for more := true; more && !g.writing && !g.gone && !g.stopped; {
		if g.mustLeave() {
			g.leave()
			break
		}
		more = false
		g.guardWrite(func() { more = g.handleNext() })
	}
	if !g.writing {
		g.advanceIntake() // Raft had no use for what has come
	}
	g.countLog()
}

// guardWrite is guard for work that sets g.writing, and starts that write as its
// last step. If the work is broken off, no write is under way.
func (g *group) guardWrite(work func()) {
	if completed := g.guard(work); !completed {
		g.writing = false
	}
}

func (g *group) handleNext() (more bool) {
	if g.mayBeginTerm() {
		g.beginTerm()
	}
	if !g.raft.HasReady() {
		g.dropStaged(false)
		g.finishTruncating()
		return false
	}
	g.handle(g.raft.Ready())
	return true
}

func (g *group) handle(rd raft.Ready) {
	g.noteRole(rd)
	for _, read := range rd.ReadStates {
		g.Machine.Confirmed(read.RequestCtx, read.Index)
	}
	// A leader need not wait for its write: its term is on disk since its campaign, and it counts itself only afterwards.
	if g.leads() && g.ledTerm == g.log.CurrentTerm {
		g.send(rd.Messages)
		rd.Messages = nil
	}
	switch {
	case hasSnapshot(rd):
		g.writing = true
		g.installSnapshot(rd)
	case !raft.IsEmptyHardState(rd.HardState) || len(rd.Entries) > 0 || len(rd.CommittedEntries) > 0:
		g.writing = true
		g.store(rd)
	default:
		g.advance(rd)
	}
}

func hasSnapshot(rd raft.Ready) bool { return !raft.IsEmptySnap(rd.Snapshot) }

// installSnapshot replaces the group's data with the staged snapshot, and then stores the rest of the Ready.
func (g *group) installSnapshot(rd raft.Ready) {
	staged := g.staged
	g.staged = nil
	g.log.restartAt(appliedStateOf(rd.Snapshot))
	replaceData := func() {
		staged.Install()
		staged.Discard()
	}
	storeRest := func() {
		g.guardWrite(func() { g.store(rd) })
		g.touch()
	}
	// Its own state must be there first, or after a crash the data would be nobody's.
	storeState := func(persist.ReplicaWriter) {}
	if g.isUnstored {
		state := wire.Encode(logState{Self: g.log.Self})
		storeState = func(w persist.ReplicaWriter) { w.SetLog(g.id, state) }
	}
	if staged.IsSmall() {
		g.write(func(w persist.ReplicaWriter) {
			storeState(w)
			w.Unsynced(func() { w.Install(staged) }) // the rest is synced
		}, storeRest)
		return
	}
	g.write(func(w persist.ReplicaWriter) {
		storeState(w)
		w.Sync()
	}, func() { g.aside(replaceData, storeRest) })
}

// readyWrite is the one write for a Ready. The loop makes it, and the committer runs it.
type readyWrite struct {
	group *group
	ready raft.Ready

	extend   func(persist.ReplicaWriter)
	payloads [][]byte // of the committed entries
	// storeTopology is their effect, for the topology. A queue's are replayed.
	storeTopology func(persist.ReplicaWriter)
	truncate      func(persist.ReplicaWriter)
	state         []byte
	applied       []byte // nil if it has not changed

	damage error // what the replay has met
}

func (g *group) store(rd raft.Ready) {
	l := g.log
	if !raft.IsEmptyHardState(rd.HardState) {
		l.CurrentTerm = rd.GetTerm()
		l.Vote = rd.GetVote()
		l.Commit = rd.GetCommit()
	}
	w := &readyWrite{group: g, ready: rd}
	w.extend = l.extend(rd.Entries)
	// Raft learns only after the write that more is applied, and until then may read those entries.
	appliedForRaft := l.applied.Index
	w.payloads = g.takeCommitted(rd.CommittedEntries)
	w.truncate = l.truncate(min(g.truncateTo, appliedForRaft))
	w.state = wire.Encode(l.logState)
	if len(rd.CommittedEntries) > 0 || g.isUnstored && l.applied.Index > 0 {
		w.applied = wire.Encode(l.applied)
	}
	g.isUnstored = false

	if !g.isTopology() || len(rd.CommittedEntries) == 0 {
		w.start()
		return
	}
	through := l.applied.Index
	g.aside(func() { w.storeTopology = g.Machine.Apply(w.payloads, through) }, w.start)
}

// takeCommitted counts entries as applied. It carries out the changes of membership, and returns the others' payloads.
func (g *group) takeCommitted(entries []*pb.Entry) (payloads [][]byte) {
	for _, e := range entries {
		g.log.applied.Index = e.GetIndex()
		g.log.applied.Term = e.GetTerm()
		if e.GetType() == pb.EntryConfChange {
			g.applyConfChange(e)
		}
		truncationIndex, payload := splitEntry(e)
		g.truncateTo = max(g.truncateTo, truncationIndex)
		if len(payload) > 0 {
			payloads = append(payloads, payload)
		}
	}
	return payloads
}

func (g *group) applyConfChange(e *pb.Entry) {
	change := new(pb.ConfChange)
	g.log.must(proto.Unmarshal(e.Data, change))
	conf := g.raft.ApplyConfChange(change)
	g.log.applied.Voters = conf.Voters
	g.log.applied.Learners = conf.Learners
	g.wake()
}

func (rw *readyWrite) start() { rw.group.write(rw.write, rw.done) }

// write runs on the committer.
func (rw *readyWrite) write(w persist.ReplicaWriter) {
	id := rw.group.id
	rw.extend(w)
	if rw.storeTopology != nil {
		rw.storeTopology(w)
	} else {
		rw.damage = replay(w, id, rw.payloads)
	}
	rw.truncate(w)
	w.SetLog(id, rw.state)
	if rw.applied != nil && rw.damage == nil {
		w.SetApplied(id, rw.applied)
	}
	if rw.ready.MustSync || hasSnapshot(rw.ready) {
		w.Sync()
		rw.group.promises.Add(1)
	}
}

func replay(w persist.ReplicaWriter, group uint64, payloads [][]byte) error {
	for _, records := range payloads {
		if damage := w.Replay(group, records); damage != nil {
			return damage
		}
	}
	return nil
}

// done runs on the loop.
func (rw *readyWrite) done() {
	g := rw.group
	g.writing = false
	g.touch()
	if rw.damage != nil {
		g.breakDown(rw.damage)
	}
	g.guard(func() { g.stored(rw.ready) })
}

func (g *group) stored(rd raft.Ready) {
	g.log.forgetApplied()
	g.advance(rd)
	if hasSnapshot(rd) {
		g.dropStaged(true)
	}
	switch {
	case !g.isTopology():
		g.tellTerm(rd.CommittedEntries)
	case hasSnapshot(rd):
		g.gone = true
		g.Machine.Replaced()
	case len(rd.CommittedEntries) > 0:
		g.Machine.Stored()
	}
	if g.leader == 0 && g.campaignAt.IsZero() {
		g.awaitElection(0) // it may have become a voter
	}
}

func (g *group) advance(rd raft.Ready) {
	g.raft.Advance(rd)
	g.send(rd.Messages)
}

// finishTruncating removes what the last write had to leave, in a group that has gone quiet.
func (g *group) finishTruncating() {
	if min(g.truncateTo, g.log.applied.Index) <= g.log.Truncated {
		return
	}
	truncate := g.log.truncate(g.truncateTo)
	state := wire.Encode(g.log.logState)
	g.writing = true
	g.write(func(w persist.ReplicaWriter) {
		truncate(w)
		w.SetLog(g.id, state)
	}, func() {
		g.writing = false
		g.touch()
	})
}
