package relay

import (
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/internal/cluster/mesh"
)

// A process that was frozen, or whose machine slept, wakes to links that seem up
// and have deliveries waiting. Their hosts may have given it up long ago.
const (
	pauseLookInterval = 100 * time.Millisecond
	// longPause may have been taken for silence.
	longPause = mesh.Silence - pauseLookInterval
	// afterPause is how long it may take such a node to find that a link is down.
	afterPause = 2 * mesh.Silence
)

// pauseWatch goes by the wall clock, as the other may stand still during a suspend.
type pauseWatch struct {
	lookedAt, wokeAt atomic.Int64 // Unix milliseconds
}

func (r *Relay) watchForPauses() {
	ticker := time.NewTicker(pauseLookInterval)
	defer ticker.Stop()
	for {
		now := r.Queues.Clock.Now().UnixMilli()
		if r.pauses.hasJustWoken(now) {
			r.pauses.wokeAt.Store(now)
		}
		r.pauses.lookedAt.Store(now)
		select {
		case <-ticker.C:
		case <-r.closing:
			return
		}
	}
}

func (p *pauseWatch) hasJustWoken(now int64) bool {
	last := p.lookedAt.Load()
	return last != 0 && now-last > longPause.Milliseconds()
}

// mayBeGivenUp reports whether this node has lately stood still for so long that its deliveries may have gone to others.
func (r *Relay) mayBeGivenUp() bool {
	now := r.Queues.Clock.Now().UnixMilli()
	if r.pauses.hasJustWoken(now) {
		return true
	}
	awake := now - r.pauses.wokeAt.Load()
	return awake >= 0 && awake < afterPause.Milliseconds()
}
