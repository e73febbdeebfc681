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
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology/linkspec"
)

const lagInterval = time.Second

// Run is what a task works with for one attempt. It is safe for concurrent use.
type Run struct {
	Log zerolog.Logger

	worker *worker
	// over ends with the attempt. again says that the next is to follow at once.
	over     context.Context
	end      func()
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
	defer context.AfterFunc(w.overdue, cancel)()
	c, err := w.dialer.Dial(ctx, name, uris)
	if err != nil {
		return nil, err
	}
	if detail != "" {
		r.SetDetail(detail, c.URI.String())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	r.conns = append(slices.DeleteFunc(r.conns, func(c *dial.Conn) bool { return c.Err() != nil }), c)
	if w.overdue.Err() != nil || r.over.Err() != nil {
		c.Cut()
	}
	return c, nil
}

// Running says that the link is set up.
func (r *Run) Running() {
	w := r.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.runningSince.IsZero() {
		r.runningSince = time.Now()
		w.status.State, w.status.Since, w.logged = Running, r.runningSince, ""
		r.Log.Info().Msg("link running")
	}
}

// Pump returns one that has the link's meter and shelf.
func (r *Run) Pump(source, target *dial.Conn, mode linkspec.AckMode) pump.Pump {
	return pump.Pump{Source: source, Target: target, Mode: mode, Meter: &r.worker.meter, Shelf: r.worker.shelf}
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
		for {
			select {
			case <-time.After(interval):
				do()
			case <-r.over.Done():
				return
			}
		}
	})
}

// WatchLag has the lag follow the length of a queue, for as long as the attempt lasts.
func (r *Run) WatchLag(ctx context.Context, source *dial.Conn, queue string) {
	r.watchers.Go(func() {
		ch, err := source.Channel()
		for err == nil {
			q, err := ch.DeclareQueue(&amqp.QueueDeclare{Queue: queue, Passive: true})
			if err != nil { // the consumer meets it too, if it matters
				return
			}
			r.SetLag(int64(q.MessageCount))
			select {
			case <-time.After(lagInterval):
			case <-ctx.Done():
				return
			case <-r.over.Done():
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
