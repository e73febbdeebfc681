package perf

import (
	"context"
	"time"

	"github.com/leveret/leveret/internal/clock"
)

// A schedule paces one publisher. Its times are since the start of the run.
type schedule struct {
	start time.Time
	rate  float64 // of all publishers together
	woke  time.Duration
}

// wait returns when the n-th message of the run is due, or ctx ends, with the
// time from which to count its latency.
//
// That is when it was due, not when it can be sent: a broker that stalls the
// publisher has delayed every message due meanwhile, not just one. Only our
// own timer's oversleeping, which is no fault of the broker's, is left out.
func (s *schedule) wait(ctx context.Context, n int64) time.Duration {
	due := time.Duration(float64(n) / s.rate * float64(time.Second))
	if early := due - time.Since(s.start); early > 0 {
		clock.Sleep(ctx, early)
		s.woke = time.Since(s.start)
	}
	return max(due, s.woke)
}
