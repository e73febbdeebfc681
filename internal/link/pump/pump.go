// Package pump forwards deliveries to another broker, and acknowledges each
// when its link's mode says so. With confirms, what the target does not take
// stays unacknowledged here and is tried again: giving it back would spin, and
// would count against the source's delivery limit.
package pump

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/internal/link/dial"
	"github.com/leveret/leveret/internal/link/spec"
)

const (
	// Past either of these, no delivery is taken until some are settled.
	maxPendingBytes    = 16 << 20
	maxPendingMessages = 1 << 16

	firstRetry, longestRetry = 50 * time.Millisecond, 5 * time.Second
)

// ErrSourceEnded says that the consumer was cancelled, and all that it got is settled.
var ErrSourceEnded = errors.New("the source cancelled the consumer: its queue may have been deleted")

// Pump is one consumer's way to one target.
type Pump struct {
	// Source has nothing unacknowledged but Deliveries, which need acknowledging in every mode.
	Source     *amqp091.Channel
	Deliveries <-chan amqp091.Delivery
	// From, if set, is the connection of Source and of no other consumer. It is then not read far ahead.
	From   *dial.Conn
	Target *dial.Conn
	Mode   spec.AckMode
	// Mandatory keeps, with confirms, a message that the target routes nowhere.
	Mandatory bool
	// Route, if set, may change a message, or have it acknowledged and dropped.
	Route func(d *amqp091.Delivery, m *Message) (forward bool)
	// Wants, if set, ends the run by returning false. It is asked before each delivery.
	Wants func() bool
	// Settled, if set, is told of each forwarded message that is acknowledged.
	Settled func(m *Message)
	Meter   *Meter
}

// flight is a delivery that is not acknowledged yet.
type flight struct {
	Message
	tag uint64
	// The library's stream of confirms is not used, as it takes a nack that
	// comes out of order for a part of the next multiple ack.
	confirm  *amqp091.DeferredConfirmation
	returned bool
}

type run struct {
	Pump
	out          *outlet
	sourceClosed chan *amqp091.Error
	taken        func(bodyBytes int)

	flying []*flight // in the order of their tags
	held   []*flight // refused, or behind one that was
	// stuck are the routes of held. With halted, the target has closed a channel, and all are.
	stuck        map[route]bool
	halted       bool
	pendingBytes int
	retry        <-chan time.Time
	retryWait    time.Duration
	retryDue     bool
}

// Run returns nil once ctx has ended or Wants has enough, and what is on its
// way is settled. Closing Source gives back the rest.
func (p Pump) Run(ctx context.Context) (err error) {
	r := &run{Pump: p, stuck: map[route]bool{}, taken: func(int) {}, retryWait: firstRetry}
	r.Meter, r.sourceClosed = cmp.Or(p.Meter, new(Meter)), p.Source.NotifyClose(make(chan *amqp091.Error, 1))
	if r.out, err = openOutlet(p.Target, p.Mode == spec.OnConfirm); err != nil {
		return err
	}
	if p.From != nil {
		var lift func()
		r.taken, lift = p.From.BoundDeliveries()
		defer lift()
	}
	defer func() {
		r.out.close()
		r.Meter.pending.Store(0)
		r.Meter.refusal.Store(nil)
	}()
	return r.loop(ctx)
}

func (r *run) loop(ctx context.Context) (err error) {
	for stop := ctx.Done(); err == nil; {
		pending := len(r.flying) + len(r.held)
		r.Meter.pending.Store(int64(pending))
		wants := stop != nil && (r.Wants == nil || r.Wants())
		var deliveries <-chan amqp091.Delivery
		var confirmed, broken <-chan struct{}
		switch {
		case len(r.flying) > 0:
			confirmed = r.flying[0].confirm.Done()
		case stop == nil || !wants && pending == 0:
			return nil
		case r.Deliveries == nil && pending == 0:
			return r.sourceEnd()
		case r.retryDue:
			err = r.retryHeld(ctx)
			continue
		case !r.halted:
			broken = r.out.ended
		}
		if wants && !r.halted && !r.retryDue && r.pendingBytes < maxPendingBytes && pending < maxPendingMessages {
			deliveries = r.Deliveries
		}
		select {
		case d, open := <-deliveries:
			if !open {
				r.Deliveries = nil
			} else {
				err = r.take(&d)
			}
		case <-confirmed:
			err = r.settle()
		case <-r.retry:
			r.retry, r.retryDue = nil, true
		case <-broken:
			err = r.out.failure()
		case reason := <-r.sourceClosed:
			err = sourceFailure(reason)
		case <-stop:
			stop = nil
		}
	}
	return err
}

func sourceFailure(reason *amqp091.Error) error {
	return fmt.Errorf("the source closed: %w", cmp.Or(reason, amqp091.ErrClosed))
}

func (r *run) sourceEnd() error {
	if r.Source.IsClosed() {
		return sourceFailure(<-r.sourceClosed)
	}
	return ErrSourceEnded
}

func (r *run) take(d *amqp091.Delivery) error {
	r.taken(len(d.Body))
	f := &flight{Message: Unchanged(d), tag: d.DeliveryTag}
	if r.Route != nil && !r.Route(d, &f.Message) {
		return r.ack(f.tag, false)
	}
	r.pendingBytes += len(f.Body)
	switch {
	case r.Mode == spec.NoAck:
		return cmp.Or(r.finish(f), r.out.publish(f, false))
	case r.Mode == spec.OnPublish:
		if err := r.out.publish(f, false); err != nil {
			return err
		}
		return r.finish(f)
	case len(r.stuck) > 0 && r.stuck[f.route()]:
		r.held = append(r.held, f)
	case r.out.publish(f, r.Mandatory) == nil:
		r.flying = append(r.flying, f)
	default:
		return r.hold(f)
	}
	return nil
}

// settle deals with the oldest messages whose fate is known.
func (r *run) settle() error {
	known := 0
	for known < len(r.flying) && isDone(r.flying[known].confirm.Done()) {
		known++
	}
	r.out.markReturned(r.flying) // only now, as a return comes before its confirm
	batch := r.flying[:known]
	r.flying = r.flying[known:]
	defer clear(batch)
	if len(r.held) == 0 && !slices.ContainsFunc(batch, (*flight).refused) {
		if err := r.ack(batch[known-1].tag, true); err != nil {
			return err
		}
		for _, f := range batch {
			r.count(f)
		}
		return nil
	}
	for _, f := range batch {
		next := r.finish
		if f.refused() {
			next = r.hold
		}
		if err := next(f); err != nil {
			return err
		}
	}
	return nil
}

func (f *flight) refused() bool { return f.confirm == nil || !f.confirm.Acked() || f.returned }

func isDone(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (r *run) finish(f *flight) error {
	err := r.ack(f.tag, false)
	if err == nil {
		r.count(f)
	}
	return err
}

func (r *run) ack(tag uint64, multiple bool) error {
	if r.Source.Ack(tag, multiple) != nil {
		return sourceFailure(<-r.sourceClosed) // the library closes a channel that it cannot write to
	}
	return nil
}

func (r *run) count(f *flight) {
	r.pendingBytes -= len(f.Body)
	if r.Meter.forwarded.Add(1); r.Settled != nil {
		r.Settled(&f.Message)
	}
}

// hold keeps a message that the target did not take, unless the target is gone.
func (r *run) hold(f *flight) error {
	var reason string
	switch {
	case f.confirm == nil || r.out.IsClosed():
		err := r.out.failure()
		if r.Target.IsClosed() {
			return err
		}
		reason, r.halted = err.Error(), true
	case f.returned:
		reason = fmt.Sprintf("the target has no route for %s", f.route())
	default:
		reason = fmt.Sprintf("the target rejected a message for %s: a queue may be full", f.route())
	}
	r.Meter.refuse(reason)
	r.held, r.stuck[f.route()] = append(r.held, f), true
	if r.retry == nil && !r.retryDue {
		r.retry = time.After(r.retryWait)
	}
	return nil
}

// retryHeld sends one message at a time, which keeps their order and shows which is at fault.
func (r *run) retryHeld(ctx context.Context) error {
	if r.out.IsClosed() {
		out, err := openOutlet(r.Target, true)
		if err != nil {
			return err
		}
		r.out.close()
		r.out = out
	}
	waiting := r.held
	slices.SortFunc(waiting, func(a, b *flight) int { return cmp.Compare(a.tag, b.tag) })
	r.held, r.halted, r.retryDue, r.retryWait = nil, false, false, min(2*r.retryWait, longestRetry)
	clear(r.stuck)
	for i, f := range waiting {
		if r.halted || r.stuck[f.route()] || ctx.Err() != nil {
			r.held, r.stuck[f.route()] = append(r.held, f), true
			continue
		}
		if r.out.publish(f, r.Mandatory) == nil {
			<-f.confirm.Done()
			r.out.markReturned(waiting[i : i+1])
		}
		next := r.hold
		if !f.refused() {
			next, r.retryWait = r.finish, firstRetry
		}
		if err := next(f); err != nil {
			return err
		}
	}
	if len(r.held) == 0 {
		r.Meter.refusal.Store(nil)
	}
	return nil
}
