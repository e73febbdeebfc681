package stats

import (
	"testing"
	"time"
)

func TestRetiredMetersAreDroppedAtTheNextTick(t *testing.T) {
	now := time.Now()
	s := NewSampler(time.Second, now)
	sampled, brief := s.Tally(), s.Tally()
	sampled.Add(Publish, 1)
	s.Tick(now.Add(time.Second))
	brief.Add(Publish, 1)
	sampled.Retire()
	brief.Retire()
	s.Tick(now.Add(2 * time.Second))
	if len(s.remembering) != 0 || s.samples != 0 {
		t.Errorf("the sampler still holds %d meters and %d samples", len(s.remembering), s.samples)
	}
}
