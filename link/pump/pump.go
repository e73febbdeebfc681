// Package pump forwards deliveries to another broker, and acknowledges each
// when its link's mode says so. With confirms, what the target does not take
// stays unacknowledged here and is tried again, as giving it back would spin.
package pump

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/topology/linkspec"
)

const (
	// Past either of these, no delivery is taken until some are settled.
	maxPendingBytes    = 16 << 20
	maxPendingMessages = 1 << 16

	firstRetry, longestRetry = 50 * time.Millisecond, 5 * time.Second
)

// ErrSourceEnded says that the consumer was cancelled, and all that it got is settled.
var ErrSourceEnded = errors.New("the source cancelled the consumer: its queue may have been deleted")

// ErrAgain is no failure. It asks for the link to connect anew at once.
var ErrAgain = errors.New("the link starts again")

// Pump is the way from one broker to another.
type Pump struct {
	Source, Target *dial.Conn
	Mode           linkspec.AckMode
	// Mandatory keeps, with confirms, a message that the target routes nowhere.
	Mandatory bool
	// Route may change what is published for a delivery, or have that acknowledged and dropped.
	Route func(d *client.Event, out *client.Message) (forward bool)
	// Left, if set, says how many more deliveries may be settled. The run ends at 0.
	Left func() int64
	// Settled, if set, is told of each delivery that is forwarded and acknowledged.
	Settled func(d *client.Event)
	// Cancelled, if set, is told when a consumer that the link cancelled has ended, and the run goes on. It needs room for one.
	Cancelled chan<- struct{}
	// Shelf, if set, takes the deliveries that their source may not take back.
	Shelf *Shelf
	Meter *Meter

	fromShelf bool
}

type run struct {
	Pump
	in  *client.Channel
	out *outlet
	// ended says that the consumer has. Once stopping, no delivery is taken, and the run ends with result.
	ended, stopping bool
	result          error

	flying []*flight // in the order of their tags
	held   []*flight // refused, or behind one that was
	// stuck are the routes of held. With halted, the target has closed a channel, and all are.
	stuck        map[route]bool
	halted       bool
	pendingBytes int
	retry        <-chan time.Time
	retryWait    time.Duration
	retryDue     bool

	// putBack are deliveries to be taken before those in the inbox. With shelfDue, the first is worn.
	putBack  []client.Event
	shelfDue bool
}

// alwaysReady is a channel that never waits.
var alwaysReady = func() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Run forwards the deliveries of a channel of Source. It returns nil once ctx
// has ended or none is Left, and what is on its way is settled. Closing the
// channel gives back the rest.
func (p Pump) Run(ctx context.Context, in *client.Channel) error {
	out, err := openOutlet(p.Target, p.Mode == linkspec.OnConfirm)
	if err != nil {
		return err
	}
	r := &run{Pump: p, in: in, out: out, stuck: map[route]bool{}, retryWait: firstRetry}
	err = r.loop(ctx)
	if in.Err() != nil && ctx.Err() == nil {
		r.saveWorn(ctx)
	}
	r.out.Abandon()
	r.Meter.pending.Store(0)
	r.Meter.refusal.Store(nil)
	return err
}

func (r *run) loop(ctx context.Context) (err error) {
	stop := ctx.Done()
	for err == nil {
		pending := len(r.flying) + len(r.held)
		r.Meter.pending.Store(int64(pending))
		wants := !r.stopping && r.room(pending) > 0
		switch {
		case len(r.flying) > 0:
		case r.stopping || !wants && pending == 0:
			return r.result
		case r.shelfDue:
			err = r.goByShelf(ctx)
			continue
		case r.ended && pending+len(r.putBack) == 0:
			return ErrSourceEnded
		case r.retryDue:
			err = r.retryHeld(ctx)
			continue
		}
		var deliveries, answers <-chan struct{}
		if wants && !r.halted && !r.retryDue && !r.shelfDue && r.pendingBytes < maxPendingBytes && pending < maxPendingMessages {
			deliveries = r.deliveries()
		}
		if !r.halted || len(r.flying) > 0 {
			answers = r.out.Ready()
		}
		select {
		case <-deliveries:
			err = r.takeNext()
		case <-answers:
			err = r.settle()
		case <-r.retry:
			r.retry = nil
			r.retryDue = true
		case <-r.in.Done():
			err = sourceFailure(r.in.Err())
		case <-stop:
			stop = nil
			r.stopping = true
		}
	}
	return err
}

func sourceFailure(reason error) error { return fmt.Errorf("the source closed: %w", reason) }

// room returns how many deliveries may be taken beside the pending ones.
func (r *run) room(pending int) int64 {
	if r.Left == nil {
		return maxPendingMessages
	}
	return r.Left() - int64(pending)
}

// deliveries is ready when next may have one.
func (r *run) deliveries() <-chan struct{} {
	if len(r.putBack) > 0 {
		return alwaysReady
	}
	return r.in.Ready()
}

// next does not wait. It also notes the end of a consumer.
func (r *run) next() (d client.Event, found bool) {
	if len(r.putBack) > 0 {
		d = r.putBack[0]
		r.putBack[0] = client.Event{}
		r.putBack = r.putBack[1:]
		return d, true
	}
	d, _, _ = r.in.Poll() // the loop watches for the channel's end
	switch d.Method.(type) {
	case *amqp.BasicCancel:
		r.ended = true
	case *amqp.BasicCancelOk:
		if r.Cancelled == nil {
			r.ended = true
		} else {
			r.Cancelled <- struct{}{}
		}
	}
	return d, d.Tag != 0
}

func (r *run) takeNext() error {
	d, found := r.next()
	if !found {
		return nil
	}
	if r.isWorn(&d) {
		r.putBack = slices.Insert(r.putBack, 0, d)
		r.shelfDue = true
		return nil
	}
	if r.Shelf.widen() {
		r.stopping = true
		r.result = ErrAgain
	}
	if r.fromShelf {
		unwrap(&d)
	}
	return r.forward(&flight{delivery: d, out: d.Message})
}

func (r *run) forward(f *flight) error {
	if !r.Route(&f.delivery, &f.out) {
		return r.ack(f.delivery.Tag, false)
	}
	r.pendingBytes += sizeOf(&f.delivery.Message)
	switch {
	case r.Mode == linkspec.NoAck:
		return cmp.Or(r.finish(f), r.sendUnconfirmed(f))
	case r.Mode == linkspec.OnPublish:
		if err := r.sendUnconfirmed(f); err != nil {
			return err
		}
		return r.finish(f)
	case len(r.stuck) > 0 && r.stuck[routeOf(&f.out)]:
		r.held = append(r.held, f)
		return nil
	}
	r.out.send(f, r.Mandatory)
	if f.fate != unanswered {
		return r.hold(f)
	}
	r.flying = append(r.flying, f)
	return nil
}

// sendUnconfirmed loses what the target cannot take, as those modes do.
func (r *run) sendUnconfirmed(f *flight) error {
	_, err := r.out.Publish(&f.out, false)
	if errors.Is(err, client.ErrPropertiesTooLarge) {
		r.Meter.OnRefusal("a message is lost: " + err.Error())
	} else if err != nil {
		return r.out.failure()
	}
	return nil
}

// settle deals with the oldest messages whose fate is known.
func (r *run) settle() error {
	r.out.poll()
	if len(r.flying) == 0 && r.out.Err() != nil {
		return r.out.failure()
	}
	known := 0
	allConfirmed := true
	for known < len(r.flying) && r.flying[known].fate != unanswered {
		allConfirmed = allConfirmed && r.flying[known].fate == confirmed
		known++
	}
	batch := r.flying[:known]
	r.flying = r.flying[known:]
	defer clear(batch)
	if known > 0 && allConfirmed && len(r.held) == 0 {
		if err := r.ack(batch[known-1].delivery.Tag, true); err != nil {
			return err
		}
		for _, f := range batch {
			r.count(f)
		}
		return nil
	}
	for _, f := range batch {
		if err := r.finishOrHold(f); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) finishOrHold(f *flight) error {
	if f.fate == confirmed {
		return r.finish(f)
	}
	return r.hold(f)
}

func (r *run) finish(f *flight) error {
	err := r.ack(f.delivery.Tag, false)
	if err == nil {
		r.count(f)
	}
	return err
}

func (r *run) ack(tag uint64, multiple bool) error {
	if err := r.in.Send(&amqp.BasicAck{DeliveryTag: tag, Multiple: multiple}); err != nil {
		return sourceFailure(err)
	}
	return nil
}

func (r *run) count(f *flight) {
	r.pendingBytes -= sizeOf(&f.delivery.Message)
	r.Meter.forwarded.Add(1)
	if r.Settled != nil {
		r.Settled(&f.delivery)
	}
}

// hold keeps a message that the target did not take, unless the target is gone.
func (r *run) hold(f *flight) error {
	way := routeOf(&f.out)
	switch f.fate {
	case cutOff:
		if r.Target.Err() != nil {
			return r.out.failure()
		}
		r.halted = true
		r.Meter.refuse(r.out.failure().Error())
	case returned:
		r.Meter.refuse(fmt.Sprintf("the target has no route for %s", way))
	case unsendable:
		r.Meter.refuse(fmt.Sprintf("a message for %s has %d bytes of properties, which is too many for the target's frame_max", way, len(f.out.Properties)))
	default:
		r.Meter.refuse(fmt.Sprintf("the target rejected a message for %s: a queue may be full", way))
	}
	r.held = append(r.held, f)
	r.stuck[way] = true
	if r.retry == nil && !r.retryDue {
		r.retry = time.After(r.retryWait)
	}
	return nil
}

// release returns the held messages in their order, and leaves an open outlet. None may be flying.
func (r *run) release() ([]*flight, error) {
	if r.out.Err() != nil {
		out, err := openOutlet(r.Target, r.Mode == linkspec.OnConfirm)
		if err != nil {
			return nil, err
		}
		r.out = out
	}
	waiting := r.held
	slices.SortFunc(waiting, func(a, b *flight) int { return cmp.Compare(a.delivery.Tag, b.delivery.Tag) })
	r.held = nil
	r.halted = false
	r.retry = nil
	r.retryDue = false
	clear(r.stuck)
	return waiting, nil
}

// retryHeld sends one message at a time, which keeps their order and shows which is at fault.
func (r *run) retryHeld(ctx context.Context) error {
	waiting, err := r.release()
	if err != nil {
		return err
	}
	r.retryWait = min(2*r.retryWait, longestRetry)
	for _, f := range waiting {
		way := routeOf(&f.out)
		if r.halted || r.stuck[way] || ctx.Err() != nil {
			r.held = append(r.held, f)
			r.stuck[way] = true
			continue
		}
		r.out.send(f, r.Mandatory)
		r.out.awaitAll()
		if f.fate == confirmed {
			r.retryWait = firstRetry
		}
		if err := r.finishOrHold(f); err != nil {
			return err
		}
	}
	if len(r.held) == 0 {
		r.Meter.refusal.Store(nil)
	}
	return nil
}
