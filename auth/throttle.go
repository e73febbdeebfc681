package auth

import (
	"net/netip"
	"strings"
	"sync"
	"time"
)

const (
	firstDelay   = 100 * time.Millisecond
	longestDelay = 2 * time.Second
	// A streak of failures is over after this long without one.
	streakMemory = 10 * time.Minute
	maxStreaks   = 4096
	maxNameBytes = 255
)

// throttle slows the guessing of passwords. It locks no one out, since an
// application that retries with an old password would lock out its neighbours.
type throttle struct {
	mu      sync.Mutex
	streaks map[attempt]streak
}

type attempt struct {
	user string
	from netip.Addr
}

type streak struct {
	delay time.Duration
	last  time.Time
}

// delay notes a login, and returns how long its answer must wait. After a
// failure the right password waits too, so that hanging up early tells nothing.
func (t *throttle) delay(user string, from netip.Addr, failed bool, now time.Time) time.Duration {
	key := attempt{strings.Clone(user[:min(len(user), maxNameBytes)]), from} // a copy, which keeps no long name in memory
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.streaks[key]
	if now.Sub(s.last) > streakMemory {
		s.delay = 0
	}
	if !failed {
		delete(t.streaks, key)
		return s.delay
	}
	if t.streaks == nil {
		t.streaks = map[attempt]streak{}
	}
	for victim := range t.streaks { // any will do
		if len(t.streaks) < maxStreaks {
			break
		}
		delete(t.streaks, victim)
	}
	t.streaks[key] = streak{min(max(2*s.delay, firstDelay), longestDelay), now}
	return max(s.delay, firstDelay)
}
