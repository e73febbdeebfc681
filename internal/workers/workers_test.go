package workers

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestTasksThatWaitHoldUpNoOtherAndIdleWorkersEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tasks = 2 * maxIdle
		pool := New(nil)
		for range 2 { // the second time, half of them find a worker
			var started atomic.Int32
			finish := make(chan struct{})
			for range tasks {
				pool.Go(func() {
					started.Add(1)
					<-finish
				})
			}
			synctest.Wait()
			if started.Load() != tasks || pool.idle.Load() != 0 {
				t.Errorf("%d of %d tasks run, and %d workers are idle", started.Load(), tasks, pool.idle.Load())
			}
			close(finish)
			synctest.Wait()
			if idle := pool.idle.Load(); idle == 0 || idle > maxIdle {
				t.Errorf("%d workers linger", idle)
			}
		}
		time.Sleep(2 * linger)
		if idle := pool.idle.Load(); idle != 0 {
			t.Errorf("%d workers are left", idle)
		}
	})
}
