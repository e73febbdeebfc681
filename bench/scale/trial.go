package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"
)

// stallLimit is how long a broker may make no progress before its case fails.
const stallLimit = 2 * time.Minute

var errFinished = errors.New("the trial has finished")

// A trial is one run of one case on one broker. As in a test, a failure ends
// the goroutine that meets it. It also closes the trial's sockets, which ends
// the other goroutines.
type trial struct {
	options
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	// Only the case's own goroutine changes these.
	broker   address
	node     *node  // nil if the broker is not ours
	prefix   string // keeps our names apart from others on a shared broker
	named    int
	figures  []figure
	cleanups []func() error
}

// runTrial returns the figures taken, even if a failure cut them short.
func runTrial(ctx context.Context, o options, body func(*trial)) ([]figure, error) {
	t := &trial{options: o, prefix: "scale-" + rand.Text()[:6]}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.running.Go(func() {
		defer t.cancel(errFinished)
		body(t)
	})
	t.running.Wait()
	err := context.Cause(t.ctx)
	if errors.Is(err, errFinished) {
		err = nil
	}
	for _, cleanup := range slices.Backward(t.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return t.figures, err
}

func (t *trial) check(err error) {
	if err != nil {
		t.cancel(err)
		runtime.Goexit()
	}
}

func (t *trial) failf(format string, args ...any) { t.check(fmt.Errorf(format, args...)) }

// spawn runs f(0) to f(n-1) at the same time. wait returns if none has failed.
func (t *trial) spawn(n int, f func(i int)) (wait func()) {
	var group sync.WaitGroup
	group.Add(n)
	for i := range n {
		t.running.Go(func() {
			defer group.Done()
			f(i)
		})
	}
	return func() {
		group.Wait()
		t.check(t.ctx.Err())
	}
}

func (t *trial) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
		runtime.Goexit()
	}
}

// within reports whether done came to hold before the limit.
func (t *trial) within(limit, every time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); t.sleep(every) {
		if time.Since(start)+every > limit {
			return false
		}
	}
	return true
}

func (t *trial) scaled(n int) int { return max(1, int(float64(n)*t.scale)) }

// pause is a wait that shrinks with the sizes, though not below a second.
func (t *trial) pause(d time.Duration) {
	t.sleep(max(time.Second, time.Duration(float64(d)*t.scale)))
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func millis(d time.Duration) float64 { return d.Seconds() * 1e3 }
func micros(d time.Duration) float64 { return d.Seconds() * 1e6 }

// percentile sorts samples, of which there must be at least one.
func percentile(samples []time.Duration, percent int) time.Duration {
	slices.Sort(samples)
	return samples[(len(samples)*percent+99)/100-1]
}
