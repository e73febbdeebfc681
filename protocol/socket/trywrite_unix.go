//go:build unix

package socket

import "syscall"

// tryWrite writes as much as the socket takes without waiting. It leaves any
// failure for the writer to meet again.
func tryWrite(raw syscall.RawConn, b []byte) (n int) {
	_ = raw.Write(func(fd uintptr) bool {
		n, _ = syscall.Write(int(fd), b)
		return true
	})
	return max(n, 0)
}
