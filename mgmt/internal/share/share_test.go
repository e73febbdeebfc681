package share

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const size = 1 << 20

func take(t *testing.T, s *Share, cost int64, interrupt func(bool)) *Part {
	t.Helper()
	part, err := s.Take(t.Context(), cost, interrupt)
	if err != nil {
		t.Fatal(err)
	}
	return part
}

func TestHoldersStayWithinTheShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(size)
		var held, served atomic.Int64
		var all sync.WaitGroup
		for i := range int64(40) {
			all.Go(func() {
				cost := 1 + i*size/60
				part, err := s.Take(t.Context(), cost, nil)
				if err != nil || held.Add(cost) > size {
					t.Errorf("%d bytes are held, and the error is %v", held.Load(), err)
					return
				}
				time.Sleep(100 * time.Millisecond)
				held.Add(-cost)
				served.Add(1)
				part.Return()
			})
		}
		all.Wait()
		if served.Load() != 40 {
			t.Errorf("%d are served", served.Load())
		}
	})
}

func TestWaitIsBoundedAndSmallRequestsPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(size)
		whole := take(t, s, 10*size, nil) // it is at work, not waiting for its client
		began := time.Now()
		take(t, s, 1000, nil).Return()
		if _, err := s.Take(t.Context(), size/2, nil); !errors.Is(err, errBusy) || time.Since(began) != patience {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		whole.Keep(1000)
		take(t, s, size/2, nil).Return()
		whole.Return()
		take(t, s, size, nil)
	})
}

func TestOnlyASlowClientIsCutOffAndOnlyForOthers(t *testing.T) {
	for _, tc := range []struct {
		name      string
		perSecond int
		contended bool
		want      error
	}{
		{"slow, with others waiting", 1000, true, errSlow},
		{"slow, alone", 1000, false, nil},
		{"fast, with others waiting", 2 << 20, true, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := New(size)
			from, to := io.Pipe()
			part := take(t, s, size, func(bool) { to.CloseWithError(os.ErrDeadlineExceeded) })
			var all sync.WaitGroup
			all.Go(func() {
				for range 80 {
					time.Sleep(time.Second / 10)
					_, _ = to.Write(make([]byte, tc.perSecond/10)) // it fails once cut off
				}
				_ = to.Close()
			})
			all.Go(func() {
				defer part.Return()
				if _, err := io.Copy(io.Discard, part.Body(from)); !errors.Is(err, tc.want) {
					t.Errorf("%s: got %v, want %v", tc.name, err, tc.want)
				}
			})
			if tc.contended {
				take(t, s, size, nil)
			}
			all.Wait()
		})
	}
}
