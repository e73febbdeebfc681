package backend

import (
	"context"
	"time"

	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

// fifo is a classic or a quorum queue. It implements Local.
type fifo struct {
	*queue.Queue
	*common
}

func openFIFO(c *common, settings queue.Settings, lanes []record.LaneState) *fifo {
	q := queue.Open(c.env, c, c.ID, c.Durable, c.adapt(settings), lanes)
	c.bookDuplicates = q.BookDuplicates
	return &fifo{Queue: q, common: c}
}

// adapt has a cluster keep every message, as a change of leader is no restart.
func (c *common) adapt(settings queue.Settings) queue.Settings {
	settings.KeepsAll = settings.KeepsAll || c.term != nil
	return settings
}

func (f *fifo) Local() Local { return f }

func (f *fifo) Configure(settings queue.Settings) { f.Queue.Configure(f.adapt(settings)) }

func (f *fifo) Append(messages []record.Message, how Arrival) (queue.Appended, error) {
	if rule := f.windowFor(how.As); rule != nil {
		return f.appendUnseen(rule, messages, how, f.take)
	}
	return f.take(messages, how)
}

// take is Append behind the window.
func (f *fifo) take(messages []record.Message, how Arrival) (queue.Appended, error) {
	switch how.As {
	case Moved, Replayed:
		return f.Offer(messages, how.As == Replayed)
	case Imported:
		return f.Fill(messages, how.Receipt)
	case Granted:
		return f.AppendGranted(messages, how.Receipt)
	case Published:
		if f.rule.Load().WhileQueued() {
			return f.AppendUnique(messages, how.Receipt)
		}
	}
	return f.Queue.Append(messages, how.Receipt)
}

func (f *fifo) Grant(messages []record.Message) (queue.Appended, error) {
	rule := f.windowFor(Published)
	if rule == nil {
		return f.Queue.Grant(messages)
	}
	// A repeat needs no room.
	unseen := f.unseen(rule, messages)
	result, err := f.Queue.Grant(unseen.messages)
	unseen.renumber(result.Refused)
	return result, err
}

func (f *fifo) Subscribe(r queue.Receiver, c Consume) error {
	priority, err := c.check(f.String())
	if err != nil {
		return err
	}
	if _, given := c.Arguments.Get(message.StreamOffset); given {
		// A link learns the queue's type from these words, which are RabbitMQ's.
		return setting.OnlyForStreams(f.String()+" of queue type "+f.Type.Module(), message.StreamOffset)
	}
	return f.Queue.Subscribe(r, queue.ConsumerOptions{
		NoAck: c.NoAck, Exclusive: c.Exclusive, Prefetch: c.Prefetch, Priority: priority, Relayed: f.term != nil,
	})
}

// Get in a cluster holds the message even with noAck, until its proxy has it.
func (f *fifo) Get(noAck bool) (d queue.Delivery, left int64, err error) {
	if f.term != nil {
		return f.GetRelayed(noAck)
	}
	return f.Queue.Get(noAck)
}

func (f *fifo) AwaitDemand(ctx context.Context, was bool, patience time.Duration) (bool, error) {
	now, changed, err := f.Demand()
	if now != was || err != nil {
		return now, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case <-changed:
		now, _, err = f.Demand()
	case <-ctx.Done():
	}
	return now, err
}

func (f *fifo) Declared() queue.Status {
	f.Touch()
	return f.Status()
}

func (f *fifo) Deduplication() Deduplication { return f.countKeys(f.Peek) }

func (f *fifo) Offsets() (Offsets, error) { return Offsets{}, f.notAStream() }

func (f *fifo) Foresee(ctx context.Context, o Outlook, dies func(*queue.Browsed, record.State)) (whole bool) {
	return f.Forecast(ctx, o.After, o.Returning, dies)
}

func (f *fifo) Purge() (int64, error) {
	count, err := f.Queue.Purge()
	// A cluster's leader answers once its own commit is safe.
	if err == nil && f.Durable && f.term == nil {
		record.Sync(f.env.Journal)
	}
	return count, err
}

func (f *fifo) FlushDeadLetters() (heldBack bool, _ error) { return f.Queue.FlushDeadLetters(), nil }

func (f *fifo) Delete(only queue.Condition) (int64, error) {
	count, err := f.Queue.Delete(only)
	if err == nil {
		f.Deduplicate(nil)
	}
	return count, err
}

func (f *fifo) Resign() {
	f.term.end()
	f.Stop()
}

// delays is an exchange's storage. It implements Local.
// Its keys are the exchange's, which publishers check, so it takes every message.
type delays struct{ *fifo }

func (d *delays) Local() Local { return d }

func (d *delays) Append(messages []record.Message, how Arrival) (queue.Appended, error) {
	return d.Delay(messages, delayOf, how.Receipt)
}

func delayOf(m record.Message) int64 { return message.Delay(message.Headers(m)) }
