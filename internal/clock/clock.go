// Package clock is the time, in the shape in which it is handed to queues, and a sleep that can be cut short.
package clock

import (
	"context"
	"time"
)

// System implements queue.Clock.
type System struct{}

// Now returns the wall-clock time.
func (System) Now() time.Time { return time.Now() }

// AfterFunc calls f on a goroutine of its own once d has passed.
func (System) AfterFunc(_ time.Time, d time.Duration, f func()) (stop func() bool) {
	return time.AfterFunc(d, f).Stop
}

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
