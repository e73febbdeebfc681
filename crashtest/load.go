package crashtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Load is the rows' clients at work.
type Load struct {
	*Ledger
	site    Site
	pace    time.Duration
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	workers []*worker
	// finishing has each client end after its next whole session.
	finishing atomic.Bool

	// The ledger's lock guards these.
	epoch int // counts the calm periods, from 1
	calm  bool
	left  allowance
}

// allowance bounds the dear messages of one life.
type allowance struct{ large, huge, bulk, wide int }

// session is what a client does on one channel, in a bounded number of steps.
type session func(*worker) error

// worker is one client. It does one session after another.
type worker struct {
	*Load
	*client
	row    *Row
	rand   *rand.Rand
	stream int // numbers its channel
	// since is the calm period in which it connected, or 0.
	since int
	// finished is the last calm period that a whole session lay in. The ledger's lock guards it.
	finished int
	// rush is closed while it does not pause. The ledger's lock guards it too.
	rush chan struct{}
}

// errHangUp ends a session by dropping its connection.
var errHangUp = errors.New("hanging up")

// Start begins a life, which is calm at first. The clients work until the cut,
// and pause for up to pace between their steps.
func (l *Ledger) Start(site Site, pace time.Duration) *Load {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.life++
	l.cut = false
	load := &Load{Ledger: l, site: site, pace: pace, epoch: 1, calm: true}
	load.ctx, load.cancel = context.WithCancel(context.Background())
	for _, row := range l.rows {
		load.left.large += row.allows.large
		load.left.huge += row.allows.huge
		load.left.bulk += row.allows.bulk
		load.left.wide += row.allows.wide
		for _, session := range row.clients {
			w := &worker{Load: load, row: row, rush: make(chan struct{}), rand: rand.New(rand.NewPCG(l.random.Uint64(), 0))}
			load.workers = append(load.workers, w)
			load.running.Go(func() { w.run(session) })
		}
	}
	return load
}

// Disturb comes before a fault. Until Calm, requests may fail.
func (l *Load) Disturb() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calm = false
}

// Calm says that the broker has recovered, and that nothing which was asked of
// it before is still under way. An error is its fault again.
func (l *Load) Calm() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.calm {
		l.calm = true
		l.epoch++
	}
}

// Rush has the clients of some rows work without a pause, so that a fault finds
// them in the middle of something, until what it returns is called.
func (l *Load) Rush(rows ...*Row) (end func()) {
	rushing := slices.DeleteFunc(slices.Clone(l.workers), func(w *worker) bool { return !slices.Contains(rows, w.row) })
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range rushing {
		close(w.rush)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, w := range rushing {
			w.rush = make(chan struct{})
		}
	}
}

// Finish waits until every client has done a whole session in this calm period, and then stops the load.
func (l *Load) Finish() error {
	l.finishing.Store(true)
	l.Rush(l.rows...)
	var stuck *worker
	done, _ := Await(func() (bool, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		i := slices.IndexFunc(l.workers, func(w *worker) bool { return w.finished != l.epoch })
		if i >= 0 {
			stuck = l.workers[i]
		}
		return i < 0 || len(l.faults) > 0, nil
	})
	if !done {
		return fmt.Errorf("a client of the row %q is stuck", stuck.row)
	}
	return l.Stop()
}

// Stop cuts the ledger if that is yet to do, drops the clients and returns
// what they saw the broker do wrong.
func (l *Load) Stop() error {
	l.Cut()
	l.cancel()
	l.running.Wait()
	return errors.Join(l.faults...)
}

func (w *worker) run(session session) {
	defer w.hangUp()
	for w.pause() == nil {
		err := w.begin()
		if err == nil {
			err = session(w)
		}
		if err == nil && !w.ch.IsClosed() {
			err = w.close()
		}
		if w.note(func() { w.judge(err) }) != nil || w.finishing.Load() && w.finished == w.epoch {
			return
		}
		if err != nil {
			w.hangUp()
		}
		if err != nil && !errors.Is(err, errHangUp) {
			_ = w.sleep(100*time.Millisecond, nil) // the next pause sees the end
		}
	}
}

// begin opens a session's channel. A connection that has been through a fault is not kept in a calm.
func (w *worker) begin() error {
	var now int
	err := w.note(func() {
		w.streams++
		w.stream = w.streams
		if w.calm {
			now = w.epoch
		}
	})
	if err != nil {
		return err
	}
	if w.client != nil && (now == 0 || now == w.since) && !w.IsClosed() {
		return w.newChannel()
	}
	w.hangUp()
	w.since = now
	w.client, err = dial(w.ctx, w.site, w.rand)
	return err
}

func (w *worker) hangUp() {
	if w.client != nil {
		w.drop()
		w.client = nil
	}
}

// judge needs the ledger's lock.
func (w *worker) judge(err error) {
	switch {
	case !w.undisturbed():
	case err == nil || errors.Is(err, errHangUp):
		w.finished = w.epoch
	default:
		w.fault("a client of the row %q failed with no fault to excuse it: %w", w.row, err)
	}
}

// undisturbed reports whether the connection has seen no fault. It needs the ledger's lock.
func (w *worker) undisturbed() bool { return w.calm && w.since == w.epoch }

// vouches reports whether an answer means that the channel's acknowledgements
// have lasted. A cluster may have given the messages to another, if it lost touch
// with this node. It needs the ledger's lock.
func (w *worker) vouches() bool { return !w.clustered || w.undisturbed() }

// pause is a client's time between two steps.
func (w *worker) pause() error {
	var rush chan struct{}
	if err := w.note(func() { rush = w.rush }); err != nil {
		return err
	}
	return w.sleep(time.Duration(w.rand.Int64N(int64(w.pace)+1)), rush)
}

func (w *worker) sleep(d time.Duration, wake <-chan struct{}) error {
	select {
	case <-time.After(d):
	case <-wake:
	case <-w.ctx.Done():
	}
	return w.ctx.Err()
}

// repeat takes up to so many steps, with pauses between them.
func (w *worker) repeat(most int, step func() error) error {
	for n := w.rand.IntN(most); ; n-- {
		if err := step(); err != nil || n == 0 {
			return err
		}
		if err := w.pause(); err != nil {
			return err
		}
	}
}

func (w *worker) oneIn(n int) bool { return w.rand.IntN(n) == 0 }

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// uniqueName needs no lock.
func (w *worker) uniqueName(prefix string) string { return fmt.Sprint(prefix, ".", w.stream) }

// isRushing needs the ledger's lock.
func (w *worker) isRushing() bool {
	select {
	case <-w.rush:
		return true
	default:
		return false
	}
}

// delicate tempts the test to a fault on this client's node.
func (w *worker) delicate() {
	if w.site.Delicate != nil {
		w.site.Delicate(w.row, w.Node)
	}
}
