// Package resource finds out what the machine allows the node, watches what
// the node uses, and raises an alarm while memory or disk is short.
package resource

import (
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// assumedMemory stands in where the system does not say.
const assumedMemory = 1 << 30

// AvailableMemory returns the machine's memory, or its container's limit if
// that is lower.
func AvailableMemory() int64 { return lowerOf(memlimit.FromSystem, memlimit.FromCgroup) }

func lowerOf(machine, container memlimit.Provider) int64 {
	available, err := machine()
	if err != nil {
		available = assumedMemory
	}
	if limit, err := container(); err == nil {
		available = min(available, limit)
	}
	return int64(available)
}

// runtimeMemory is what the Go runtime holds from the system.
func runtimeMemory() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
