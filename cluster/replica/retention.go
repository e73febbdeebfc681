package replica

import (
	"time"
)

// A leader keeps its log for the replicas that lack it, as long as that is
// cheaper than a snapshot and the node can afford it. The followers keep the
// same, so the limits hold for a node's logs together, whoever leads them.
const (
	// logForTheSlow is Options.LogForTheAbsent for replicas that are catching up.
	logForTheSlow = 8 << 30
	// shortDiskDivisor cuts Options.LogForTheAbsent while disk space is short.
	shortDiskDivisor = 16
	// stuckAfter is how long a replica that is up may stay behind without a step forward, and be waited for.
	stuckAfter = 10 * time.Second

	// An idle group proposes an empty entry to give up its log, if that has at
	// least worthTruncating bytes, or more than its share and leastTruncated.
	worthTruncating = 4 << 20
	leastTruncated  = 4 << 10
)

// headway is a leader's record of whether a follower is catching up, or stuck.
type headway struct {
	match      uint64
	at         time.Time // when it last gained an entry, or lacked none
	inSnapshot bool      // a snapshot is flowing to it
	failures   int       // snapshots in a row that it has not taken
}

func (h *headway) noteSnapshot(taken bool) {
	h.inSnapshot = false
	if taken {
		h.at = time.Now()
		h.failures = 0
	} else {
		h.failures++
	}
}

// SetDiskAlarm says whether any node has one.
func (r *Replicas) SetDiskAlarm(stands bool) { r.post(func() { r.diskAlarm = stands }) }

// lookAtDisk has logs give way under any node's alarm, and before they would raise this node's.
func (r *Replicas) lookAtDisk() {
	wasShort := r.diskShort
	logsCanShrink := r.allLogBytes > r.LogForTheAbsent/shortDiskDivisor
	r.diskShort = r.diskAlarm || logsCanShrink && r.Disk().BeforeAlarm < roomMargin
	if wasShort || !r.diskShort {
		return
	}
	for _, g := range r.groups {
		if g.leads() && g.log.Bytes > leastTruncated {
			g.wake()
		}
	}
}

// countLog brings the node's total into line with this group's log.
func (g *group) countLog() {
	bytes := g.log.Bytes
	if g.gone {
		bytes = 0
	}
	g.allLogBytes += bytes - g.countedLogBytes
	g.countedLogBytes = bytes
}

// headwayOf is for a leader.
func (g *group) headwayOf(id ID) *headway {
	if g.headway[id] == nil {
		g.headway[id] = &headway{at: time.Now()}
	}
	return g.headway[id]
}

// isCatchingUp also notes the follower's progress.
func (g *group) isCatchingUp(f follower) bool {
	h := g.headwayOf(f.ID)
	now := time.Now()
	if f.match > h.match || f.match >= g.log.Last || h.inSnapshot {
		h.match = f.match
		h.at = now
	}
	return f.up && now.Sub(h.at) < stuckAfter
}

// truncationIndex returns the index through which no replica that is worth waiting for needs the log.
func (g *group) truncationIndex() uint64 {
	index := g.log.applied.Index
	for _, f := range g.followers() {
		if g.keepsLogFor(f) {
			index = min(index, f.needsAfter)
		}
	}
	return index
}

func (g *group) keepsLogFor(f follower) bool {
	cheaperThanSnapshot := g.log.Bytes < g.dataSize()
	switch {
	case g.isCatchingUp(f):
		return f.InSync || cheaperThanSnapshot || g.allLogBytes < logForTheSlow
	case f.needsAfter > 0 && f.needsAfter < g.log.Truncated:
		return false // it needs a snapshot anyway
	}
	return cheaperThanSnapshot && !g.diskShort || g.logIsAffordable()
}

// dataSize returns about how many bytes a snapshot would have, or 0 if that is unknown.
func (g *group) dataSize() int64 {
	if g.term == nil {
		return 0
	}
	return g.term.size.Load()
}

// logIsAffordable lets each group have an equal share, and more while the node's logs are within their limit.
func (g *group) logIsAffordable() bool {
	limit := g.LogForTheAbsent
	if g.diskShort {
		limit /= shortDiskDivisor
	}
	if g.isTopology() {
		return g.log.Bytes < limit // its snapshot costs a restart, so queues must not crowd it out
	}
	return g.allLogBytes < limit || g.log.Bytes < limit/int64(len(g.groups))
}

// isWorthTruncating is for an idle group, whose next entry may be long in coming.
func (g *group) isWorthTruncating() bool {
	isLarge := g.log.Bytes > worthTruncating
	isOverItsShare := g.log.Bytes > leastTruncated && !g.logIsAffordable()
	return (isLarge || isOverItsShare) && g.truncationIndex() > g.log.Truncated
}
