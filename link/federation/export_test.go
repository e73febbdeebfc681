package federation

import (
	"testing"
	"time"
)

// RebindOften is for a test that is not parallel.
func RebindOften(t *testing.T) {
	usual := checkInterval
	checkInterval = 20 * time.Millisecond
	t.Cleanup(func() { checkInterval = usual })
}
