//go:build !linux

package resource

// UsedMemory returns what the Go runtime holds from the system.
func UsedMemory() int64 { return runtimeMemory() }
