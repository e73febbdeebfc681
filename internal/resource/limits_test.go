package resource

import (
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

func TestContainerLimitsTheMemoryAvailable(t *testing.T) {
	none := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	for _, tc := range []struct {
		rule               string
		machine, container memlimit.Provider
		want               int64
	}{
		{"a container's limit holds", memlimit.Limit(900), memlimit.Limit(200), 200},
		{"unless the machine has less", memlimit.Limit(100), memlimit.Limit(200), 100},
		{"or there is none", memlimit.Limit(900), none, 900},
		{"and a silent system gets a guess", none, none, assumedMemory},
	} {
		if got := lowerOf(tc.machine, tc.container); got != tc.want {
			t.Errorf("%s: got %d, want %d", tc.rule, got, tc.want)
		}
	}
}
