package perf

import (
	"sync"
	"time"
)

// A Flow is what was measured of one kind of event.
type Flow struct {
	Count int64
	// Elapsed is the time over which they were counted.
	Elapsed time.Duration
	// The latencies count from when a message was due to be published.
	Median, P95, P99, P999, Max time.Duration
}

// Rate returns events a second.
func (f Flow) Rate() float64 {
	if f.Elapsed <= 0 {
		return 0
	}
	return float64(f.Count) / f.Elapsed.Seconds()
}

func flowOf(h *histogram, elapsed time.Duration) Flow {
	return Flow{h.count, elapsed, h.percentile(50), h.percentile(95), h.percentile(99), h.percentile(99.9), h.largest}
}

// A meter counts one kind of event. Its times are since the start of the run.
type meter struct {
	mu               sync.Mutex
	all, recent      histogram
	last, recentFrom time.Duration
}

func (m *meter) record(due, now time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.all.add(now - due)
	m.recent.add(now - due)
	m.last = max(m.last, now)
}

func (m *meter) count() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.all.count
}

// takeRecent returns what has happened since it was last called.
func (m *meter) takeRecent(now time.Duration) Flow {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := flowOf(&m.recent, now-m.recentFrom)
	m.recent, m.recentFrom = histogram{}, now
	return f
}

// total takes the rate up to the last event, or over atLeast if that is longer.
func (m *meter) total(atLeast time.Duration) Flow {
	m.mu.Lock()
	defer m.mu.Unlock()
	return flowOf(&m.all, max(m.last, atLeast))
}
