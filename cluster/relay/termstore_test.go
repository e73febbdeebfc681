package relay

import (
	"testing"

	"github.com/leveret/leveret/persist/record"
)

// pinWatcher calls beforePin on the way to each pin.
type pinWatcher struct {
	record.Store
	beforePin func()
	pins      int
	lowest    int
}

func (s *pinWatcher) Pin(record.Blob) {
	s.beforePin()
	s.pins++
}

func (s *pinWatcher) Unpin(record.Blob) {
	s.pins--
	s.lowest = min(s.lowest, s.pins)
}

// A peer connection pins the bodies of a frame while their leader may be ending. To repay
// that pin before it is taken would take away another owner's.
func TestALeaderThatEndsRepaysNoPinThatIsNotTakenYet(t *testing.T) {
	below := new(pinWatcher)
	store := &termStore{Store: below}
	below.beforePin = func() {
		if canEndNow := store.mu.TryLock(); canEndNow {
			store.mu.Unlock()
			store.unpinAll()
		}
	}
	store.Pin(record.Blob{ID: 1, Size: 1})
	store.unpinAll()
	if below.lowest != 0 || below.pins != 0 {
		t.Errorf("the pins fell to %d, and ended at %d", below.lowest, below.pins)
	}
}
