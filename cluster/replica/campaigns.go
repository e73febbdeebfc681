package replica

import (
	"slices"
	"time"
)

// An import makes thousands of groups. All their first elections at once would fill
// the loop and the disk ahead of the commits of the queues in use, and time each
// other out. So a node has only so many of those under way. A group that has lost
// its leader takes no turn, as its clients wait.
const (
	usualCampaigns = 32
	// timePerCampaign is about what an election costs. On a slow disk or network,
	// the limit is as many as the node could work through during its fastest one.
	timePerCampaign = 500 * time.Microsecond
	// campaignPatience is how long one keeps its turn.
	campaignPatience = time.Second
	// awaitedAttempts is how many campaigns a client waits for, as the first may meet another node's.
	awaitedAttempts = 3
)

// campaigns has the new groups that wait for their turn. Each line goes before the next.
type campaigns struct {
	// hastened have a client that waits.
	hastened []*group
	// own are meant to be led here. The latest goes first, so that one declaration does not wait for an import.
	own []*group
	// rest are meant to be led elsewhere, or have tried before.
	rest []*group

	underWay []startedWork
	fastest  time.Duration // of those that were won, or 0
}

// isNew reports whether a queue's replica has yet to take part in its group's first election.
func (g *group) isNew() bool { return g.isUnstored && !g.isTopology() }

// awaitTurn is for a new group whose time to campaign has come.
func (g *group) awaitTurn() {
	g.campaignAt = time.Now()
	g.awaitsTurn = true
	c := &g.campaigns
	if g.attempts == 0 && g.isFirstFounder() {
		c.own = append(c.own, g)
	} else {
		c.rest = append(c.rest, g)
	}
}

// Hasten tells of a client that waits for a group to have a leader. If the group is
// only waiting for one of its first turns, it calls waitOn, which must not block.
func (r *Replicas) Hasten(id uint64, waitOn func()) {
	r.postTo(id, func(g *group) {
		if g.awaitsTurn && g.attempts < awaitedAttempts {
			waitOn()
		}
		if g.awaitsTurn && !g.isHastened {
			g.isHastened = true
			r.campaigns.hastened = append(r.campaigns.hastened, g)
		}
	})
}

// startCampaigns starts as many as there is room for.
func (r *Replicas) startCampaigns(now time.Time) {
	c := &r.campaigns
	c.underWay = slices.DeleteFunc(c.underWay, func(s startedWork) bool { return c.noteIfOver(s, now) })
	limit := max(usualCampaigns, int(c.fastest/timePerCampaign))
	for len(c.underWay) < limit && !r.stopped {
		g := c.takeNext()
		if g == nil {
			return
		}
		if g.awaitsTurn && !g.gone { // otherwise it has heard of a leader, voted, or been hastened
			g.guard(g.campaign)
			c.underWay = append(c.underWay, startedWork{group: g, at: now})
		}
	}
}

// noteIfOver reports whether a campaign gives up its turn: its queue has a leader, or it has failed.
func (c *campaigns) noteIfOver(s startedWork, now time.Time) (isOver bool) {
	g := s.group
	took := now.Sub(s.at)
	if g.term == nil {
		isLost := g.leader != 0 && !g.leads()
		return isLost || g.gone || g.awaitsTurn || took > campaignPatience
	}
	hasOtherVoters := len(g.log.applied.Voters) > 1 // a lone one says nothing of the network
	if hasOtherVoters && (c.fastest == 0 || took < c.fastest) {
		c.fastest = took
	}
	return true
}

// takeNext returns nil if no group waits.
func (c *campaigns) takeNext() (g *group) {
	switch {
	case len(c.hastened) > 0:
		g = c.hastened[0]
		g.isHastened = false
		c.hastened = withoutFirst(c.hastened)
	case len(c.own) > 0:
		last := len(c.own) - 1
		g = c.own[last]
		c.own = slices.Delete(c.own, last, last+1)
	case len(c.rest) > 0:
		g = c.rest[0]
		c.rest = withoutFirst(c.rest)
	}
	return g
}

func withoutFirst(line []*group) []*group {
	line[0] = nil
	return line[1:]
}
