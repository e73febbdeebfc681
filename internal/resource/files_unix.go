//go:build unix

package resource

import "syscall"

// FileLimit returns how many descriptors the process may have open.
func FileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return ampleFiles
	}
	return int(min(limit.Cur, ampleFiles))
}
