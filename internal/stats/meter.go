// Package stats turns counters into totals, rates and a short history.
//
// What is counted keeps its own counters, under whatever lock it has, and only
// flags its Meter as changed. A Sampler reads the meters that are flagged, so what
// is idle costs nothing however much of it there is.
package stats

import (
	"sort"
	"sync/atomic"
	"time"
)

// Source is what a Meter reads. Counts is called with no lock held but the
// sampler's, and must not call the sampler.
type Source interface{ Counts() Counts }

// Meter follows one source, or is the total of other meters.
type Meter struct {
	sampler *Sampler
	totals  []*Meter
	flagged atomic.Bool

	// The sampler's lock guards the rest.
	isTotal     bool
	needsSample bool // its counts have moved since the last tick
	retired     bool
	source      Source
	counts      Counts
	history     []sample // ascending; a tick that changed nothing has none
}

type sample struct {
	tick   int64
	counts Counts
}

// Changed says that the source's counts have changed. It may be called under any lock.
func (m *Meter) Changed() {
	if !m.flagged.Load() && m.flagged.CompareAndSwap(false, true) {
		m.sampler.noteFlagged(m)
	}
}

// Retire reads the source for the last time. What it counted stays in the totals.
func (m *Meter) Retire() {
	s := m.sampler
	s.mu.Lock()
	defer s.mu.Unlock()
	m.retired = true // first, so that its last counts start no history
	s.read(m)
	s.samples -= len(m.history)
	s.holdsRetired = s.holdsRetired || len(m.history) > 0
	m.source = nil
	m.history = nil
}

// Reading is a meter at one moment.
type Reading struct {
	Counts Counts
	// Rates are per second, over the last whole interval.
	Rates [kinds]float64
}

// Read returns the live counts. For a total, that reads all flagged meters.
func (m *Meter) Read() (r Reading) {
	s := m.sampler
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.isTotal {
		s.readFlagged()
	} else {
		s.read(m)
	}
	r.Counts = m.counts
	now, before := m.at(s.tick), m.at(s.tick-1)
	for i := range r.Rates {
		r.Rates[i] = float64(now[i]-before[i]) / s.interval.Seconds()
	}
	return r
}

// Rate is the sum of some of Read's rates. It does not touch the source.
func (m *Meter) Rate(of ...Kind) (rate float64) {
	s := m.sampler
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(m.history) == 0 {
		return 0
	}
	now, before := m.at(s.tick), m.at(s.tick-1)
	for _, kind := range of {
		rate += float64(now[kind]-before[kind]) / s.interval.Seconds()
	}
	return rate
}

// Interval returns the time between the samples of its history.
func (m *Meter) Interval() time.Duration { return m.sampler.interval }

// Point is the counts at a past time.
type Point struct {
	At     time.Time
	Counts Counts
}

const maxPoints = 1000

// History returns points that lie step apart, from the last tick back over
// age. Before its oldest sample, a meter seems to have stood still.
func (m *Meter) History(age, step time.Duration) []Point {
	s := m.sampler
	s.mu.Lock()
	defer s.mu.Unlock()
	step = max(step, age/maxPoints, time.Millisecond)
	points := make([]Point, max(age, 0)/step+1)
	for i := range points {
		back := time.Duration(i) * step
		ticksBack := int64((back + s.interval - 1) / s.interval)
		points[i] = Point{At: s.tickTime.Add(-back), Counts: *m.at(s.tick - ticksBack)}
	}
	return points
}

// at returns the counts as of a tick. It needs the sampler's lock.
func (m *Meter) at(tick int64) *Counts {
	if len(m.history) == 0 {
		return &m.counts
	}
	after := sort.Search(len(m.history), func(i int) bool { return m.history[i].tick > tick })
	return &m.history[max(after-1, 0)].counts
}

// Shared are counts that no one lock guards. It implements Source.
type Shared [kinds]atomic.Int64

// Add counts n more of a kind.
func (s *Shared) Add(kind Kind, n int64) { s[kind].Add(n) }

// Counts implements Source.
func (s *Shared) Counts() (c Counts) {
	for i := range c {
		c[i] = s[i].Load()
	}
	return c
}

// Tally is Shared counts with a meter.
type Tally struct {
	*Meter
	Shared
}

// Add counts n more of a kind.
func (t *Tally) Add(kind Kind, n int64) {
	t.Shared.Add(kind, n)
	t.Changed()
}
