package mesh

import (
	"sync/atomic"
	"time"
)

// A process that was frozen, or whose machine slept, wakes to links that seem
// up and have frames waiting. Its peers may have given it up long ago.

// afterPause is how long it may take such a node to find that a link is down.
const afterPause = 2 * Silence

// pauseWatch goes by the wall clock, as the other may stand still during a suspend.
type pauseWatch struct {
	lookedAt, doubtUntil atomic.Int64 // Unix milliseconds
}

func (m *Mesh) watchForPauses() {
	for m.ctx.Err() == nil {
		now := time.Now()
		if m.hasJustWoken(now) {
			m.pauses.doubtUntil.Store(now.Add(afterPause).UnixMilli())
		}
		m.pauses.lookedAt.Store(now.UnixMilli())
		m.pause(heartbeatInterval)
	}
}

func (m *Mesh) hasJustWoken(now time.Time) bool {
	last := m.pauses.lookedAt.Load()
	return last != 0 && now.UnixMilli()-last > (Silence-heartbeatInterval).Milliseconds()
}

// MayBeGivenUp reports whether this node has lately stood still for so long that its peers may have ended their links.
func (m *Mesh) MayBeGivenUp() bool {
	now := time.Now()
	if m.hasJustWoken(now) {
		return true
	}
	left := m.pauses.doubtUntil.Load() - now.UnixMilli()
	return left > 0 && left <= afterPause.Milliseconds() // more means that the clock was set back
}
