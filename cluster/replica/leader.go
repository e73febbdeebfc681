package replica

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/leveret/leveret/cluster/mesh"
)

// syncedLag is how many entries a replica may lack and still be in sync.
const syncedLag = 8

// leaderState is made anew at each election that this replica wins.
type leaderState struct {
	ledTerm uint64 // Raft's number of it
	// term is nil until the queue is open, and again once it is handed over.
	term *Term
	// beginsAfter must be in the store before a Term begins, as the queue opens on all that went before.
	beginsAfter uint64
	// lastChange is the index of the last change of membership, or empty entry, that was proposed.
	lastChange uint64

	// knownCommit has how far each follower has said that it knows the log to be
	// committed, since it connected. The leader must not sleep before that is all.
	knownCommit map[ID]uint64
	headway     map[ID]*headway
	// answering has the followers that have taken entries since their last heartbeat was due.
	answering []ID
	// inDoubt has those that have answered a heartbeat or refused entries. An empty append to one of them asks what it has.
	inDoubt  []ID
	reported []Member

	askedSuccessor mesh.NodeID // by Transfer, or 0
	handingOver    bool
}

// follower is any replica as the leader sees it, its own too.
type follower struct {
	Member
	up          bool
	replicating bool   // Raft has found where their logs agree
	match       uint64 // the last entry that it is known to have
	needsAfter  uint64 // the same, or the last of the snapshot that it is being sent
}

func (g *group) followers() (all []follower) {
	g.raft.WithProgress(func(id uint64, kind raft.ProgressType, p tracker.Progress) {
		f := follower{
			Member:      Member{ID: ID(id), Voter: kind == raft.ProgressTypePeer},
			up:          g.Mesh.Up(ID(id).Node()),
			replicating: p.State == tracker.StateReplicate,
			match:       p.Match,
			needsAfter:  max(p.Match, p.PendingSnapshot),
		}
		has := p.Match
		if f.Voter && has == 0 { // it has not answered in this term, and was waited for through the truncation index
			has = g.log.Truncated
		}
		f.Lag = g.log.Commit - min(has, g.log.Commit)
		f.InSync = f.up && f.replicating && f.Lag <= syncedLag
		all = append(all, f)
	})
	return all
}

func (g *group) mayBeginTerm() bool {
	if !g.leads() || g.isTopology() || g.term != nil || g.handingOver {
		return false
	}
	return g.log.inStore.Index >= g.beginsAfter && !g.raft.HasReady()
}

func (g *group) beginTerm() {
	g.term = newTerm(g)
	g.term.resign = g.Lead(g.term)
	g.reported = nil
	g.reportMembers(g.followers())
}

// endTerm leaves what the queue has not committed to the proxies, which send it again to the next leader.
func (g *group) endTerm() {
	term := g.term
	if term == nil {
		return
	}
	g.term = nil
	term.end()
}

// tickLeader takes at most one step of a leader's duties, and with none left lets the group sleep.
func (g *group) tickLeader() {
	g.raft.Tick()
	g.touch()
	status := g.raft.BasicStatus()
	if status.RaftState != raft.StateLeader || g.stopped {
		return
	}
	if g.handingOver && status.LeadTransferee == 0 {
		g.takeBack()
	}
	all := g.followers()
	g.reportMembers(all)

	isBusy := g.handingOver || g.writing || g.log.applied.Index < max(g.beginsAfter, g.lastChange)
	if isBusy || g.mayLackPlacement() {
		return
	}
	if successor := g.chooseSuccessor(all); successor != 0 {
		g.handOver(successor)
		return
	}
	if proposed := g.proposeMembership(all); proposed {
		return
	}
	g.restIfIdle(all)
}

// restIfIdle first gives up a log that is worth it. The topology never sleeps, as leases depend on it.
func (g *group) restIfIdle(all []follower) {
	if len(g.votersUp()) < g.quorum() || g.log.applied.Index < g.log.Last {
		return
	}
	isAwaited := func(f follower) bool { return g.isBehind(f) && g.isCatchingUp(f) }
	if slices.ContainsFunc(all, isAwaited) {
		return
	}
	if g.isWorthTruncating() {
		g.proposeEmpty()
	} else if !g.isTopology() && !slices.ContainsFunc(all, g.isBehind) {
		delete(g.awake, g)
	}
}

// proposeEmpty proposes an entry that has only a truncation index.
func (g *group) proposeEmpty() {
	g.lastChange = g.log.Last + 1
	_ = g.propose(newEntry()) // it is dropped only if the lead is lost
}

// isBehind reports whether a follower that is up lacks entries, or the news that they are committed.
func (g *group) isBehind(f follower) bool {
	if !f.up {
		return false
	}
	lacksCommit := f.ID != g.log.Self && g.knownCommit[f.ID] < g.log.Last
	return !f.replicating || f.match < g.log.Last || lacksCommit
}

func (g *group) reportMembers(all []follower) {
	members := make([]Member, len(all))
	for i, f := range all {
		members[i] = f.Member
	}
	if slices.Equal(members, g.reported) {
		return
	}
	g.reported = members
	if g.isTopology() {
		g.Machine.Led(g.Self, members)
	} else {
		g.MembersChanged(g.id, members)
	}
}

// Bar says which nodes should lead nothing.
func (r *Replicas) Bar(nodes []mesh.NodeID) {
	r.post(func() {
		if slices.Equal(r.barred, nodes) {
			return
		}
		r.barred = nodes
		for _, g := range r.groups {
			g.wake()
		}
	})
}

func (r *Replicas) isBarred(node mesh.NodeID) bool { return slices.Contains(r.barred, node) }

// chooseSuccessor returns 0 if the lead should stay, or no replica can take it. It uses up a request to transfer.
func (g *group) chooseSuccessor(all []follower) ID {
	asked := g.askedSuccessor
	g.askedSuccessor = 0
	if asked == 0 && !g.isBarred(g.Self) && !g.mustGiveWay(all) {
		return 0
	}
	// A leader whose own replica is to go gives way even to a barred node, if the placement has no other.
	isUnbarred := func(id ID) bool { return !g.isBarred(id.Node()) }
	heedsBars := g.placement.has(g.log.Self) || slices.ContainsFunc(g.placement.Replicas, isUnbarred)

	var able []ID
	for _, f := range all {
		node := f.ID.Node()
		isFit := f.Voter && f.InSync && g.placement.has(f.ID) && node != g.Self
		isWanted := asked == 0 || node == asked
		if isFit && isWanted && (!heedsBars || isUnbarred(f.ID)) {
			able = append(able, f.ID)
		}
	}
	if len(able) == 0 {
		return 0
	}
	return able[g.random.IntN(len(able))]
}

// mustGiveWay is true of a leader whose replica is to go: once all that are wanted
// vote, or at once if its node is to have a new replica, for which it is in the way.
func (g *group) mustGiveWay(all []follower) bool {
	if g.placement.has(g.log.Self) {
		return false
	}
	return g.allWantedVote(all) || g.placement.ReplicaOn(g.Self) != 0
}

func (g *group) handOver(to ID) {
	g.endTerm()
	g.handingOver = true
	g.raft.TransferLeader(uint64(to))
}

// takeBack follows a hand-over that has not happened. The next Term begins
// behind a new entry, and so on all that the last one has proposed.
func (g *group) takeBack() {
	g.handingOver = false
	g.beginsAfter = g.log.Last + 1
	g.proposeEmpty()
}
