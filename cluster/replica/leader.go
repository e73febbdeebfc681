package replica

import (
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist"
)

// syncedLag is how many entries a replica may lack and still be in sync.
const syncedLag = 8

type leaderState struct {
	ledTerm uint64
	// servesAt is the last entry that may come from before this term.
	servesAt uint64
	term     *Term
	// informed has how far each follower has said that it knows the log to be committed, since its link came up.
	informed map[ID]uint64
	headway  map[ID]*headway
	heir     mesh.NodeID
	handing  bool
	// changeAt is the index of the last change of membership, or empty entry, that was proposed.
	changeAt uint64
	reported []Member
}

type follower struct {
	Member
	up, replicating bool
	match           uint64
	needs           uint64 // the log beyond this
}

func (g *group) followers() (all []follower) {
	g.node.WithProgress(func(id uint64, kind raft.ProgressType, p tracker.Progress) {
		f := follower{
			Member: Member{ID: ID(id), Voter: kind == raft.ProgressTypePeer, Lag: g.log.Commit - min(p.Match, g.log.Commit)},
			up:     g.Mesh.Up(ID(id).Node()), replicating: p.State == tracker.StateReplicate, match: p.Match, needs: max(p.Match, p.PendingSnapshot),
		}
		if f.Voter && p.Match == 0 { // it has not answered in this term, and was waited for through Base
			f.Lag = g.log.Commit - min(g.log.Base, g.log.Commit)
		}
		f.InSync = f.up && f.replicating && f.Lag <= syncedLag
		all = append(all, f)
	})
	return all
}

// steer starts a term once all that went before it is applied.
func (g *group) steer() {
	if g.term == nil && !g.handing && g.log.applied.Index >= g.servesAt && g.id != persist.TopologyGroup && !g.node.HasReady() {
		g.term = newTerm(g)
		g.term.stop = g.Lead(g.term)
		g.reported = nil
		g.report(g.followers())
	}
}

func (g *group) depose() {
	if t := g.term; t != nil {
		g.term = nil
		t.end()
	}
}

// confirmTerm relies on a term having one entry with records under way, and no one else any.
func (g *group) confirmTerm(committed []*pb.Entry) {
	for _, e := range committed {
		if _, records := splitEntry(e); g.term != nil && len(records) > 0 {
			g.term.applied <- struct{}{}
		}
	}
}

func (g *group) tickLeader() {
	g.node.Tick()
	g.touch()
	status := g.node.BasicStatus()
	if status.RaftState != raft.StateLeader || g.stopped {
		return
	}
	if g.handing && status.LeadTransferee == 0 {
		g.handing, g.servesAt, g.changeAt = false, g.log.Last+1, g.log.Last+1
		_ = g.propose(make([]byte, floorSize))
	}
	all := g.followers()
	g.report(all)
	if g.handing || g.writing || g.log.applied.Index < max(g.servesAt, g.changeAt) || g.handOver(all) || g.reconcile(all) {
		return
	}
	if up, quorum := g.voters(); len(up) < quorum || g.log.applied.Index < g.log.Last {
		return
	}
	awaited := func(f follower) bool { return g.isBehind(f) && g.isCatchingUp(f) }
	switch {
	case slices.ContainsFunc(all, awaited):
	case g.isWorthTruncating():
		g.changeAt = g.log.Last + 1
		_ = g.propose(make([]byte, floorSize))
	case g.id != persist.TopologyGroup && !slices.ContainsFunc(all, g.isBehind):
		delete(g.awake, g)
	}
}

func (g *group) isBehind(f follower) bool {
	return f.up && (!f.replicating || f.match < g.log.Last || f.ID != g.log.Self && g.informed[f.ID] < g.log.Last)
}

func (g *group) report(all []follower) {
	members := make([]Member, len(all))
	for i, f := range all {
		members[i] = f.Member
	}
	if slices.Equal(members, g.reported) {
		return
	}
	if g.reported = members; g.id == persist.TopologyGroup {
		g.Machine.Led(g.Self, members)
	} else {
		g.MembersChanged(g.id, members)
	}
}

func (g *group) wants(id ID) bool { return slices.Contains(g.want.Replicas, id) }

// handOver ends the term first: what it has not committed is sent again to the next leader.
func (g *group) handOver(all []follower) bool {
	heir, shunned := g.heir, g.shuns(g.Self)
	if g.heir = 0; heir == 0 && !shunned && (g.wants(g.log.Self) || !g.isComplete(all) && g.own(g.want.Replicas) == 0) {
		return false
	}
	// A leader whose own replica is to go gives way even to a shunned node, if the placement has no other.
	choosy := g.wants(g.log.Self) || slices.ContainsFunc(g.want.Replicas, func(id ID) bool { return !g.shuns(id.Node()) })
	able := slices.DeleteFunc(slices.Clone(all), func(f follower) bool {
		node := f.ID.Node()
		return !f.Voter || !f.InSync || !g.wants(f.ID) || node == g.Self || heir != 0 && node != heir || choosy && g.shuns(node)
	})
	if len(able) == 0 {
		return false
	}
	g.depose()
	g.handing = true
	g.node.TransferLeader(uint64(able[g.random.IntN(len(able))].ID))
	return true
}

// isComplete reports whether every replica that is wanted votes.
func (g *group) isComplete(all []follower) bool {
	return !slices.ContainsFunc(g.want.Replicas, func(id ID) bool {
		return !slices.ContainsFunc(all, func(f follower) bool { return f.ID == id && f.Voter })
	})
}

// reconcile takes one step towards the placement. A replica joins as a learner,
// and a live one leaves only when all that are wanted vote.
func (g *group) reconcile(all []follower) bool {
	change := func(kind pb.ConfChangeType, id ID) bool {
		g.changeAt = g.log.Last + 1
		return g.node.ProposeConfChange(&pb.ConfChange{Type: kind.Enum(), NodeId: new(uint64(id))}) == nil
	}
	if len(g.want.Replicas) == 0 {
		return false
	}
	up, _ := g.voters()
	for _, f := range all {
		if g.wants(f.ID) && !f.Voter && f.InSync {
			return change(pb.ConfChangeAddNode, f.ID)
		}
		// One of a later generation is in a placement that has yet to be applied here.
		if g.wants(f.ID) || f.ID == g.log.Self || f.ID.generation() > g.want.Generation {
			continue
		}
		inTheWay := slices.ContainsFunc(g.want.Replicas, func(id ID) bool { return id.Node() == f.ID.Node() })
		spared := !f.up || len(up)-1 >= (len(g.log.applied.Voters)-1)/2+1
		if !f.Voter || spared && (!f.up || inTheWay || g.isComplete(all)) {
			return change(pb.ConfChangeRemoveNode, f.ID)
		}
	}
	for _, id := range g.want.Replicas {
		if !slices.ContainsFunc(all, func(f follower) bool { return f.ID.Node() == id.Node() }) {
			return change(pb.ConfChangeAddLearnerNode, id)
		}
	}
	return false
}
