package stats

import (
	"testing"
	"time"
)

type counter struct {
	*Meter
	counts Counts
	reads  int
}

func (c *counter) Counts() Counts { c.reads++; return c.counts }

func (c *counter) add(n int64) { c.counts[Publish] += n; c.Changed() }

func newCounter(s *Sampler, totals ...*Meter) *counter {
	c := &counter{}
	c.Meter = s.Meter(c, totals)
	return c
}

func tick(s *Sampler, times int) {
	for range times {
		s.Tick(s.tickTime.Add(s.interval))
	}
}

func wantReading(t *testing.T, m *Meter, count int64, rate float64) {
	t.Helper()
	if r := m.Read(); r.Counts[Publish] != count || r.Rates[Publish] != rate {
		t.Errorf("got %d at %v a second, want %d at %v", r.Counts[Publish], r.Rates[Publish], count, rate)
	}
}

func TestCountsAreLiveAndRatesFollowTheTicks(t *testing.T) {
	s := NewSampler(2*time.Second, time.Unix(0, 0))
	total := s.Total()
	a, b := newCounter(s, total), newCounter(s, total)
	a.add(10)
	b.add(4)
	wantReading(t, a.Meter, 10, 0)
	wantReading(t, total, 14, 0)
	tick(s, 1)
	a.add(1)
	wantReading(t, a.Meter, 11, 5)
	wantReading(t, total, 15, 7)
	b.add(3)
	b.Retire()
	tick(s, 1)
	wantReading(t, total, 18, 2)
	tick(s, 1)
	wantReading(t, total, 18, 0)

	for i, want := range []int64{18, 18, 14, 0, 0} {
		if p := total.History(8*time.Second, 2*time.Second)[i]; p.Counts[Publish] != want || p.At.Unix() != int64(6-2*i) {
			t.Errorf("point %d is %d at %d s, want %d", i, p.Counts[Publish], p.At.Unix(), want)
		}
	}
}

func TestPrimedCountsAreNoRate(t *testing.T) {
	s := NewSampler(time.Second, time.Unix(0, 0))
	total := s.Total()
	newCounter(s, total).add(7)
	s.Prime()
	tick(s, 1)
	wantReading(t, total, 7, 0)
}

func TestIdleMeterIsNeitherReadNorRemembered(t *testing.T) {
	s := NewSampler(time.Second, time.Unix(0, 0))
	c := newCounter(s)
	c.add(1)
	tick(s, sourceTicks+2*sweepTicks)
	if c.reads != 1 || s.samples != 0 || len(s.remembering) != 0 {
		t.Errorf("%d reads, %d samples, %d meters remembered", c.reads, s.samples, len(s.remembering))
	}
	c.add(3)
	tick(s, 1)
	wantReading(t, c.Meter, 4, 3)
}

func TestManyBusyMetersKeepOnlyTheirRates(t *testing.T) {
	s := NewSampler(time.Second, time.Unix(0, 0))
	counters := make([]*counter, maxSamples/8)
	for i := range counters {
		counters[i] = newCounter(s)
	}
	for range 30 {
		for _, c := range counters {
			c.add(2)
		}
		if tick(s, 1); s.samples > maxSamples+len(counters) {
			t.Fatalf("%d samples are kept", s.samples)
		}
	}
	for _, c := range counters {
		wantReading(t, c.Meter, 60, 2)
	}
}
