package stats

import (
	"slices"
	"sync"
	"time"
)

const (
	// DefaultInterval is RabbitMQ's.
	DefaultInterval = 5 * time.Second

	// How many ticks a meter remembers: ten minutes and an hour, by default.
	sourceTicks = 120
	totalTicks  = 720
	// Past maxSamples in all, meters keep only what a rate needs.
	maxSamples = 16 << 10
	rateTicks  = 1
	// sweepTicks is how often the histories of idle meters are trimmed.
	sweepTicks = 12
)

// Sampler holds a node's meters.
type Sampler struct {
	interval time.Duration

	// Lock order: mu, then a source's own lock, then flagMu.
	mu          sync.Mutex
	tick        int64
	tickTime    time.Time
	needSamples []*Meter
	remembering []*Meter // those with a history
	samples     int
	priming     bool
	// holdsRetired says that remembering has meters to drop, which samples no longer counts.
	holdsRetired bool

	flagMu  sync.Mutex
	flagged []*Meter
}

// NewSampler returns a sampler whose Tick is to be called at each interval.
func NewSampler(interval time.Duration, now time.Time) *Sampler {
	return &Sampler{interval: interval, tickTime: now}
}

// Interval returns the time between ticks.
func (s *Sampler) Interval() time.Duration { return s.interval }

// Meter returns a meter of source that also counts towards totals, and keeps the slice.
func (s *Sampler) Meter(source Source, totals []*Meter) *Meter {
	return &Meter{sampler: s, source: source, totals: totals}
}

// Total returns a meter for others to count towards.
func (s *Sampler) Total() *Meter { return &Meter{sampler: s, isTotal: true} }

// Tally returns a new Tally.
func (s *Sampler) Tally() *Tally {
	t := &Tally{}
	t.Meter = s.Meter(t, nil)
	return t
}

func (s *Sampler) noteFlagged(m *Meter) {
	s.flagMu.Lock()
	defer s.flagMu.Unlock()
	s.flagged = append(s.flagged, m)
}

// readFlagged needs s.mu, as do read, aboutToChange, addSample and forget.
func (s *Sampler) readFlagged() {
	s.flagMu.Lock()
	flagged := s.flagged
	s.flagged = nil
	s.flagMu.Unlock()
	for _, m := range flagged {
		m.flagged.Store(false) // first, so that a later change flags it again
		s.read(m)
	}
}

func (s *Sampler) read(m *Meter) {
	if m.source == nil {
		return
	}
	now := m.source.Counts()
	if now == m.counts {
		return
	}
	for _, total := range m.totals {
		s.aboutToChange(total)
		total.counts.addDifference(&now, &m.counts)
	}
	s.aboutToChange(m)
	m.counts = now
}

// aboutToChange starts a meter's history, if it has none, with the counts before the change.
func (s *Sampler) aboutToChange(m *Meter) {
	if m.needsSample || m.retired || s.priming {
		return
	}
	m.needsSample = true
	s.needSamples = append(s.needSamples, m)
	if len(m.history) == 0 {
		m.history = []sample{{s.tick, m.counts}}
		s.samples++
		s.remembering = append(s.remembering, m)
	}
}

// Prime takes what the sources hold now for what they always held. It is for a
// start, when restored queues would otherwise all seem to have just filled.
func (s *Sampler) Prime() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.priming = true
	s.readFlagged()
	s.priming = false
}

// Tick takes a sample of each meter that has changed.
func (s *Sampler) Tick(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readFlagged()
	s.tick++
	s.tickTime = now
	for _, m := range s.needSamples {
		m.needsSample = false
		if !m.retired {
			s.addSample(m)
		}
	}
	s.needSamples = nil
	if s.tick%sweepTicks == 0 || s.samples > maxSamples || s.holdsRetired {
		s.sweep()
	}
}

// sweep trims every history. It needs s.mu.
func (s *Sampler) sweep() {
	var kept []*Meter
	for _, m := range s.remembering {
		s.forget(m)
		if len(m.history) > 0 {
			kept = append(kept, m)
		}
	}
	s.remembering = kept
	s.holdsRetired = false
}

func (s *Sampler) addSample(m *Meter) {
	before := len(m.history)
	if s.samples > maxSamples && !m.isTotal { // an array of just the two
		m.history = []sample{m.history[before-1], {s.tick, m.counts}}
	} else {
		m.history = append(m.history, sample{s.tick, m.counts})
	}
	s.samples += len(m.history) - before
	s.forget(m)
}

// forget drops the samples that m's history no longer needs.
func (s *Sampler) forget(m *Meter) {
	keep := int64(sourceTicks)
	if m.isTotal && s.samples <= 2*maxSamples {
		keep = totalTicks
	} else if s.samples > maxSamples {
		keep = rateTicks
	}
	old := 0
	for old+1 < len(m.history) && m.history[old+1].tick <= s.tick-keep {
		old++
	}
	s.samples -= old
	m.history = slices.Delete(m.history, 0, old)
	switch {
	case len(m.history) == 1: // it says no more than the counts do
		m.history = nil
		s.samples--
	case len(m.history) < cap(m.history)/4:
		m.history = slices.Clone(m.history)
	}
}
