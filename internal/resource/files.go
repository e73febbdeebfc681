package resource

import (
	"os"
	"runtime"
)

// ampleFiles stands for no limit on open files.
const ampleFiles = 1 << 24

// OpenFiles returns how many descriptors the process has open, if the system says.
func OpenFiles() (open int, known bool) {
	dir := "/dev/fd"
	if runtime.GOOS == "linux" {
		dir = "/proc/self/fd"
	}
	entries, err := os.ReadDir(dir)
	return max(len(entries)-1, 0), err == nil // one is the folder's own
}
