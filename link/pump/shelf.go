package pump

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost/setting"
)

// RabbitMQ's quorum queue counts every way in which a delivery comes back: a
// nack, a timeout, a closed channel and a lost connection. Past its delivery
// limit, which AMQP does not tell and which may be 0, it drops the message.
//
// So a transfer gives nothing back to such a source. When it cannot go on, it
// cancels its consumer and moves all that it was sent to the link's shelf, a
// queue of this broker. The link empties that before it consumes again.
//
// A crash or a lost connection still gives messages back. Those come again
// with a count, as worn ones, and go on the shelf before anything else is tried.

const (
	countHeader = "x-delivery-count"
	// shelvedHeader has what shelving changed in a message.
	shelvedHeader = "x-link-held"

	// A batch for the shelf ends at either of these.
	shelfBatchMessages = 256
	shelfBatchBytes    = 4 << 20
	// narrowingCount is the count from which a link is taken to lose its source
	// again and again before the whole prefetch has arrived.
	narrowingCount = 2

	// refusalTime is how long the target may refuse messages before they are shelved.
	refusalTime = time.Second
	// stopTime is how long a transfer that stops goes on forwarding. It leaves time to shelve the rest.
	stopTime      = 2 * time.Second
	alarmInterval = 100 * time.Millisecond
)

// silenceTime is how long the target may at least leave messages unanswered before
// they are shelved. It is long, as they may yet arrive, and then do so twice.
var silenceTime = 20 * time.Second

// errShelfDue ends a transfer's loop, to shelve the rest.
var errShelfDue = errors.New("the deliveries belong on the shelf")

// errShelfRefuses is for a message that is too large for this broker, or a vhost that has all the queues it may.
var errShelfRefuses = errors.New("a message that is near its delivery limit cannot be kept on this broker")

// Shelf is a link's queue for what it dare not give back. The queue exists only
// while it has messages. A Shelf serves one transfer after another.
type Shelf struct {
	Queue string
	// Dial connects to the queue's vhost.
	Dial func(context.Context) (*dial.Conn, error)
	// Alarm returns why this broker takes no messages, or "".
	Alarm func() string

	// wear is the highest count among the messages that a lost connection may have worn further.
	wear int64
	// narrowed says that the present consumer has a prefetch of 1 for that reason.
	narrowed bool
}

// prefetch returns the one for a new consumer. It is 1 while messages are
// much worn, as those that are sent and never arrive are counted too.
func (s *Shelf) prefetch(usual int) int {
	if s == nil {
		return usual
	}
	s.narrowed = s.wear >= narrowingCount && usual > 1
	if s.narrowed {
		return 1
	}
	return usual
}

// widen notes a delivery that is not worn, and reports whether the prefetch should be the usual again.
func (s *Shelf) widen() bool {
	if s == nil {
		return false
	}
	s.wear = 0
	return s.narrowed
}

// EmptyShelf forwards what is on the shelf, as Drain does.
func (p Pump) EmptyShelf(ctx context.Context) error {
	home, err := p.Shelf.Dial(ctx)
	if err != nil {
		return err
	}
	defer home.Close() //nolint:errcheck // what it has not acknowledged comes again
	queue := p.Shelf.Queue
	p.Source = home
	p.Prefetch = linkspec.DefaultPrefetch
	p.Shelf = nil
	p.fromShelf = true
	return p.Drain(ctx, queue)
}

// sourceCounts reports whether a queue counts what the link gives back. If it
// does, this waits out an alarm, under which the shelf could take nothing.
func (p Pump) sourceCounts(ctx context.Context, queue string) (bool, error) {
	if p.Shelf == nil || p.Source.IsLeveret() {
		return false, nil
	}
	kind, err := p.Source.TypeOf(queue)
	if err != nil {
		return false, fmt.Errorf("cannot consume from the queue %q: %w", queue, err)
	}
	if kind == setting.Classic || kind == setting.Stream {
		return false, nil
	}
	for p.Shelf.Alarm() != "" {
		p.Meter.OnRefusal("it takes nothing from a quorum queue while this broker has an alarm")
		select {
		case <-time.After(alarmInterval):
		case <-p.Source.Done():
			return false, sourceClosed(p.Source.Err())
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	return true, nil
}

// isWorn reports whether the source has counted a delivery as given back before.
func (t *Transfer) isWorn(d *client.Event) bool {
	shelf := t.pump.Shelf
	if !d.Redelivered || shelf == nil {
		return false
	}
	count, _ := IntegerHeader(&d.Message, countHeader)
	shelf.wear = max(shelf.wear, count)
	if t.pump.Source.IsLeveret() {
		return count > 1 // it says 1 for whatever a link has given back, however often
	}
	return count > 0
}

func (t *Transfer) hasHeldTooLong() bool {
	return t.in.counts && t.pump.Shelf != nil && time.Since(t.heldSince) >= refusalTime
}

// watchTarget cuts off a target that keeps a transfer from shelving in time.
// That needs a goroutine, as the transfer's own may be waiting to publish.
func (t *Transfer) watchTarget(ctx context.Context) (stop func()) {
	if !t.in.counts {
		return func() {}
	}
	done := make(chan struct{})
	go t.pump.cutSlowTarget(ctx, done)
	return func() { close(done) }
}

func (p Pump) cutSlowTarget(ctx context.Context, done <-chan struct{}) {
	ticker := time.NewTicker(silenceTime)
	defer ticker.Stop()
	stop := ctx.Done()
	var overdue <-chan time.Time
	wasPending := false
	wasForwarded := p.Meter.Forwarded()
	for {
		select {
		case <-done:
			return
		case <-stop:
			stop = nil
			overdue = time.After(stopTime)
		case <-overdue:
			p.Target.Cut()
			return
		case <-ticker.C:
			isSilent := wasPending && p.Meter.Forwarded() == wasForwarded
			if isSilent && p.Shelf.Alarm() == "" {
				p.Target.CutFor(fmt.Errorf("it has answered nothing for %v", silenceTime))
				return
			}
			wasPending = p.Meter.Pending() > 0
			wasForwarded = p.Meter.Forwarded()
		}
	}
}

// shelveRest is for a transfer that has stopped forwarding. It shelves all that
// is unsettled, or only what is worn if the source has closed or counts nothing.
// A source that has closed has taken those back, so they may come twice.
func (t *Transfer) shelveRest(ctx context.Context) error {
	all := (t.in.counts || t.shelfDue) && t.in.channel.Err() == nil
	if all {
		t.recallPending()
	}
	var shelf *outlet
	for left := t.room(); left > 0; {
		batch := t.nextForShelf(all, min(left, shelfBatchMessages))
		if len(batch) == 0 {
			break
		}
		left -= int64(len(batch))
		// With a prefetch of 1, each worn message would cost a connection, so the consumer stays while they come.
		followsWorn := t.pump.Shelf.narrowed && t.isWorn(&batch[0].delivery) && left > 0 && ctx.Err() == nil
		if !followsWorn {
			t.in.finish(ErrAgain)
		}
		if shelf == nil {
			home, err := t.pump.Shelf.Dial(context.WithoutCancel(ctx))
			if err != nil {
				return err
			}
			defer home.Cut() // as only what it has confirmed counts
			shelf, err = t.pump.Shelf.open(home)
			if err != nil {
				t.giveUpShelving(batch)
				return err
			}
		}
		if err := t.shelveBatch(shelf, batch, all); err != nil {
			return err
		}
	}
	if t.in.channel.Err() == nil {
		t.pump.Shelf.wear = 0
	}
	return nil
}

// recallPending makes the pending messages the next deliveries again.
func (t *Transfer) recallPending() {
	t.in.putBack(deliveriesOf(t.takePending())...)
	t.pendingBytes = 0
}

func deliveriesOf(flights []*flight) []client.Event {
	deliveries := make([]client.Event, len(flights))
	for i, f := range flights {
		deliveries[i] = f.delivery
	}
	return deliveries
}

// open declares the shelf.
func (s *Shelf) open(home *dial.Conn) (*outlet, error) {
	_, err := home.Declare(&amqp.QueueDeclare{Queue: s.Queue, Durable: true, Arguments: amqp.Table{
		{Name: setting.QueueTypeArgument, Value: string(setting.Classic)},
		{Name: setting.Argument(setting.Overflow), Value: "reject-publish"},
		{Name: setting.PurposeArgument, Value: "link"},
	}})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errShelfRefuses, err)
	}
	return openOutlet(home, true)
}

// nextForShelf takes up to most deliveries. With all, it returns none only once
// the consumer has ended. Otherwise it takes the worn ones that have arrived.
func (t *Transfer) nextForShelf(all bool, most int64) (batch []*flight) {
	size := 0
	for int64(len(batch)) < most && size < shelfBatchBytes {
		d, found := t.in.next()
		if !found {
			if len(batch) > 0 || !all || !t.awaitDelivery() {
				break
			}
			continue
		}
		if t.isWorn(&d) || all {
			batch = append(batch, &flight{delivery: d, out: wrap(&d, t.pump.Shelf.Queue)})
			size += sizeOf(&d.Message)
		}
	}
	return batch
}

// awaitDelivery reports false once no more can come. It finishes a consumer that is sent nothing.
func (t *Transfer) awaitDelivery() bool {
	if t.in.hasEnded() || t.in.channel.Err() != nil {
		return false
	}
	select {
	case <-t.in.ready():
	case <-t.in.cancelDue:
		t.in.cancel()
	case <-time.After(quietTime):
		t.in.finish(ErrAgain)
	}
	return true
}

// shelveBatch acknowledges what the shelf takes, and puts back the rest.
// With inOrder, no delivery before the batch is unsettled.
func (t *Transfer) shelveBatch(shelf *outlet, batch []*flight, inOrder bool) error {
	for _, f := range batch {
		shelf.send(f, true)
	}
	shelf.awaitAll()
	var taken, refused []*flight
	for _, f := range batch {
		if f.fate == confirmed {
			taken = append(taken, f)
		} else {
			refused = append(refused, f)
		}
	}
	multiple := inOrder && refused == nil
	if multiple {
		taken = taken[len(taken)-1:]
	}
	for _, f := range taken {
		_ = t.in.ack(f.delivery.Tag, multiple) // if the source has closed, the message comes twice
	}
	if refused == nil {
		return nil
	}
	t.giveUpShelving(refused)
	if err := shelf.Err(); err != nil {
		return fmt.Errorf("%w: %w", errShelfRefuses, err)
	}
	return errShelfRefuses
}

// giveUpShelving leaves the messages, and those that follow, to be forwarded directly.
func (t *Transfer) giveUpShelving(batch []*flight) {
	t.in.putBack(deliveriesOf(batch)...)
	t.in.finish(ErrAgain)
}

// wrap makes a delivery a persistent message for the shelf that does not expire.
func wrap(d *client.Event, queue string) client.Message {
	m := client.Message{RoutingKey: queue, Properties: d.Properties, Body: d.Body}
	Edit(&m, func(p *amqp.Properties) {
		was := amqp.Table{
			{Name: "exchange", Value: d.Exchange},
			{Name: "routing-key", Value: d.RoutingKey},
			{Name: "redelivered", Value: d.Redelivered},
			{Name: "flags", Value: int64(p.Present)},
			{Name: "delivery-mode", Value: int64(p.DeliveryMode)},
			{Name: "expiration", Value: string(p.Expiration)},
		}
		SetHeader(p, shelvedHeader, was)
		p.Present = p.Present&^amqp.HasExpiration | amqp.HasDeliveryMode
		p.DeliveryMode = message.PersistentMode
	})
	return m
}

// unwrap undoes wrap.
func unwrap(d *client.Event) {
	Edit(&d.Message, func(p *amqp.Properties) {
		was, wrapped := Header(p, shelvedHeader).(amqp.Table)
		if !wrapped {
			return
		}
		d.Exchange = Field[string](was, "exchange")
		d.RoutingKey = Field[string](was, "routing-key")
		d.Redelivered = Field[bool](was, "redelivered")
		p.Present = amqp.PropertyFlags(Field[int64](was, "flags"))
		p.DeliveryMode = uint8(Field[int64](was, "delivery-mode"))
		p.Expiration = []byte(Field[string](was, "expiration"))
		p.Headers = p.Headers.AppendWithout(nil, shelvedHeader)
	})
}
