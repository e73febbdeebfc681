package resource

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestMonitorFollowsUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var used, free atomic.Int64
		var told atomic.Value
		free.Store(1000)
		m := StartMonitor(Watched{
			UsedMemory: used.Load, FreeDisk: func() (int64, bool) { return free.Load(), free.Load() >= 0 },
			Looked: func(a Alarms) { told.Store(a.Reason()) },
		}, 100, 500)
		defer m.Stop()
		for _, step := range []struct {
			used, free int64
			want       string
		}{
			{100, 500, ""}, {101, 500, "low on memory"}, {101, 499, "low on disk & memory"},
			{0, 499, "low on disk"}, {0, 500, ""}, {0, -1, ""},
		} {
			used.Store(step.used)
			free.Store(step.free)
			time.Sleep(longestPause)
			if got := told.Load(); got != step.want || m.Alarms().Reason() != step.want {
				t.Errorf("with %d used and %d free: got %q, want %q", step.used, step.free, got, step.want)
			}
		}
	})
}

func TestHeadroom(t *testing.T) {
	const mb = 1 << 20
	for _, tc := range []struct {
		rule         string
		live, budget int64
		want         int
	}{
		{"a small heap is not collected all the time", 1 * mb, 512 * mb, 250},
		{"a larger one grows by half", 100 * mb, 512 * mb, 50},
		{"a huge one by no more than is ample", 280 * mb, 512 * mb, 20},
		{"less near the budget", 80 * mb, 125 * mb, 25},
		{"and never by nothing", 500 * mb, 128 * mb, 15},
	} {
		if got := headroomPercent(tc.live, tc.budget); got != tc.want {
			t.Errorf("%s: got %d%%, want %d%%", tc.rule, got, tc.want)
		}
	}
}
