//go:build !unix

package resource

// FileLimit returns how many descriptors the process may have open.
func FileLimit() int { return ampleFiles }
