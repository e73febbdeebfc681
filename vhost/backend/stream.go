package backend

import (
	"context"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/stream"
)

// log is a stream. It implements Local.
type log struct {
	*stream.Stream
	*common
}

func openStream(c *common, settings queue.Settings, lanes []record.LaneState) *log {
	s := stream.Open(c.env, c, c.ID, settings, lanes)
	c.bookDuplicates = s.BookDuplicates
	return &log{Stream: s, common: c}
}

func (l *log) Local() Local { return l }

func (l *log) Append(messages []record.Message, how Arrival) (queue.Appended, error) {
	if rule := l.windowFor(how.As); rule != nil {
		return l.appendUnseen(rule, messages, how, l.take)
	}
	return l.take(messages, how)
}

// take is Append behind the window.
func (l *log) take(messages []record.Message, how Arrival) (queue.Appended, error) {
	if how.As == Moved {
		return l.Offer(messages)
	}
	return l.Stream.Append(messages, how.Receipt)
}

func (l *log) Subscribe(r queue.Receiver, c Consume) error {
	options, err := c.readerOptions(l.String())
	if err != nil {
		return err
	}
	return l.Stream.Subscribe(r, options)
}

func (l *log) Declared() queue.Status {
	status, _ := l.Peek()
	return status
}

func (l *log) Deduplication() Deduplication { return l.countKeys(l.Peek) }

func (l *log) Offsets() (Offsets, error) { return Offsets{l}, nil }

func (l *log) Foresee(ctx context.Context, o Outlook, dies func(*queue.Browsed, record.State)) (whole bool) {
	status, _ := l.Peek()
	oldest := l.env.Clock.Now().UnixMilli() - o.After.MessageTTL
	for m := range queue.Scan(ctx, l) {
		isLast := status.Ready == 1 && !o.MoreArrive // which a stream keeps, whatever its size
		switch {
		case m.Arrived < oldest:
			dies(m, record.Expired)
		case status.ReadyBytes > o.After.MaxBytes && !isLast:
			dies(m, record.Overflowed)
		default:
			return true
		}
		status.Ready--
		status.ReadyBytes -= int64(m.Message.BodySize())
	}
	return ctx.Err() == nil
}

func (l *log) Delete(only queue.Condition) (int64, error) {
	count, err := l.Stream.Delete(only)
	if err == nil {
		l.Deduplicate(nil)
	}
	return count, err
}

func (l *log) Resign() {
	l.term.end()
	l.Stop()
}

// A stream refuses no publish. None of its messages dies, waits, or can come back.

func (*log) Grant([]record.Message) (queue.Appended, error) { return queue.Appended{}, nil }

func (*log) FlushDeadLetters() (heldBack bool, _ error) { return false, nil }

func (*log) Numbers([]queue.Handle) []record.Seq { return nil }

func (*log) BrowseDelayed(record.Due, int) ([]queue.Browsed, record.Due) {
	return nil, record.Due{At: record.Never}
}

// Nor can a message be taken out.

func (l *log) Get(bool) (d queue.Delivery, left int64, err error) { return d, 0, l.CheckGet() }

func (l *log) Purge() (int64, error) { return 0, l.CheckPurge() }

func (l *log) Extract([]queue.Browsed, queue.Reason, func([]int) []bool) error {
	return l.CheckExtract()
}

func (l *log) AwaitDemand(context.Context, bool, time.Duration) (bool, error) {
	return false, l.refuseIfStream("federation")
}

// CheckPurge refuses a stream. A proxy must ask it, as a leader of the first release would not.
func (s *Spec) CheckPurge() error { return s.refuseIfStream("queue.purge") }

// CheckExtract refuses a stream, as Extract would.
func (s *Spec) CheckExtract() error {
	if !s.IsStream() {
		return nil
	}
	return amqp.Errorf(amqp.PreconditionFailed, "%s is a stream, out of which no message can be taken", s.Parent)
}

func (s *Spec) refuseIfStream(what string) error {
	if !s.IsStream() {
		return nil
	}
	return amqp.Errorf(amqp.NotImplemented, "%s not supported by stream queues %s", what, s.Parent)
}

func (s *Spec) notAStream() error {
	return amqp.Errorf(amqp.PreconditionFailed, "%s is not a stream", s.Parent)
}
