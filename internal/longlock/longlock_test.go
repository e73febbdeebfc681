package longlock

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestHoldersTakeTurnsOnASimulatedClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Mutex
		var holders sync.WaitGroup
		start := time.Now()
		for range 5 {
			holders.Go(func() {
				m.Lock()
				defer m.Unlock()
				time.Sleep(time.Second)
			})
		}
		holders.Wait()
		if took := time.Since(start); took != 5*time.Second {
			t.Errorf("five turns of a second have taken %v", took)
		}
	})
}
