package replica

import (
	"encoding/binary"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist"
)

// How long a replica waits before it campaigns.
const (
	startDelay = 400 * time.Millisecond // for a leader that is there already to speak
	voteDelay  = 400 * time.Millisecond // for the one that it voted for to win
	rankDelay  = 120 * time.Millisecond // for each voter whose turn comes first
	retryDelay = 250 * time.Millisecond // doubled at each try, three times
	shunDelay  = time.Second
)

type electionState struct {
	campaignAt time.Time // zero while there is a leader, or no hope of one
	attempts   int
}

func (g *group) voters() (up []ID, quorum int) {
	for _, id := range g.log.applied.Voters {
		if g.Mesh.Up(ID(id).Node()) {
			up = append(up, ID(id))
		}
	}
	return up, len(g.log.applied.Voters)/2 + 1
}

// awaitElection gives the voters turns, which differ between groups so that leaders spread.
func (g *group) awaitElection(delay time.Duration) {
	up, quorum := g.voters()
	place := slices.Index(up, g.log.Self)
	if g.campaignAt = (time.Time{}); g.lead != 0 || place < 0 || len(up) < quorum {
		return
	}
	rank := (uint64(place) + g.id*0x9E3779B97F4A7C15>>40) % uint64(len(up))
	if delay += time.Duration(rank) * rankDelay; g.shuns(g.Self) {
		delay += shunDelay
	}
	g.campaignAt, g.awake[g] = time.Now().Add(delay), struct{}{}
}

func (g *group) campaign() {
	_ = g.node.Campaign() // it has no failure but those that the next try meets
	delay := retryDelay << min(g.attempts, 3)
	g.attempts++
	g.awaitElection(delay + time.Duration(g.random.Int64N(int64(delay))))
	g.touch()
}

func (g *group) forgetLeader(node mesh.NodeID) {
	if lead := ID(g.node.BasicStatus().Lead); lead.Node() == node && lead != g.log.Self {
		_ = g.node.ForgetLeader() // a follower cannot refuse it
		g.touch()
	}
}

func (g *group) peerChanged(node mesh.NodeID, up bool) {
	switch {
	case g.leads():
		for _, id := range slices.Concat(g.log.applied.Voters, g.log.applied.Learners) {
			if ID(id).Node() == node {
				delete(g.informed, ID(id))
				g.headwayOf(ID(id)).at = time.Now()
				g.node.ReportUnreachable(id)
				g.rouse()
			}
		}
	case !up:
		g.forgetLeader(node)
	case g.lead == 0:
		g.attempts = 0
		g.awaitElection(startDelay)
	}
}

// noteRole comes before anything of a Ready is applied.
func (g *group) noteRole(rd raft.Ready) {
	if g.leads() && !raft.IsEmptyHardState(rd.HardState) && rd.GetTerm() != g.ledTerm || g.leads() && rd.SoftState != nil {
		g.resign()
	}
	if rd.SoftState == nil {
		return
	}
	was := g.lead
	if g.lead = ID(rd.Lead); g.lead != 0 && !g.Mesh.Up(g.lead.Node()) {
		g.forgetLeader(g.lead.Node()) // its last words came after the news of its link
	}
	switch {
	case g.leads():
		g.leaderState = leaderState{ledTerm: g.node.BasicStatus().GetTerm(), servesAt: g.log.Last + 1, informed: map[ID]uint64{}, headway: map[ID]*headway{}}
		if n := len(rd.Entries); n > 0 {
			g.servesAt = rd.Entries[n-1].GetIndex()
		}
		g.rouse()
		fallthrough
	case g.lead != 0:
		g.electionState = electionState{}
	case was != 0 || g.campaignAt.IsZero():
		g.awaitElection(0)
	}
	if g.id == persist.TopologyGroup && g.lead != was {
		g.Machine.Led(g.lead.Node(), nil)
	}
}

func (g *group) resign() {
	g.depose()
	g.lead = 0
	for _, id := range slices.Concat(g.log.applied.Voters, g.log.applied.Learners) {
		if node := ID(id).Node(); node != g.Self {
			g.Mesh.Send(node, mesh.ResignFrame, binary.BigEndian.AppendUint64(nil, g.id))
		}
	}
	if g.id == persist.TopologyGroup {
		g.Machine.Led(0, nil)
	}
}
