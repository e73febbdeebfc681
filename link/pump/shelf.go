package pump

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost/setting"
)

// RabbitMQ's quorum queue counts every way in which a delivery comes back: a
// nack, a timeout, a closed channel and a lost connection. Past its delivery
// limit, which AMQP does not tell, it drops the message. So a link does not
// risk giving back a message that has been counted already, a worn one. It moves
// that to its shelf, a queue of this broker, whatever the target is doing, and
// takes nothing more from the source until the shelf is empty.

const (
	countHeader = "x-delivery-count"
	// shelvedHeader has what shelving changed in a message.
	shelvedHeader = "x-link-held"

	// A batch for the shelf ends at either of these.
	shelfBatchMessages, shelfBatchBytes = 256, 4 << 20
	// wornLull is how long the next worn message is waited for.
	wornLull = 100 * time.Millisecond
	// narrowingCount is the count from which a link is taken to lose its source
	// again and again before the whole prefetch has arrived.
	narrowingCount = 2
)

// Shelf is a link's queue for worn messages. It exists only while it has some.
// It serves one run after another.
type Shelf struct {
	Queue string
	// Dial connects to the queue's vhost.
	Dial func(context.Context) (*dial.Conn, error)

	// wear is the highest count since the last delivery that had none.
	wear     int64
	narrowed bool
}

// Prefetch returns the one for a new consumer. It is 1 while messages are
// much worn, as those that are sent and never arrive are counted too.
func (s *Shelf) Prefetch(usual int) int {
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

func (r *run) isWorn(d *client.Event) bool {
	if !d.Redelivered || r.Shelf == nil {
		return false
	}
	count, _ := IntegerHeader(&d.Message, countHeader)
	r.Shelf.wear = max(r.Shelf.wear, count)
	if r.Source.IsLeveret() {
		return count > 1 // it says 1 for whatever a link has given back, however often
	}
	return count > 0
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
	p.Shelf = nil
	p.fromShelf = true
	return p.Drain(ctx, queue, linkspec.DefaultPrefetch)
}

// errShelfRefuses is for a message that is too large for this broker, or a vhost that has all the queues it may.
var errShelfRefuses = errors.New("a message that is near its delivery limit cannot be kept on this broker")

// goByShelf forwards the worn messages that come next, after the held ones. None may be flying.
func (r *run) goByShelf(ctx context.Context) error {
	r.shelfDue = false
	held, err := r.release()
	if err != nil {
		return err
	}
	var earlier []client.Event
	for _, f := range held {
		earlier = append(earlier, f.delivery)
	}
	r.putBack = append(earlier, r.putBack...)
	r.pendingBytes = 0
	r.Meter.refusal.Store(nil)

	shelving := r.shelve(ctx, len(earlier)+1)
	if shelving != nil && !errors.Is(shelving, errShelfRefuses) {
		return shelving
	}
	err = r.EmptyShelf(ctx)
	if ctx.Err() != nil {
		r.stopping = true
		return nil
	}
	if shelving != nil { // the target may take it all the same
		r.Meter.OnRefusal(shelving.Error())
		r.Shelf = nil
	}
	return err
}

// saveWorn is for a source that has closed. It has taken back what had arrived,
// and may have dropped the worn ones, so they go on the shelf and may come twice.
func (r *run) saveWorn(ctx context.Context) {
	var worn []client.Event
	for d, found := r.next(); found; d, found = r.next() {
		if r.isWorn(&d) {
			worn = append(worn, d)
		}
	}
	if worn == nil {
		return
	}
	r.putBack = worn
	if err := r.shelve(ctx, len(worn)); err != nil {
		r.Meter.OnRefusal(err.Error())
	}
}

// shelve moves the next count deliveries to the shelf, and the worn ones that follow. It puts back those that it cannot.
func (r *run) shelve(ctx context.Context, count int) error {
	home, err := r.Shelf.Dial(ctx)
	if err != nil {
		return err
	}
	defer home.Cut() // as only what it has confirmed counts
	_, err = home.Declare(&amqp.QueueDeclare{Queue: r.Shelf.Queue, Durable: true, Arguments: amqp.Table{
		{Name: "x-queue-type", Value: string(setting.Classic)},
		{Name: "x-overflow", Value: "reject-publish"},
		{Name: setting.PurposeArgument, Value: "link"},
	}})
	if err != nil {
		return fmt.Errorf("%w: %w", errShelfRefuses, err)
	}
	out, err := openOutlet(home, true)
	if err != nil {
		return err
	}
	left := min(r.room(0), maxPendingMessages)
	for left > 0 && ctx.Err() == nil {
		batch := r.nextForShelf(count, min(left, shelfBatchMessages))
		if len(batch) == 0 {
			break
		}
		count -= len(batch)
		left -= int64(len(batch))
		if err := r.shelveBatch(out, batch); err != nil {
			return err
		}
	}
	return nil
}

// nextForShelf takes up to most deliveries, of which the first unworn need not be worn.
func (r *run) nextForShelf(unworn int, most int64) (batch []*flight) {
	lull := time.After(wornLull)
	for size := 0; int64(len(batch)) < most && size < shelfBatchBytes; {
		d, found := r.next()
		if !found && (len(batch) > 0 || r.in.Err() != nil) {
			return batch
		}
		if !found {
			select {
			case <-r.in.Ready():
				continue
			case <-lull:
				return nil
			}
		}
		if len(batch) >= unworn && !r.isWorn(&d) {
			r.putBack = slices.Insert(r.putBack, 0, d)
			return batch
		}
		batch = append(batch, &flight{delivery: d, out: wrap(&d, r.Shelf.Queue)})
		size += sizeOf(&d.Message)
	}
	return batch
}

func (r *run) shelveBatch(out *outlet, batch []*flight) error {
	for _, f := range batch {
		out.send(f, true)
	}
	out.awaitAll()
	var refused []client.Event
	for _, f := range batch {
		if f.fate != confirmed {
			refused = append(refused, f.delivery)
		} else {
			_ = r.ack(f.delivery.Tag, false) // the loop watches for the channel's end
		}
	}
	if refused == nil {
		return nil
	}
	r.putBack = append(refused, r.putBack...)
	if err := out.Err(); err != nil {
		return fmt.Errorf("%w: %w", errShelfRefuses, err)
	}
	return errShelfRefuses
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
		p.DeliveryMode = 2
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
