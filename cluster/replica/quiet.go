package replica

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
)

// Raft tells each follower of each commit, and sends heartbeats beside entries. A
// queue's follower is in no hurry to know, and the next entry or heartbeat tells
// it. So a leader leaves those messages out, which Raft takes for a loss and can bear.

// noteAnswer takes a follower's answer to entries or to a heartbeat.
func (g *group) noteAnswer(m *pb.Message) {
	from := ID(m.GetFrom())
	g.knownCommit[from] = m.GetCommit()
	if m.GetType() == pb.MsgAppResp && !m.GetReject() {
		g.answering = with(g.answering, from)
	} else {
		g.inDoubt = with(g.inDoubt, from)
	}
}

// spare reports whether a message that Raft wants sent is needless, and uses up the answer that decides that.
func (g *group) spare(m *pb.Message) (needless bool) {
	if g.isTopology() || g.term == nil {
		return false
	}
	to := ID(m.GetTo())
	switch m.GetType() {
	case pb.MsgHeartbeat:
		g.answering, needless = without(g.answering, to)
	case pb.MsgApp:
		var isProbe bool
		g.inDoubt, isProbe = without(g.inDoubt, to)
		isForMembership := m.GetCommit() == g.lastChange
		needless = len(m.Entries) == 0 && !isProbe && !isForMembership
	}
	return needless
}

func with(ids []ID, id ID) []ID {
	if slices.Contains(ids, id) {
		return ids
	}
	return append(ids, id)
}

func without(ids []ID, id ID) (_ []ID, had bool) {
	i := slices.Index(ids, id)
	if i < 0 {
		return ids, false
	}
	return slices.Delete(ids, i, i+1), true
}
