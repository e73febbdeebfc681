package link

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology/linkspec"
)

const (
	// These bound the wait after a failure, which doubles.
	shortestWait = 10 * time.Millisecond
	longestWait  = 30 * time.Second
	// steadyTime is how long an idle link must run for its next failure to count as a first.
	steadyTime = 5 * time.Second
	// rateSpan is the time over which a rate is taken.
	rateSpan       = 5 * time.Second
	maxErrorLength = 1000
)

// worker runs one link on this node, with one set of settings.
type worker struct {
	Spec
	supervisor *Supervisor
	log        zerolog.Logger
	notes      *notebook
	// stores is what the notebook said at the start. Without it there is no shelf.
	stores bool
	shelf  *pump.Shelf
	// strandedWait is the last wait for a former buffer.
	strandedWait time.Duration
	meter        pump.Meter

	// ctx ends, by finish, when the link is to stop. overdue ends, by cut, when its time for that is up.
	ctx     context.Context
	finish  context.CancelCauseFunc
	overdue context.Context
	cut     func()
	done    chan struct{}

	// mu guards the fields below.
	mu     sync.Mutex
	status Status
	run    *Run // nil between attempts
	// logged is the last error that was, or "" once the link runs.
	logged  string
	samples []sample // oldest first
	// silent has, by definition, why a former buffer could not be reached.
	silent map[string]error
}

type sample struct {
	at        time.Time
	forwarded int64
}

func newWorker(spec Spec, s *Supervisor) *worker {
	log := s.options.Log.With().Str("kind", spec.Kind).Str("vhost", spec.VHost).Str("link", spec.Name)
	if spec.Target != "" {
		log = log.Str("target", spec.Target)
	}
	w := &worker{
		Spec:       spec,
		supervisor: s,
		log:        log.Logger(),
		notes:      s.notes,
		stores:     s.notes.stores(),
		done:       make(chan struct{}),
		status:     spec.status(s.options.NodeName),
		samples:    []sample{{at: time.Now()}},
		silent:     map[string]error{},
	}
	if w.stores {
		w.shelf = &pump.Shelf{Queue: spec.shelfName(), Dial: w.dialShelf, Alarm: s.options.Alarm}
	}
	w.meter.OnRefusal = w.noteError
	w.ctx, w.finish = context.WithCancelCause(context.Background())
	w.overdue, w.cut = context.WithCancel(context.Background())
	w.status.Since = time.Now()
	return w
}

// dialShelf is for the task, which runs only during an attempt.
func (w *worker) dialShelf(ctx context.Context) (*dial.Conn, error) {
	home := linkspec.Local(w.VHost)
	home.IgnoreCC = true
	return w.run.Dial(ctx, "", []linkspec.URI{home})
}

// stop gives the link some time to finish. A later call can only take that away.
func (w *worker) stop(cause error, grace time.Duration) {
	if w.ctx.Err() == nil || grace == 0 {
		w.finish(cause)
		time.AfterFunc(grace, w.cut)
	}
}

// work makes one attempt after another, until the link is stopped.
func (w *worker) work() {
	task := w.New()
	firstWait := max(w.ReconnectDelay, shortestWait)
	wait := firstWait
	for {
		steady, err := w.attempt(task)
		if w.cleansUp && err == nil {
			<-w.ctx.Done() // its note is gone, so it is about to be stopped
			return
		}
		if w.ctx.Err() != nil {
			w.log.Info().Msg("link stopped")
			return
		}
		if steady {
			wait = firstWait
		}
		if errors.Is(err, pump.ErrAgain) {
			w.update(func(s *Status) { s.State = Starting })
			continue
		}
		if !w.awaitRestart(err, wait) {
			return
		}
		wait = min(2*wait, max(firstWait, longestWait))
	}
}

// awaitRestart reports false if the link is stopped first. One that has ended, or may not reconnect, waits for that.
func (w *worker) awaitRestart(failure error, wait time.Duration) bool {
	if failure == nil {
		w.log.Info().Msg("link finished")
	} else {
		w.noteError(failure.Error())
	}
	w.update(func(s *Status) { s.enter(Terminated) })
	if failure == nil || w.ReconnectDelay == 0 {
		<-w.ctx.Done()
		return false
	}
	jitter := rand.N(wait / 5) // so that links which failed together do not come back together
	if !clock.Sleep(w.ctx, wait+jitter) {
		return false
	}
	w.update(func(s *Status) {
		s.enter(Starting)
		s.Restarts++
	})
	return true
}

// attempt runs the task once. It reports whether the link did any good.
func (w *worker) attempt(task Task) (steady bool, err error) {
	before := w.meter.Forwarded()
	r := &Run{Log: w.log, worker: w}
	r.over, r.end = context.WithCancel(context.Background())
	w.mu.Lock()
	w.run = r
	w.mu.Unlock()
	stopCutting := context.AfterFunc(w.overdue, r.cut)
	defer stopCutting()

	err = task.Run(w.ctx, r)
	r.close()
	if r.again.Load() && (err == nil || errors.Is(err, context.Canceled)) {
		err = pump.ErrAgain
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.run = nil
	ranLong := !r.runningSince.IsZero() && time.Since(r.runningSince) > steadyTime
	return ranLong || w.meter.Forwarded() > before, err
}

func (w *worker) update(change func(*Status)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.status)
}

// noteError logs a failure that repeats only once, and at most one a second.
func (w *worker) noteError(text string) {
	text = text[:min(len(text), maxErrorLength)]
	w.mu.Lock()
	defer w.mu.Unlock()
	if text != w.logged && (w.logged == "" || time.Since(w.status.ErrorAt) > time.Second) {
		w.logged = text
		w.log.Warn().Str("reason", text).Msg("link in trouble")
	}
	w.status.Error = text
	w.status.ErrorAt = time.Now()
}

// sample notes the count from which the rate is taken.
func (w *worker) sample(now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.samples = append(w.samples, sample{now, w.meter.Forwarded()})
	for now.Sub(w.samples[0].at) > rateSpan {
		w.samples = w.samples[1:]
	}
}

func (w *worker) report() Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.status
	s.Details = maps.Clone(s.Details)
	s.Forwarded = w.meter.Forwarded()
	s.Pending = w.meter.Pending()
	s.Lag = s.Pending + w.meter.Waiting()
	oldest := w.samples[0]
	s.Rate = float64(s.Forwarded-oldest.forwarded) / max(time.Since(oldest.at).Seconds(), 1)
	if w.cleansUp {
		s.State = Deleting
	}
	if s.State != Running || w.run == nil {
		return s
	}

	if w.meter.Refusal() != "" {
		s.State = Blocked
	}
	for _, c := range w.run.conns {
		if reason := c.Blocked(); reason != "" {
			s.State = Blocked
			s.Error = "the target blocks publishers: " + reason
			s.ErrorAt = time.Now()
		}
	}
	return s
}
