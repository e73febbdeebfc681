package pump

import (
	"testing"
	"time"
)

// BeImpatient is for a test that is not parallel.
func BeImpatient(t *testing.T) {
	usual := silenceTime
	silenceTime = 200 * time.Millisecond
	t.Cleanup(func() { silenceTime = usual })
}
