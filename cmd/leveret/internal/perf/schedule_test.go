package perf

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestStallCountsAgainstEveryMessageDueMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := schedule{start: time.Now(), rate: 4}
		const quarter = time.Second / 4
		for n, want := range []time.Duration{0, 0, 3 * quarter, 2 * quarter, quarter, 0, 0} {
			due := s.wait(t.Context(), int64(n))
			if waited := time.Since(s.start) - due; due != time.Duration(n)*quarter || waited != want {
				t.Errorf("message %d was due at %v and has waited %v, want %v and %v", n, due, waited, time.Duration(n)*quarter, want)
			}
			if n == 1 {
				time.Sleep(time.Second) // the broker stalls the publisher
			}
		}
	})
}
