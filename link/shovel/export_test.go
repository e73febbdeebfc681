package shovel

import (
	"testing"
	"time"
)

// RebindOften is for a test that is not parallel.
func RebindOften(t *testing.T) {
	usual := rebindInterval
	rebindInterval = 20 * time.Millisecond
	t.Cleanup(func() { rebindInterval = usual })
}
