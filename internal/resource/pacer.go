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
	// More than this saves few collections, and would double with every doubling of the queues.
	ampleHeadroom = 56 << 20
	// notHeapShare is the part of a budget left for stacks and the runtime's tables.
	notHeapShare = 0.2
	// The runtime never collects a heap below this, scaled by the percentage.
	runtimeMinimumHeap = 4 << 20
)

// PaceCollector sets the garbage collector's pace after each cycle, so that
// the process stays within budget while it can. Unlike a fixed memory limit, it does
// not collect without pause once it cannot. It acts on the whole process, for
// good, and does nothing if GOGC or GOMEMLIMIT is set.
func PaceCollector(budget int64) {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		pace(budget)
	}
}

func pace(budget int64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	bytes := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	live, total := bytes(0), bytes(1)
	heap := bytes(2) + bytes(3) + bytes(4)
	overhead := total - heap
	debug.SetGCPercent(headroomPercent(live, budget))
	// The limit has free pages go back to the system in time. It gives way to what is alive.
	needed := live + live*leastHeadroomPercent/100 + overhead + leastHeadroom
	debug.SetMemoryLimit(max(budget/10*9, needed))
	runtime.AddCleanup(new(*byte), pace, budget) // runs when the next cycle finds it dead
}

func headroomPercent(live, budget int64) int {
	live = max(live, runtimeMinimumHeap)
	wanted := min(max(live*usualHeadroomPercent/100, leastHeadroom), ampleHeadroom)
	room := int64(float64(budget)*(1-notHeapShare)) - live
	return int(max(min(wanted, room)*100/live, leastHeadroomPercent))
}
