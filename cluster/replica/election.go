package replica

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/leveret/leveret/cluster/mesh"
)

// Followers do not tick, so Raft's own election timeout never runs out. A replica
// that knows of no leader campaigns after one of these delays instead.
const (
	startDelay  = 400 * time.Millisecond // for a leader that is there already to speak
	voteDelay   = 400 * time.Millisecond // for the one that it voted for to win
	rankDelay   = 120 * time.Millisecond // for each voter whose turn comes first
	barredDelay = time.Second            // for any node that should lead
	// retryDelay doubles at each try, up to maxRetryDoublings times.
	retryDelay        = 250 * time.Millisecond
	maxRetryDoublings = 3
)

type electionState struct {
	campaignAt time.Time // zero while there is a leader, or no hope of one
	awaitsTurn bool      // that time has come for a new group: see campaigns.go
	isHastened bool      // a client waits for that turn
	attempts   int
}

func majorityOf(voters int) int { return voters/2 + 1 }

func (g *group) quorum() int { return majorityOf(len(g.log.applied.Voters)) }

func (g *group) votersUp() (up []ID) {
	for _, id := range g.log.applied.Voters {
		if g.Mesh.Up(ID(id).Node()) {
			up = append(up, ID(id))
		}
	}
	return up
}

// awaitElection sets the time to campaign, if this replica is a voter that knows of no leader and could win.
func (g *group) awaitElection(delay time.Duration) {
	g.campaignAt = time.Time{}
	g.awaitsTurn = false
	up := g.votersUp()
	place := slices.Index(up, g.log.Self)
	if g.leader != 0 || place < 0 || len(up) < g.quorum() {
		return
	}
	// The voters take turns, which start elsewhere for each group so that leaders spread.
	const fibonacciHash = 0x9E3779B97F4A7C15
	shift := (g.id * fibonacciHash) >> 40
	rank := (uint64(place) + shift) % uint64(len(up))
	delay += time.Duration(rank) * rankDelay
	if g.isBarred(g.Self) {
		delay += barredDelay
	}
	g.campaignAt = time.Now().Add(delay)
	g.awake[g] = struct{}{}
}

func (g *group) campaign() {
	_ = g.raft.Campaign() // it has no failure but those that the next try meets
	delay := retryDelay << min(g.attempts, maxRetryDoublings)
	jitter := time.Duration(g.random.Int64N(int64(delay)))
	g.attempts++
	g.awaitElection(delay + jitter)
	g.touch()
}

// forgetLeader lets this replica vote for another, if its leader is on the given node.
func (g *group) forgetLeader(node mesh.NodeID) {
	leader := ID(g.raft.BasicStatus().Lead)
	if leader.Node() == node && leader != g.log.Self {
		_ = g.raft.ForgetLeader() // a follower cannot refuse it
		g.touch()
	}
}

func (g *group) peerChanged(node mesh.NodeID, up bool) {
	switch {
	case g.leads():
		g.probeAnew(node)
	case !up:
		g.forgetLeader(node)
	case g.leader == 0:
		g.attempts = 0
		g.awaitElection(startDelay)
	}
}

// probeAnew has a leader find out again what a node has, as messages may have been lost.
func (g *group) probeAnew(node mesh.NodeID) {
	for _, id := range g.log.applied.members() {
		if id.Node() == node {
			delete(g.knownCommit, id)
			g.headwayOf(id).at = time.Now()
			g.raft.ReportUnreachable(uint64(id))
			g.wake()
		}
	}
}

// noteRole follows a change of leader. It comes before anything of the Ready is applied.
func (g *group) noteRole(rd raft.Ready) {
	roleChanged := rd.SoftState != nil
	termChanged := !raft.IsEmptyHardState(rd.HardState) && rd.GetTerm() != g.ledTerm
	if g.leads() && (roleChanged || termChanged) {
		g.resign()
	}
	if !roleChanged {
		return
	}

	previous := g.leader
	g.leader = ID(rd.Lead)
	if g.leader != 0 && !g.Mesh.Up(g.leader.Node()) {
		g.forgetLeader(g.leader.Node()) // its last words came after the news that it is down
	}
	if g.leads() {
		g.becomeLeader(rd)
	}
	if g.leader != 0 {
		g.electionState = electionState{}
	} else if previous != 0 || g.campaignAt.IsZero() {
		g.awaitElection(0)
	}
	if g.isTopology() && g.leader != previous {
		g.Machine.Led(g.leader.Node(), nil)
	}
}

func (g *group) becomeLeader(rd raft.Ready) {
	g.leaderState = leaderState{
		ledTerm:     g.raft.BasicStatus().GetTerm(),
		beginsAfter: g.log.Last + 1, // the empty entry with which Raft begins a term
		knownCommit: map[ID]uint64{},
		headway:     map[ID]*headway{},
	}
	if n := len(rd.Entries); n > 0 {
		g.beginsAfter = rd.Entries[n-1].GetIndex()
	}
	g.wake()
}

// resign tells the followers, which would not notice that their leader has gone quiet.
func (g *group) resign() {
	g.endTerm()
	g.leader = 0
	for _, id := range g.log.applied.members() {
		if id.Node() != g.Self {
			g.Mesh.Send(id.Node(), mesh.ResignFrame, encodeGroup(g.id))
		}
	}
	if g.isTopology() {
		g.Machine.Led(0, nil)
	}
}
