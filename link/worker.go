package link

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
)

const (
	shortestWait, longestWait = 10 * time.Millisecond, 30 * time.Second
	// steadyTime is how long an idle link must run for its next failure to count as a first.
	steadyTime = 5 * time.Second
	// rateSpan is the time over which a rate is taken.
	rateSpan       = 5 * time.Second
	maxErrorLength = 1000
)

// worker runs one link on this node, with one set of settings.
type worker struct {
	Spec
	dialer dial.Dialer
	log    zerolog.Logger
	notes  *notebook
	// stores is what the notebook said at the start. Without it there is no shelf.
	stores      bool
	shelf       *pump.Shelf
	isInherited func(ID, Buffer) bool
	// strandedWait is the last wait for a former buffer.
	strandedWait time.Duration
	// ctx ends when the link is to finish, and overdue when its time for that is up.
	ctx, overdue context.Context
	finish       context.CancelCauseFunc
	cut          func()
	done         chan struct{}
	meter        pump.Meter

	mu      sync.Mutex
	status  Status
	run     *Run // nil between attempts
	logged  string
	samples []sample // oldest first
	// silent has, by definition, why a former buffer could not be reached.
	silent map[string]error
}

type sample struct {
	at        time.Time
	forwarded int64
}

func newWorker(s Spec, by *Supervisor) *worker {
	o := &by.options
	w := &worker{
		Spec: s, dialer: o.Dialer, notes: by.notes, stores: by.notes.stores(), isInherited: by.isInherited,
		done: make(chan struct{}), samples: []sample{{at: time.Now()}}, silent: map[string]error{},
	}
	if w.stores {
		w.shelf = &pump.Shelf{Queue: s.shelfName(), Dial: w.dialShelf}
	}
	log := o.Log.With().Str("kind", s.Kind).Str("vhost", s.VHost).Str("link", s.Name)
	if s.Target != "" {
		log = log.Str("target", s.Target)
	}
	w.log, w.meter.OnRefusal = log.Logger(), w.noteError
	w.ctx, w.finish = context.WithCancelCause(context.Background())
	w.overdue, w.cut = context.WithCancel(context.Background())
	w.status = s.status(o.NodeName)
	w.status.Since = time.Now()
	return w
}

// shelfName differs for each link of a vhost.
func (id ID) shelfName() string {
	sum := sha256.Sum256([]byte(id.key()))
	return fmt.Sprintf("link backlog: %.50s (%x)", id.Name, sum[:8])
}

func hasShelf(t *topology.Topology, id ID) bool {
	v := t.VHost(id.VHost)
	return v != nil && v.FindQueue(id.shelfName()) != nil
}

// dialShelf is for the task, which runs only during an attempt.
func (w *worker) dialShelf(ctx context.Context) (*dial.Conn, error) {
	home := linkspec.Local(w.VHost)
	home.IgnoreCC = true
	return w.run.Dial(ctx, "", []linkspec.URI{home})
}

// status is that of a link about which only its node is known.
func (s Spec) status(node string) Status {
	status := Status{ID: s.ID, Node: node, State: Starting, Details: map[string]string{}}
	if maps.Copy(status.Details, s.Details); s.Paused {
		status.State = Paused
	}
	if s.cleansUp {
		status.State = Deleting
	}
	return status
}

func (w *worker) stop(cause error, patience time.Duration) {
	if w.ctx.Err() == nil || patience == 0 {
		w.finish(cause)
		time.AfterFunc(patience, w.cut)
	}
}

func (w *worker) work() {
	task, first := w.New(), max(w.ReconnectDelay, shortestWait)
	for wait := first; ; wait = min(2*wait, max(first, longestWait)) {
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
			wait = first
		}
		if errors.Is(err, pump.ErrAgain) {
			w.update(func(s *Status) { s.State = Starting })
			continue
		}
		var again <-chan time.Time
		if err == nil {
			w.log.Info().Msg("link finished")
		} else if w.noteError(err.Error()); w.ReconnectDelay > 0 {
			again = time.After(wait + rand.N(wait/5)) // so that links which failed together do not come back together
		}
		w.update(func(s *Status) { s.State, s.Since = Terminated, time.Now() })
		select {
		case <-again:
			w.update(func(s *Status) { s.State, s.Since, s.Restarts = Starting, time.Now(), s.Restarts+1 })
		case <-w.ctx.Done():
			return
		}
	}
}

// attempt reports whether the link did any good.
func (w *worker) attempt(task Task) (steady bool, err error) {
	before := w.meter.Forwarded()
	r := &Run{Log: w.log, worker: w}
	r.over, r.end = context.WithCancel(context.Background())
	w.update(func(*Status) { w.run = r })
	defer context.AfterFunc(w.overdue, r.cut)()
	err = task.Run(w.ctx, r)
	r.close()
	if r.again.Load() && (err == nil || errors.Is(err, context.Canceled)) {
		err = pump.ErrAgain
	}
	w.update(func(*Status) {
		w.run, steady = nil, w.meter.Forwarded() > before || !r.runningSince.IsZero() && time.Since(r.runningSince) > steadyTime
	})
	return steady, err
}

func (w *worker) update(change func(*Status)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.status)
}

// noteError logs a failure that repeats only once, and at most one a second.
func (w *worker) noteError(text string) {
	text = text[:min(len(text), maxErrorLength)]
	w.update(func(s *Status) {
		if text != w.logged && (w.logged == "" || time.Since(s.ErrorAt) > time.Second) {
			w.logged = text
			w.log.Warn().Str("reason", text).Msg("link in trouble")
		}
		s.Error, s.ErrorAt = text, time.Now()
	})
}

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
	s.Details, s.Forwarded, s.Pending = maps.Clone(s.Details), w.meter.Forwarded(), w.meter.Pending()
	s.Lag, s.Rate = s.Pending+w.meter.Waiting(), float64(s.Forwarded-w.samples[0].forwarded)/max(time.Since(w.samples[0].at).Seconds(), 1)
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
			s.State, s.Error, s.ErrorAt = Blocked, "the target blocks publishers: "+reason, time.Now()
		}
	}
	return s
}
