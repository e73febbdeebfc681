// Package pump forwards deliveries to another broker, and acknowledges each
// when its link's mode says so. With confirms, what the target does not take
// stays unacknowledged here and is tried again, as giving it back would spin.
// What the source might drop if it were given back goes on the link's [Shelf].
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

	firstRetry   = 50 * time.Millisecond
	longestRetry = 5 * time.Second
)

// ErrSourceEnded says that the consumer was cancelled, and all that it got is settled.
var ErrSourceEnded = errors.New("the source cancelled the consumer: its queue may have been deleted")

// ErrAgain is no failure. It asks for the link to connect anew at once.
var ErrAgain = errors.New("the link starts again")

// Pump is the way from one broker to another.
type Pump struct {
	Source, Target *dial.Conn
	Mode           linkspec.AckMode
	// Prefetch is the most deliveries that the source may send ahead.
	Prefetch int
	// Mandatory keeps, with confirms, a message that the target routes nowhere.
	Mandatory bool
	// Route may change what is published for a delivery, or have that acknowledged and dropped.
	Route func(d *client.Event, out *client.Message) (forward bool)
	// Left, if set, says how many more deliveries may be settled. The transfer ends at 0.
	Left func() int64
	// Settled, if set, is told of each delivery that is forwarded and acknowledged.
	Settled func(d *client.Event)
	// Shelf, if set, takes the deliveries that their source may not take back.
	Shelf *Shelf
	Meter *Meter
	// Limit, if set, keeps a transfer that follows demand from sending more than its target's queue holds.
	Limit *Limit

	// fromShelf says that the deliveries come from the shelf, and have to be unwrapped.
	fromShelf bool
}

// Transfer is a pump at work on one queue. Other goroutines than the one in
// Run may call only SetDemand and Finish.
type Transfer struct {
	pump Pump
	in   *consumer
	out  *outlet
	// ration is nil without a Limit.
	ration *ration

	demand chan bool
	finish chan struct{}
	// stopping says that the context has ended.
	stopping bool
	// shelfDue says that nothing more is forwarded, as the rest belongs on the shelf.
	shelfDue bool

	flying []*flight // published and not answered, in the order of their tags
	held   []*flight // refused, or behind one that was
	// heldSince is when the target began to refuse, or zero once it has taken all.
	heldSince time.Time
	// stuck are the routes of held. With halted, the target has closed a channel, and all routes are.
	stuck        map[route]bool
	halted       bool
	pendingBytes int
	retry        <-chan time.Time
	retryWait    time.Duration
	retryDue     bool
	// retriesSingly says that the target has refused part of a retry's batch since heldSince.
	retriesSingly bool
}

// Open prepares a transfer, which consumes nothing until there is demand.
func (p Pump) Open(ctx context.Context, request amqp.BasicConsume) (*Transfer, error) {
	counts, err := p.sourceCounts(ctx, request.Queue)
	if err != nil {
		return nil, err
	}
	out, err := openOutlet(p.Target, p.Mode == linkspec.OnConfirm)
	if err != nil {
		return nil, err
	}
	p.Prefetch = p.Shelf.prefetch(p.Prefetch)
	if p.Left != nil {
		p.Prefetch = int(min(int64(p.Prefetch), p.Left()))
	}
	channel, err := p.Source.ConsumingChannel(p.Prefetch)
	if err != nil {
		out.Abandon()
		return nil, err
	}
	t := &Transfer{
		pump:      p,
		in:        &consumer{channel: channel, request: request, counts: counts},
		out:       out,
		demand:    make(chan bool),
		finish:    make(chan struct{}),
		stuck:     map[route]bool{},
		retryWait: firstRetry,
	}
	if p.Limit != nil {
		t.ration = &ration{Limit: *p.Limit, largest: p.Limit.Bytes}
	}
	return t, nil
}

// Consume opens a transfer that has demand from the start.
func (p Pump) Consume(ctx context.Context, request amqp.BasicConsume) (*Transfer, error) {
	t, err := p.Open(ctx, request)
	if err != nil {
		return nil, err
	}
	if err := t.in.start(); err != nil {
		t.out.Abandon()
		return nil, fmt.Errorf("cannot consume from the queue %q: %w", request.Queue, err)
	}
	return t, nil
}

// SetDemand has the transfer consume, or pause. What has been sent by then is still forwarded.
func (t *Transfer) SetDemand(ctx context.Context, wanted bool) {
	select {
	case t.demand <- wanted:
	case <-ctx.Done():
	}
}

// Finish cancels the consumer, so that Run returns ErrSourceEnded. It may be called once.
func (t *Transfer) Finish() { close(t.finish) }

// Run forwards deliveries. It returns nil once ctx has ended or none is Left,
// and what is on its way is settled. The rest goes on the shelf, or back to the source.
func (t *Transfer) Run(ctx context.Context) error {
	defer t.close()
	stopWatching := t.watchTarget(ctx)
	ending := t.loop(ctx)
	stopWatching()
	if t.pump.Shelf == nil {
		return ending
	}

	shelving := t.shelveRest(ctx)
	if shelving != nil {
		t.pump.Meter.OnRefusal(shelving.Error())
	}
	if !errors.Is(ending, errShelfDue) {
		return ending
	}
	if !errors.Is(shelving, errShelfRefuses) {
		return cmp.Or(shelving, ErrAgain)
	}
	// The target may take what the shelf does not.
	t.pump.Shelf = nil
	t.shelfDue = false
	if err := t.reopenOutlet(); err != nil {
		return err
	}
	return t.loop(ctx)
}

func (t *Transfer) close() {
	t.in.close()
	t.out.Abandon()
	t.pump.Meter.pending.Store(0)
	t.pump.Meter.refusal.Store(nil)
}

func (t *Transfer) loop(ctx context.Context) (err error) {
	stop := ctx.Done()
	finish := t.finish
	for err == nil {
		t.pump.Meter.pending.Store(int64(t.pending()))
		if len(t.flying) == 0 {
			if over, result := t.isOver(); over {
				return result
			}
			if t.retryDue {
				err = t.retryHeld(ctx)
				continue
			}
		}
		var deliveries, answers, renewal <-chan struct{}
		if t.needsRation() {
			renewal = alwaysReady
		}
		if t.wantsDelivery() {
			deliveries = t.in.ready()
		}
		// A channel that the target has closed is always ready, and has no more to say once nothing flies.
		if !t.halted || len(t.flying) > 0 {
			answers = t.out.Ready()
		}
		select {
		case <-deliveries:
			err = t.takeNext()
		case <-answers:
			err = t.settle()
		case <-t.retry:
			t.retry = nil
			t.retryDue = true
			t.shelfDue = t.shelfDue || t.hasHeldTooLong()
		case wanted := <-t.demand:
			t.setDemand(wanted)
		case <-renewal:
			err = t.renewRation()
		case <-t.in.cancelDue:
			t.in.cancel()
		case <-t.in.channel.Done():
			err = t.in.failure()
		case <-finish:
			finish = nil
			t.in.finish(ErrSourceEnded)
		case <-stop:
			stop = nil
			t.stopping = true
			if t.in.counts {
				t.in.finish(nil)
			}
		}
	}
	return err
}

func (t *Transfer) pending() int { return len(t.flying) + len(t.held) }

// room returns how many deliveries may be taken beside the pending ones.
func (t *Transfer) room() int64 {
	most := int64(maxPendingMessages)
	if t.pump.Left != nil {
		most = t.pump.Left()
	}
	return most - int64(t.pending())
}

// isOver says whether the loop ends, and with what. None may be flying.
func (t *Transfer) isOver() (over bool, result error) {
	switch {
	case t.shelfDue:
		return true, errShelfDue
	case t.stopping && (!t.in.counts || len(t.held) > 0 || t.isRationSpent()):
		return true, nil
	case len(t.held) > 0:
		return false, nil
	case t.room() <= 0:
		return true, nil
	}
	return t.in.hasEnded(), t.in.result
}

func (t *Transfer) wantsDelivery() bool {
	// A transfer that stops goes on with what a source that counts has sent, so as to give nothing back.
	if t.stopping && !t.in.counts {
		return false
	}
	if t.halted || t.retryDue || t.shelfDue || t.isRationSpent() {
		return false
	}
	return t.room() > 0 && t.pendingBytes < maxPendingBytes && t.pending() < maxPendingMessages
}

func (t *Transfer) takeNext() error {
	d, found := t.in.next()
	if !found {
		return nil
	}
	if t.isWorn(&d) {
		t.in.putBack(d)
		t.shelfDue = true
		return nil
	}
	if t.ration != nil && !t.admit(&d) {
		t.in.putBack(d)
		return nil
	}
	if t.pump.Shelf.widen() {
		t.in.finish(ErrAgain)
	}
	// Each acknowledgement brings another delivery, and those beyond what is left would have to go back.
	if t.in.counts && t.pump.Left != nil && t.room() <= int64(t.pump.Prefetch) {
		t.in.finish(ErrAgain)
	}
	if t.pump.fromShelf {
		unwrap(&d)
	}
	return t.forward(&flight{delivery: d, out: d.Message})
}

func (t *Transfer) forward(f *flight) error {
	if !t.pump.Route(&f.delivery, &f.out) {
		return t.in.ack(f.delivery.Tag, false)
	}
	t.pendingBytes += sizeOf(&f.delivery.Message)
	t.pump.Meter.pending.Add(1) // now, as publishing may wait for long
	switch {
	case t.pump.Mode == linkspec.NoAck:
		return cmp.Or(t.acknowledge(f), t.sendUnconfirmed(f))
	case t.pump.Mode == linkspec.OnPublish:
		if err := t.sendUnconfirmed(f); err != nil {
			t.held = append(t.held, f)
			return err
		}
		return t.acknowledge(f)
	case len(t.stuck) > 0 && t.stuck[routeOf(&f.out)]:
		t.held = append(t.held, f)
		return nil
	}
	t.out.send(f, t.pump.Mandatory)
	if f.fate != unanswered {
		return t.hold(f)
	}
	t.flying = append(t.flying, f)
	return nil
}

// sendUnconfirmed loses what the target cannot take, as those modes do.
func (t *Transfer) sendUnconfirmed(f *flight) error {
	_, err := t.out.Publish(&f.out, false)
	if errors.Is(err, client.ErrPropertiesTooLarge) {
		t.pump.Meter.OnRefusal("a message is lost: " + err.Error())
		return nil
	}
	if err != nil {
		return t.out.failure()
	}
	return nil
}

// settle deals with the oldest messages whose fate is known.
func (t *Transfer) settle() error {
	t.out.poll()
	if len(t.flying) == 0 && t.out.Err() != nil {
		return t.out.failure()
	}
	known := 0
	allConfirmed := true
	for known < len(t.flying) && t.flying[known].fate != unanswered {
		allConfirmed = allConfirmed && t.flying[known].fate == confirmed
		known++
	}
	batch := t.flying[:known]
	t.flying = t.flying[known:]
	defer clear(batch)

	if known > 0 && allConfirmed && len(t.held) == 0 {
		if err := t.in.ack(batch[known-1].delivery.Tag, true); err != nil {
			return err
		}
		for _, f := range batch {
			t.count(f)
		}
		return nil
	}
	// It goes on after a failure, so that the shelf finds all that is unsettled.
	var failure error
	for _, f := range batch {
		failure = cmp.Or(failure, t.acknowledgeOrHold(f))
	}
	return failure
}

func (t *Transfer) acknowledgeOrHold(f *flight) error {
	if f.fate == confirmed {
		return t.acknowledge(f)
	}
	return t.hold(f)
}

func (t *Transfer) acknowledge(f *flight) error {
	if err := t.in.ack(f.delivery.Tag, false); err != nil {
		return err
	}
	t.count(f)
	return nil
}

func (t *Transfer) count(f *flight) {
	t.pendingBytes -= sizeOf(&f.delivery.Message)
	t.pump.Meter.forwarded.Add(1)
	if t.pump.Settled != nil {
		t.pump.Settled(&f.delivery)
	}
}

// hold keeps a message that the target did not take. It fails if the target is gone.
func (t *Transfer) hold(f *flight) error {
	way := routeOf(&f.out)
	t.held = append(t.held, f)
	t.stuck[way] = true
	meter := t.pump.Meter
	switch f.fate {
	case cutOff:
		if t.pump.Target.Err() != nil {
			return t.out.failure()
		}
		t.halted = true
		meter.refuse(t.out.failure().Error())
	case returned:
		meter.refuse(fmt.Sprintf("the target has no route for %s", way))
	case unsendable:
		meter.refuse(fmt.Sprintf("a message for %s has %d bytes of properties, which is too many for the target's frame_max", way, len(f.out.Properties)))
	default:
		meter.refuse(fmt.Sprintf("the target rejected a message for %s: a queue may be full", way))
	}
	if t.heldSince.IsZero() {
		t.heldSince = time.Now()
	}
	if t.retry == nil && !t.retryDue {
		t.retry = time.After(t.retryWait)
	}
	return nil
}

// reopenOutlet replaces a channel that the target has closed. None may be flying.
func (t *Transfer) reopenOutlet() error {
	if t.out.Err() == nil {
		return nil
	}
	out, err := openOutlet(t.pump.Target, t.pump.Mode == linkspec.OnConfirm)
	if err != nil {
		return err
	}
	t.out = out
	return nil
}

// takePending returns the held and the flying messages in the order of their tags, and forgets them.
func (t *Transfer) takePending() []*flight {
	all := append(t.held, t.flying...)
	slices.SortFunc(all, func(a, b *flight) int { return cmp.Compare(a.delivery.Tag, b.delivery.Tag) })
	t.held = nil
	t.flying = nil
	t.halted = false
	t.retry = nil
	t.retryDue = false
	clear(t.stuck)
	return all
}
