package replica

import (
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
)

// Raft says what it needs in a Ready: state and entries to store, committed entries
// to apply, messages to send. One write stores it all. Only when that has ended are
// a follower's messages sent, and is Raft asked for the next. The effect of
// committed entries goes with a later write (defer.go, machine.go).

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
	if g.stopped && g.replayIsDue && !g.writing && !g.gone {
		g.guardWrite(g.catchUpStore) // so that the tools find a stopped node's data up to date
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
		g.applyNext()
		g.catchUpStore()
		return false
	}
	if g.machineIsBusy && g.unappliedBytes > maxUnapplied {
		g.catchUpStore()
		return false
	}
	g.handle(g.raft.Ready())
	return true
}

func (g *group) handle(rd raft.Ready) {
	g.noteRole(rd)
	for _, read := range rd.ReadStates {
		g.Machine.Confirmed(read.RequestCtx, g.leaseIndex(read.Index))
	}
	// A leader need not wait for its write: its term is on disk since its campaign, and it counts itself only afterwards.
	if g.leads() && g.ledTerm == g.log.CurrentTerm {
		g.send(rd.Messages)
		rd.Messages = nil
	}
	if hasSnapshot(rd) {
		g.writing = true
		g.installSnapshot(rd)
		return
	}
	w := g.takeIn(rd)
	g.applyNext()
	// That more is committed need not be stored: the leader will say so again.
	mustWrite := rd.MustSync || g.replayIsDue || g.isUnstored && !raft.IsEmptyHardState(rd.HardState)
	if !mustWrite {
		g.log.forgetApplied()
		g.advance(rd)
		return
	}
	g.writing = true
	g.store(w)
}

func hasSnapshot(rd raft.Ready) bool { return !raft.IsEmptySnap(rd.Snapshot) }

// installSnapshot replaces the group's data with the staged snapshot, and then stores the rest of the Ready.
func (g *group) installSnapshot(rd raft.Ready) {
	staged := g.staged
	g.staged = nil
	g.takeDeferred() // the snapshot is later
	g.log.restartAt(appliedStateOf(rd.Snapshot))
	replaceData := func() {
		staged.Install()
		staged.Discard()
	}
	storeRest := func() {
		g.guardWrite(func() { g.store(g.takeIn(rd)) })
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
	ready *raft.Ready // nil if the write only catches the store up
	// knownApplied is how far Raft knows the log to be applied. It learns of more
	// only after the write, and until then may read those entries.
	knownApplied uint64

	extend   func(persist.ReplicaWriter)
	batches  [][]byte // a queue's records to replay
	effect   *effect  // the topology's, or nil
	truncate func(persist.ReplicaWriter)
	state    []byte
	applied  []byte // nil if it has not changed

	damage error // what the replay has met
}

// takeIn notes a Ready's state and its committed entries, and begins its write.
func (g *group) takeIn(rd raft.Ready) *readyWrite {
	l := g.log
	if !raft.IsEmptyHardState(rd.HardState) {
		l.CurrentTerm = rd.GetTerm()
		l.Vote = rd.GetVote()
		l.Commit = rd.GetCommit()
	}
	w := &readyWrite{group: g, ready: &rd, knownApplied: l.applied.Index}
	for _, e := range rd.CommittedEntries {
		g.apply(e)
	}
	return w
}

// apply counts a committed entry as applied, and keeps its payload for later.
func (g *group) apply(e *pb.Entry) {
	g.log.applied.Index = e.GetIndex()
	g.log.applied.Term = e.GetTerm()
	truncationIndex, payload := splitEntry(e)
	g.truncateTo = max(g.truncateTo, truncationIndex)
	if e.GetType() == pb.EntryConfChange {
		g.applyConfChange(e)
	}
	switch {
	case g.isTopology():
		g.keepForMachine(e.GetIndex(), payload)
	case len(payload) == 0:
		g.replaySoon()
	default:
		g.deferRecords(payload)
		if g.term != nil { // it has one entry with records under way, and no one else any
			g.term.noteCommitted(e.GetIndex(), len(g.log.applied.Voters))
		}
	}
}

func (g *group) store(w *readyWrite) {
	l := g.log
	var entries []*pb.Entry
	if w.ready != nil {
		entries = w.ready.Entries
	}
	w.extend = l.extend(entries)
	replays := g.replayIsDue
	if g.effect != nil {
		w.effect = g.takeEffect()
	} else if replays {
		w.batches = g.takeDeferred()
	}
	w.truncate = l.truncate(min(g.truncateTo, w.knownApplied))
	w.state = wire.Encode(l.logState)
	if replays || g.isUnstored && l.inStore.Index > 0 {
		w.applied = wire.Encode(l.inStore)
	}
	g.isUnstored = false
	w.start()
}

// catchUpStore replays what is due, and removes what the last write had to leave, in a group that Raft has no write for.
func (g *group) catchUpStore() {
	mayTruncate := min(g.truncateTo, g.log.inStore.Index) > g.log.Truncated
	if g.replayIsDue || mayTruncate {
		g.writing = true
		g.store(&readyWrite{group: g, knownApplied: g.log.applied.Index})
	}
}

func (g *group) applyConfChange(e *pb.Entry) {
	change := new(pb.ConfChange)
	g.log.must(proto.Unmarshal(e.Data, change))
	conf := g.raft.ApplyConfChange(change)
	g.log.applied.Voters = conf.Voters
	g.log.applied.Learners = conf.Learners
	g.wake()
}

func (rw *readyWrite) start() {
	g := rw.group
	if rw.effect != nil && rw.effect.isLarge {
		g.aside(func() { g.Store.WriteApart(rw.write) }, rw.done)
	} else {
		g.write(rw.write, rw.done)
	}
}

// write runs on the committer, unless it is large.
func (rw *readyWrite) write(w persist.ReplicaWriter) {
	id := rw.group.id
	rw.damage = replay(w, id, rw.batches)
	if rw.damage != nil {
		return // the log stays as it was, with the entries that are not replayed
	}
	rw.extend(w)
	if rw.effect != nil {
		rw.effect.store(w)
	}
	rw.truncate(w)
	w.SetLog(id, rw.state)
	if rw.applied != nil {
		w.SetApplied(id, rw.applied)
	}
	if rd := rw.ready; rd != nil && (rd.MustSync || hasSnapshot(*rd)) {
		w.Sync()
		rw.group.promises.Add(1)
	}
}

// done runs on the loop.
func (rw *readyWrite) done() {
	g := rw.group
	g.writing = false
	g.touch()
	if rw.damage != nil {
		g.breakDown(rw.damage)
	}
	if g.term != nil {
		g.term.noteReplayed(g.log.inStore.Index)
	}
	if rw.ready != nil {
		g.guard(func() { g.stored(*rw.ready) })
	}
	if rw.effect != nil {
		g.effectStored(rw.effect)
	}
}

func (g *group) stored(rd raft.Ready) {
	g.log.forgetApplied()
	g.advance(rd)
	if hasSnapshot(rd) {
		g.dropStaged(true)
	}
	if hasSnapshot(rd) && g.isTopology() {
		g.gone = true
		g.Machine.Replaced()
	}
}

func (g *group) advance(rd raft.Ready) {
	g.raft.Advance(rd)
	g.send(rd.Messages)
	if g.leader == 0 && g.campaignAt.IsZero() {
		g.awaitElection(0) // it may have become a voter
	}
}
