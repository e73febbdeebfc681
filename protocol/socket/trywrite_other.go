//go:build !unix

package socket

import "syscall"

// tryWrite leaves everything to the writer: here a socket cannot be written without waiting.
func tryWrite(syscall.RawConn, []byte) int { return 0 }
