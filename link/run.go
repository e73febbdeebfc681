package link

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost/setting"
)

const lagInterval = time.Second

// Run is what a task works with for one attempt. It is safe for concurrent use.
type Run struct {
	Log zerolog.Logger

	worker *worker
	// over ends, by end, with the attempt.
	over context.Context
	end  func()
	// again says that the next attempt is to follow at once.
	again    atomic.Bool
	watchers sync.WaitGroup

	// The worker's lock guards these.
	conns        []*dial.Conn
	runningSince time.Time
}

// Dial connects to one of the URIs, and shows which under detail, unless that
// is empty. The connection is closed when the attempt ends.
func (r *Run) Dial(ctx context.Context, detail string, uris []linkspec.URI) (*dial.Conn, error) {
	w := r.worker
	name := "Shovel " + w.Name
	if w.Kind != Shovel {
		name = fmt.Sprintf("Federation link (upstream: %s, %s: %s)", w.Name, w.Kind, w.Target)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopCancelling := context.AfterFunc(w.overdue, cancel)
	defer stopCancelling()
	c, err := w.supervisor.options.Dialer.Dial(ctx, name, uris)
	if err != nil {
		return nil, err
	}
	if detail != "" {
		r.SetDetail(detail, c.URI.String())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	r.conns = slices.DeleteFunc(r.conns, func(c *dial.Conn) bool { return c.Err() != nil })
	r.conns = append(r.conns, c)
	if w.overdue.Err() != nil || r.over.Err() != nil {
		c.Cut()
	}
	return c, nil
}

// KeepsTransient reports whether a type of queue is known to keep a transient
// message across a restart. A link from one asks its target to do the same.
func KeepsTransient(kind setting.QueueType) bool {
	return kind == setting.Quorum || kind == setting.Stream
}

// Running says that the link is set up.
func (r *Run) Running() {
	w := r.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.runningSince.IsZero() {
		r.runningSince = time.Now()
		w.status.enter(Running)
		w.logged = ""
		r.Log.Info().Msg("link running")
	}
}

// Pump returns one that has the link's meter and shelf.
func (r *Run) Pump(source, target *dial.Conn, mode linkspec.AckMode, prefetch int) pump.Pump {
	return pump.Pump{Source: source, Target: target, Mode: mode, Prefetch: prefetch, Meter: &r.worker.meter, Shelf: r.worker.shelf}
}

// SetLag says how many messages wait at the source.
func (r *Run) SetLag(messages int64) { r.worker.meter.SetWaiting(messages) }

// SetDetail adds to the status, or with an empty value takes from it.
func (r *Run) SetDetail(name, value string) {
	r.worker.mu.Lock()
	defer r.worker.mu.Unlock()
	r.worker.status.Details[name] = value
	if value == "" {
		delete(r.worker.status.Details, name)
	}
}

// Every calls do at intervals, for as long as the attempt lasts.
func (r *Run) Every(interval time.Duration, do func()) {
	r.watchers.Go(func() {
		for clock.Sleep(r.over, interval) {
			do()
		}
	})
}

// WatchLag has the lag follow the length of a queue, for as long as the attempt lasts.
// It also notices a buffer that is shared, as that of two clusters of one name is.
func (r *Run) WatchLag(source *dial.Conn, queue string) {
	// It ends at an error, which the consumer meets too if it matters.
	r.watchers.Go(func() {
		ch, err := source.Channel()
		if err != nil {
			return
		}
		for {
			q, err := ch.DeclareQueue(&amqp.QueueDeclare{Queue: queue, Passive: true})
			if err != nil {
				return
			}
			r.SetLag(int64(q.MessageCount))
			if r.worker.HasBuffer && q.ConsumerCount > 1 {
				r.SetDetail(DetailShared, fmt.Sprintf("shares its queue %q with another consumer, which takes some of its messages", queue))
			} else {
				r.SetDetail(DetailShared, "")
			}
			if !clock.Sleep(r.over, lagInterval) {
				return
			}
		}
	})
}

func (r *Run) connections() []*dial.Conn {
	r.worker.mu.Lock()
	defer r.worker.mu.Unlock()
	return slices.Clone(r.conns)
}

func (r *Run) cut() {
	for _, c := range r.connections() {
		c.Cut()
	}
}

func (r *Run) close() {
	r.end()
	for _, c := range r.connections() {
		r.watchers.Go(func() { _ = c.Close() }) // what it has not acknowledged comes again
	}
	r.watchers.Wait()
}
