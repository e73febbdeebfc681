package perf

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestPercentilesAreWithinOnePercent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var h histogram
	samples := make([]time.Duration, 10000)
	for i := range samples {
		samples[i] = time.Duration(random.Int64() >> random.IntN(63))
	}
	samples[0], samples[1] = 0, math.MaxInt64
	for _, d := range samples {
		h.add(d)
	}
	slices.Sort(samples)
	for percent := 1; percent <= 100; percent++ {
		got, want := h.percentile(float64(percent)), samples[percent*len(samples)/100-1]
		if got < want || got-want > want/100 {
			t.Errorf("percentile %d is %d, want %d or up to 1%% more", percent, got, want)
		}
	}
}
