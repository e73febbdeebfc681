package perf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// stallTimeout is how long nothing may arrive, once publishing is over,
	// before the rest is taken to be lost.
	stallTimeout = 10 * time.Second
	pollInterval = 10 * time.Millisecond
)

var errEnded = errors.New("the run has ended")

// run is one load, from its set-up to its summary.
type run struct {
	Config
	target      target
	out         io.Writer
	prefix      string
	queues      []string // those declared so far
	connections []*connection
	// start is set before started is closed.
	start   time.Time
	started chan struct{}

	// ctx ends with the run, by an interrupt, a failure or errEnded.
	ctx     context.Context
	fail    context.CancelCauseFunc
	workers sync.WaitGroup

	published, confirmed, received *meter
	refused                        atomic.Int64
	blocking                       atomic.Pointer[amqp.Blocking]
}

// Run applies the load, and writes a line to out each second and a summary at
// the end. Ending ctx stops it early, which is no error. No error or output
// holds the URL's password.
func Run(ctx context.Context, config Config, out io.Writer) (Summary, error) {
	if err := config.validate(); err != nil {
		return Summary{}, err
	}
	target, err := parseTarget(config.URL)
	if err != nil {
		return Summary{}, err
	}
	r := &run{Config: config, target: target, out: out, prefix: newPrefix(), started: make(chan struct{})}
	r.published = newMeter()
	r.confirmed = newMeter()
	r.received = newMeter()
	r.ctx, r.fail = context.WithCancelCause(ctx)

	var summary Summary
	publishers, err := r.setUp()
	if err == nil {
		r.printHeading()
		err = r.load(publishers)
		summary = r.summary()
		summary.Interrupted = ctx.Err() != nil
		r.printSummary(summary)
	}
	if ctx.Err() != nil {
		err = nil
	}
	r.fail(errEnded)
	for _, c := range r.connections {
		r.workers.Go(c.close)
	}
	r.workers.Wait()
	return summary, errors.Join(err, r.deleteQueues())
}

func (r *run) setUp() ([]*publisher, error) {
	if err := r.declareQueues(r.ctx); err != nil {
		return nil, err
	}
	for i := range r.Consumers {
		if err := r.startConsumer(i); err != nil {
			return nil, err
		}
	}
	publishers := make([]*publisher, r.Publishers)
	for i := range publishers {
		var err error
		publishers[i], err = r.newPublisher(i)
		if err != nil {
			return nil, err
		}
	}
	return publishers, nil
}

// connect returns a connection whose loss fails the run.
func (r *run) connect(role string) (*connection, error) {
	c, err := r.target.dial(r.ctx, role)
	if err != nil {
		return nil, err
	}
	r.connections = append(r.connections, c)
	closed := c.NotifyClose(make(chan *amqp.Error, 1))
	r.workers.Go(func() {
		if err := <-closed; err != nil {
			r.fail(fmt.Errorf("a %s was cut off from %s: %w", role, r.target.name, err))
		}
	})
	return c, nil
}

// failSoon is for a symptom, and lets the broker's own reason come first.
func (r *run) failSoon(err error) {
	select {
	case <-r.ctx.Done():
	case <-time.After(closeGrace):
		r.fail(err)
	}
}

func (r *run) now() time.Duration { return time.Since(r.start) }

// load returns once all that was published is accounted for.
func (r *run) load(publishers []*publisher) error {
	for _, c := range r.connections {
		c.release() // from here on, Run closes them politely
	}
	r.start = time.Now()
	close(r.started)
	sending := r.ctx
	if r.Duration > 0 {
		var stop context.CancelFunc
		sending, stop = context.WithTimeout(r.ctx, r.Duration)
		defer stop()
	}
	var active atomic.Int64
	active.Store(int64(len(publishers)))
	for _, p := range publishers {
		r.workers.Go(func() {
			defer active.Add(-1)
			p.publish(sending)
		})
	}

	return r.watch(sending, &active)
}

// watch prints a line each second, until no publisher is active and nothing is missing, or the run stalls.
func (r *run) watch(sending context.Context, active *atomic.Int64) error {
	lines := time.NewTicker(time.Second)
	defer lines.Stop()
	polls := time.NewTicker(pollInterval)
	defer polls.Stop()
	var events int64
	movedAt := r.start
	for {
		select {
		case <-r.ctx.Done():
			return context.Cause(r.ctx)
		case <-lines.C:
			r.printLine()
		case now := <-polls.C:
			sent := active.Load() == 0
			missing := r.missing()
			if sent && missing == "" {
				return context.Cause(r.ctx)
			}
			latest := r.published.count() + r.confirmed.count() + r.received.count()
			if latest != events || !sent && sending.Err() == nil {
				events = latest
				movedAt = now
			} else if now.Sub(movedAt) > stallTimeout {
				return fmt.Errorf("nothing has moved for %v%s%s", stallTimeout, missing, r.blockedNote())
			}
		}
	}
}

// missing describes what is still to come, if anything.
func (r *run) missing() (text string) {
	accepted := r.published.count() - r.refused.Load()
	if n := accepted - r.confirmed.count(); r.Window > 0 && n > 0 {
		text += fmt.Sprintf("; %d messages are unconfirmed", n)
	}
	if n := accepted - r.received.count(); r.Consumers > 0 && n > 0 {
		text += fmt.Sprintf("; %d messages have not arrived", n)
	}
	return text
}
