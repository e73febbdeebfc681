// Package clock is the time, in the shape in which it is handed to queues.
package clock

import "time"

// System implements queue.Clock.
type System struct{}

// Now returns the wall-clock time.
func (System) Now() time.Time { return time.Now() }

// AfterFunc calls f on a goroutine of its own once d has passed.
func (System) AfterFunc(_ time.Time, d time.Duration, f func()) (stop func() bool) {
	return time.AfterFunc(d, f).Stop
}
