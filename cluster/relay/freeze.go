package relay

import (
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
)

// A process that was frozen, or whose machine slept, wakes to peer connections that
// seem up and have deliveries waiting. Their leaders may have given it up long ago.
const (
	freezeLookInterval = 100 * time.Millisecond
	// longFreeze may have been taken for silence.
	longFreeze = mesh.Silence - freezeLookInterval
	// afterFreeze is how long it may take such a node to find that a connection is down.
	afterFreeze = 2 * mesh.Silence
)

// freezeWatch goes by the wall clock, as the monotonic one may stand still during a suspend.
type freezeWatch struct {
	lookedAt, wokeAt atomic.Int64 // Unix milliseconds
}

func (r *Relay) watchForFreezes() {
	ticker := time.NewTicker(freezeLookInterval)
	defer ticker.Stop()
	for {
		now := r.Queues.Clock.Now().UnixMilli()
		if r.freezes.hasJustWoken(now) {
			r.freezes.wokeAt.Store(now)
		}
		r.freezes.lookedAt.Store(now)
		select {
		case <-ticker.C:
		case <-r.closing:
			return
		}
	}
}

func (w *freezeWatch) hasJustWoken(now int64) bool {
	last := w.lookedAt.Load()
	return last != 0 && now-last > longFreeze.Milliseconds()
}

// mayBeGivenUp reports whether this node has lately stood still for so long that its deliveries may have gone to others.
func (r *Relay) mayBeGivenUp() bool {
	now := r.Queues.Clock.Now().UnixMilli()
	if r.freezes.hasJustWoken(now) {
		return true
	}
	awake := now - r.freezes.wokeAt.Load()
	return awake >= 0 && awake < afterFreeze.Milliseconds()
}
