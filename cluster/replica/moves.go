package replica

import (
	"slices"
	"time"
)

// A leader whose placement has changed stays awake until it has moved its replicas.
// Thousands at once would fill the loop with their steps and heartbeats, ahead of
// the commits of the queues in use. So those that sleep are woken a few at a time.
const (
	movesPerTick = 100
	maxMoves     = 400
	// movePatience is how long a move keeps its place, as it may be stuck or have much to copy.
	movePatience = 2 * time.Second
)

type moves struct {
	line     []*group
	underWay []startedWork
}

// startedWork is a group's move or campaign, while that holds one of the node's turns.
type startedWork struct {
	group *group
	at    time.Time
}

func (r *Replicas) startMoves(now time.Time) {
	m := &r.moves
	m.underWay = slices.DeleteFunc(m.underWay, func(s startedWork) bool {
		return !s.group.isAwake() || now.Sub(s.at) > movePatience
	})
	count := min(len(m.line), movesPerTick, maxMoves-len(m.underWay))
	for _, g := range m.line[:count] {
		if !g.gone && !g.isAwake() {
			g.wake()
			m.underWay = append(m.underWay, startedWork{group: g, at: now})
		}
	}
	m.line = slices.Delete(m.line, 0, count)
}

func (g *group) isAwake() bool {
	_, isAwake := g.awake[g]
	return isAwake
}
