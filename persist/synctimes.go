package persist

import (
	"slices"
	"sync/atomic"
	"time"
)

// syncBounds span a battery-backed cache and a disk in trouble.
var syncBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond,
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 10 * time.Second,
}

type syncTimes struct {
	counts [len(syncBounds) + 1]atomic.Uint64
	total  atomic.Int64
}

func (s *syncTimes) note(took time.Duration) {
	bucket, _ := slices.BinarySearch(syncBounds[:], took)
	s.counts[bucket].Add(1)
	s.total.Add(int64(took))
}

// SyncTimes is a histogram of how long the synced commits took to write and sync.
type SyncTimes struct {
	Bounds []time.Duration
	// Counts[i] is the number above Bounds[i-1] and up to Bounds[i]. The last has no upper bound.
	Counts []uint64
	Total  time.Duration
}

// SyncTimes returns the histogram since the store was opened.
func (s *Store) SyncTimes() SyncTimes {
	times := SyncTimes{Bounds: slices.Clone(syncBounds[:]), Total: time.Duration(s.syncs.total.Load())}
	for i := range s.syncs.counts {
		times.Counts = append(times.Counts, s.syncs.counts[i].Load())
	}
	return times
}
