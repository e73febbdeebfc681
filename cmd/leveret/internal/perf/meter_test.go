package perf

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestLatenciesAreWithinOnePercent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	m := newMeter()
	samples := make([]time.Duration, 10000)
	for i := range samples {
		samples[i] = time.Duration(random.Int64N(int64(24*time.Hour)) >> random.IntN(40))
		m.record(0, samples[i])
	}
	slices.Sort(samples)
	f := m.takeRecent(time.Second)
	for rank, got := range map[int]time.Duration{5000: f.Median, 9500: f.P95, 9900: f.P99, 9990: f.P999, 10000: f.Max} {
		if want := samples[rank-1]; got < want || got-want > want/100 {
			t.Errorf("latency %d of 10000 is %d, want %d or up to 1%% more", rank, got, want)
		}
	}
	if recent, all := m.takeRecent(2*time.Second).Count, m.total(0).Count; recent != 0 || all != 10000 {
		t.Errorf("then %d are recent, and %d in all", recent, all)
	}
}
