package resource

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// The nearer a limit, the sooner the next look: soon enough that the fastest
// publishers cannot cross much of the distance in between.
const (
	fastestBytesPerSecond = 1 << 30
	shortestPause         = 20 * time.Millisecond
	longestPause          = time.Second
	alarmedPause          = 100 * time.Millisecond
)

// Alarms says what is short.
type Alarms struct{ Memory, Disk bool }

// Or returns what is short in either.
func (a Alarms) Or(b Alarms) Alarms { return Alarms{a.Memory || b.Memory, a.Disk || b.Disk} }

// Reason is the text of connection.blocked, or empty if nothing is short.
func (a Alarms) Reason() string {
	switch {
	case a.Memory && a.Disk:
		return "low on disk & memory"
	case a.Memory:
		return "low on memory"
	case a.Disk:
		return "low on disk"
	}
	return ""
}

// Watched is what a Monitor looks at and whom it tells.
type Watched struct {
	UsedMemory func() int64
	// FreeDisk reports false if it cannot tell.
	FreeDisk func() (int64, bool)
	// Looked is called after every look, one call at a time.
	Looked func(Alarms)
	// DiskSeen, unless it is nil, comes before Looked. If the disk cannot tell, free has no end.
	DiskSeen func(free, limit int64)
	Log      zerolog.Logger
}

// Monitor raises and clears the alarms.
type Monitor struct {
	watched                  Watched
	watermark, diskFreeLimit atomic.Int64

	// mu guards the fields below, and is held while Watched's functions run.
	mu     sync.Mutex
	alarms Alarms
	timer  *time.Timer // nil once stopped
}

// StartMonitor has taken its first look when it returns.
func StartMonitor(w Watched, watermark, diskFreeLimit int64) *Monitor {
	m := &Monitor{watched: w}
	m.watermark.Store(watermark)
	m.diskFreeLimit.Store(diskFreeLimit)
	m.mu.Lock()
	m.timer = time.AfterFunc(longestPause, m.look)
	m.mu.Unlock()
	m.look()
	return m
}

// SetWatermark changes the memory above which the alarm stands, with effect at once.
func (m *Monitor) SetWatermark(bytes int64) {
	m.watermark.Store(bytes)
	m.look()
}

// SetDiskFreeLimit changes the free space below which the alarm stands, with effect at once.
func (m *Monitor) SetDiskFreeLimit(bytes int64) {
	m.diskFreeLimit.Store(bytes)
	m.look()
}

// Limits returns the memory above which, and the free disk below which, an alarm stands.
func (m *Monitor) Limits() (watermark, diskFreeLimit int64) {
	return m.watermark.Load(), m.diskFreeLimit.Load()
}

// Alarms returns what was short at the last look.
func (m *Monitor) Alarms() Alarms {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.alarms
}

// Stop returns once no look is in progress or to come.
func (m *Monitor) Stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timer.Stop()
	m.timer = nil
}

func (m *Monitor) look() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.timer == nil {
		return
	}
	used := m.watched.UsedMemory()
	watermark := m.watermark.Load()
	now := Alarms{Memory: used > watermark}
	room := watermark - used // to the nearer limit
	m.logChange(m.alarms.Memory, now.Memory, "memory", "used", used, watermark)
	free, known := m.watched.FreeDisk()
	limit := m.diskFreeLimit.Load()
	if known {
		now.Disk = free < limit
		room = min(room, free-limit)
		m.logChange(m.alarms.Disk, now.Disk, "disk", "free", free, limit)
	} else {
		free = math.MaxInt64
	}
	if m.watched.DiskSeen != nil {
		m.watched.DiskSeen(free, limit)
	}
	m.alarms = now
	m.watched.Looked(now)
	m.timer.Reset(pauseFor(room))
}

func pauseFor(room int64) time.Duration {
	if room < 0 {
		return alarmedPause
	}
	seconds := min(float64(room)/fastestBytesPerSecond, longestPause.Seconds())
	return max(time.Duration(seconds*float64(time.Second)), shortestPause)
}

func (m *Monitor) logChange(was, is bool, resource, measure string, bytes, limit int64) {
	if was == is {
		return
	}
	level := zerolog.InfoLevel
	text := " alarm cleared"
	if is {
		level = zerolog.WarnLevel
		text = " alarm set: publishers are blocked until it clears"
	}
	m.watched.Log.WithLevel(level).Int64(measure, bytes).Int64("limit", limit).Msg(resource + text)
}
