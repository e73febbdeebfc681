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

// TrustClocks has a shovel trust its source's clock. It is for a test that is not parallel.
func TrustClocks(t *testing.T) {
	usual := clockDoubt
	clockDoubt = 0
	t.Cleanup(func() { clockDoubt = usual })
}
