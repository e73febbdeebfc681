package resource

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// Messages are large and hold no pointers, so a collection costs little,
	// and the heap need not double between two.
	usualHeadroomPercent = 50
	leastHeadroomPercent = 15
	leastHeadroom        = 10 << 20
	// notHeap is the part of a budget left for stacks and the runtime's tables.
	notHeapShare = 0.2
	// The runtime never collects a heap below this, scaled by the percentage.
	runtimeMinimumHeap = 4 << 20
)

// PaceCollector sets the garbage collector's pace after each cycle, so that
// the process stays within budget while it can. Unlike a memory limit, it does
// not collect without pause once it cannot. It acts on the whole process, for
// good, and does nothing if GOGC or GOMEMLIMIT is set.
func PaceCollector(budget int64) {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		pace(budget)
	}
}

func pace(budget int64) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(headroomPercent(int64(live[0].Value.Uint64()), budget))
	runtime.AddCleanup(new(*byte), pace, budget) // runs when the next cycle finds it dead
}

func headroomPercent(live, budget int64) int {
	live = max(live, runtimeMinimumHeap)
	wanted := max(live*usualHeadroomPercent/100, leastHeadroom)
	room := int64(float64(budget)*(1-notHeapShare)) - live
	return int(max(min(wanted, room)*100/live, leastHeadroomPercent))
}
