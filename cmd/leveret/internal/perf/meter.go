package perf

import (
	"math"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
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

// A meter counts one kind of event. Its times are since the start of the run.
type meter struct {
	mu               sync.Mutex
	all, recent      *hdrhistogram.Histogram
	last, recentFrom time.Duration
}

func newMeter() *meter {
	const digits = 2 // so a latency is overstated by less than 1%
	return &meter{all: hdrhistogram.New(1, math.MaxInt64, digits), recent: hdrhistogram.New(1, math.MaxInt64, digits)}
}

func (m *meter) record(due, now time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	latency := int64(max(now-due, 0))
	_ = m.all.RecordValue(latency) // no duration is out of range
	_ = m.recent.RecordValue(latency)
	m.last = max(m.last, now)
}

func (m *meter) count() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.all.TotalCount()
}

// takeRecent returns what has happened since it was last called.
func (m *meter) takeRecent(now time.Duration) Flow {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := flowOf(m.recent, now-m.recentFrom)
	m.recent.Reset()
	m.recentFrom = now
	return f
}

// total takes the rate up to the last event, or over atLeast if that is longer.
func (m *meter) total(atLeast time.Duration) Flow {
	m.mu.Lock()
	defer m.mu.Unlock()
	return flowOf(m.all, max(m.last, atLeast))
}

func flowOf(h *hdrhistogram.Histogram, elapsed time.Duration) Flow {
	at := func(percent float64) time.Duration { return time.Duration(h.ValueAtPercentile(percent)) }
	return Flow{Count: h.TotalCount(), Elapsed: elapsed, Median: at(50), P95: at(95), P99: at(99), P999: at(99.9), Max: time.Duration(h.Max())}
}
