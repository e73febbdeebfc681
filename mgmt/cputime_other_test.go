//go:build !unix

package mgmt

import "time"

func cpuTime() time.Duration { return 0 }
