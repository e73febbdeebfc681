package perf

import (
	"math"
	"math/bits"
	"time"
)

// precisionBits gives each power of two 128 buckets, so a percentile is
// overstated by less than 1%.
const precisionBits = 7

// A histogram holds any number of durations in a fixed size.
type histogram struct {
	buckets [(64 - precisionBits) << precisionBits]int64
	count   int64
	largest time.Duration
}

func (h *histogram) add(d time.Duration) {
	d = max(d, 0)
	shift := max(bits.Len64(uint64(d))-precisionBits-1, 0)
	h.buckets[shift<<precisionBits+int(d>>shift)]++
	h.count++
	h.largest = max(h.largest, d)
}

// percentile returns a duration that the given percentage do not exceed.
func (h *histogram) percentile(percent float64) time.Duration {
	left := int64(math.Ceil(percent * float64(h.count) / 100))
	for i, n := range &h.buckets {
		if left -= n; left <= 0 {
			shift := max(i>>precisionBits-1, 0)
			top := uint64(i-shift<<precisionBits+1)<<shift - 1
			return min(time.Duration(top), h.largest)
		}
	}
	return h.largest
}
