package crashtest_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var stallLimit = flag.Duration("stall", 2*time.Minute, "the real time for which a seed's clock may stand still")

func TestMain(m *testing.M) {
	// A panic then shows the label of its goroutine, which names the seed.
	if err := os.Setenv("GODEBUG", "tracebacklabels=1,"+os.Getenv("GODEBUG")); err != nil {
		panic(err)
	}
	// A node allocates its memtables and caches at each start, and little of that lives long.
	debug.SetGCPercent(200)
	os.Exit(m.Run())
}

// simulate runs a script on simulated time. A world that fails is left as it
// is, since a node that has failed cannot be closed.
func simulate(t *testing.T, p plan, script func(*world)) error {
	if spinning.Load() {
		t.Skip("another seed has stalled, and may still take the processor")
	}
	label := fmt.Sprint(t.Name(), " seed ", p.seed)
	result := make(chan error, 2)
	story := new(story)
	var ticks atomic.Int64
	go pprof.Do(context.Background(), pprof.Labels("test", label), func(context.Context) {
		defer func() {
			if leak := recover(); leak != nil { // by synctest
				result <- fmt.Errorf("%v:\n%s", leak, stacks(label))
			}
			close(result)
		}()
		synctest.Test(t, func(*testing.T) {
			w := newWorld(p, story)
			if err := w.run(script, &ticks); err != nil {
				result <- err
			}
		})
	})
	err := awaitResult(result, &ticks)
	if errors.Is(err, errStalled) || errors.Is(err, errHangs) || err != nil && *showStacks {
		err = fmt.Errorf("%w:\n%s", err, stacks(label))
	}
	if err != nil {
		return fmt.Errorf("%w\n%v\n%v", err, p, story)
	}
	return nil
}

var spinning atomic.Bool

var showStacks = flag.Bool("stacks", false, "print the goroutines of a seed that fails")

var (
	errStalled = errors.New("the clock stands still: a goroutine spins, or waits for a mutex whose holder waits for the clock")
	errHangs   = errors.New("a node does not stop")
)

func awaitResult(result <-chan error, ticks *atomic.Int64) error {
	for seen := int64(-1); seen != ticks.Load(); {
		seen = ticks.Load()
		select {
		case err := <-result:
			return err
		case <-time.After(*stallLimit):
		}
	}
	spinning.Store(true)
	return errStalled
}

// run returns at the first failure, or once the script has ended and all nodes have stopped.
func (w *world) run(script func(*world), ticks *atomic.Int64) error {
	done := make(chan struct{})
	go func() {
		script(w)
		w.shutDown()
		close(done)
	}()
	for {
		select {
		case err := <-w.failures:
			return err
		case <-done:
			return nil
		case <-time.After(time.Second):
			ticks.Add(1)
		}
	}
}

// stacks returns those of the goroutines that have a label.
func stacks(label string) string {
	var all, chosen strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&all, 1) // a Builder takes anything
	for stack := range strings.SplitSeq(all.String(), "\n\n") {
		if strings.Contains(stack, `"`+label+`"`) {
			chosen.WriteString(stack + "\n\n")
		}
	}
	return chosen.String()
}
