package resource

import (
	"fmt"
	"os"
)

// UsedMemory returns the process's resident memory, less the file pages that
// the kernel can take back. With cgo, that includes Pebble's own allocations.
func UsedMemory() int64 {
	var size, resident, shared int64
	statm, _ := os.ReadFile("/proc/self/statm") // if that fails, so does the scan
	if _, err := fmt.Sscan(string(statm), &size, &resident, &shared); err != nil {
		return runtimeMemory()
	}
	return (resident - shared) * int64(os.Getpagesize())
}
