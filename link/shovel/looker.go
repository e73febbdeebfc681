package shovel

import (
	"errors"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/message"
)

const (
	// firstWait is the time that a stream has to send a message that it should have.
	firstWait = 5 * time.Second
	// emptyWait is the time for one that it seems to lack. RabbitMQ's says for some seconds that it is empty.
	emptyWait = 500 * time.Millisecond
	// chunkWait is for the rest of the last chunk, with which RabbitMQ starts.
	chunkWait = 200 * time.Millisecond
	// chunkPrefetch lets RabbitMQ send a whole chunk.
	chunkPrefetch = 1 << 14
)

// clockDoubt is how far the source's clock may be from this node's.
var clockDoubt = 10 * time.Minute

var (
	errNoStream     = errors.New("the queue is no stream")
	errSilentStream = errors.New("the stream has messages, and has sent none")
)

// looker reads a stream to learn offsets, and acknowledges nothing.
type looker struct {
	conn  *dial.Conn
	queue *amqp.QueueDeclareOk
}

// find returns where a shovel goes on. It was at before, if that is not nil, and its settings now say start.
func (l looker) find(before *position, now position, start any) (place, error) {
	if before == nil || before.Queue != now.Queue || before.VHost != now.VHost || before.Start != now.Start {
		return l.start(start)
	}
	if before.Mark == nil { // it has seen no message, so its place is as good in any stream
		return before.place, nil
	}
	// If a broker changes both its name and its address, only the mark can show that it is the same.
	sameBroker := before.isAtBrokerOf(now)
	there, err := l.seek(before.Mark)
	switch {
	case err != nil:
		return place{}, err
	case there != nil && there.Offset == before.Mark.Offset:
		return before.place, nil
	case there != nil && sameBroker:
		return place{Next: there.Offset, Mark: there, removed: there.Offset - before.Next}, nil
	case sameBroker: // all of a stream that was declared anew has come since the shovel's start
		return place{}, nil
	}
	return l.start(start)
}

// start turns a shovel's x-stream-offset into a place.
func (l looker) start(given any) (place, error) {
	began := time.Now()
	if offset, isNumber := amqp.Integer(given); isNumber && offset >= 0 {
		return place{Next: offset}, nil
	}
	if given == "first" {
		return place{}, nil
	}
	wait := firstWait
	if l.queue.MessageCount == 0 {
		wait = emptyWait
	}
	if given != nil && given != "next" {
		first, err := l.first(given, wait)
		if err != nil {
			return place{}, err
		}
		if first != nil {
			return place{Next: first.Offset, Mark: first}, nil
		}
	}
	// The lull never comes while the stream is published to, and any message from now on will do.
	last, err := l.last(wait, func(int64) time.Duration { return min(chunkWait, firstWait-time.Since(began)) })
	if err != nil {
		return place{}, err
	}
	if last != nil {
		return place{Next: last.Offset + 1, Mark: last}, nil
	}
	return place{Since: began.Add(-clockDoubt).Unix()}, nil
}

// seek returns the marked message, or the stream's first if retention has removed that.
// It returns nil for a stream that was declared anew. Such a one ends before the
// mark, has another message there, or has one that was published after the mark was seen.
func (l looker) seek(m *mark) (*mark, error) {
	// Taking a slow stream for a new one would repeat all of it, so only a Leveret's count is believed.
	wait := firstWait
	if l.queue.MessageCount == 0 && l.conn.IsLeveret() {
		wait = emptyWait
	}
	last, err := l.last(wait, func(offset int64) time.Duration {
		if offset >= m.Offset {
			return 0
		}
		return firstWait
	})
	switch {
	case err != nil:
		return nil, err
	case last == nil && l.queue.MessageCount > 0:
		return nil, errSilentStream
	case last == nil || last.Offset < m.Offset:
		return nil, nil
	}

	there, err := l.first(m.Offset, firstWait)
	switch {
	case err != nil:
		return nil, err
	case there == nil:
		return nil, errSilentStream
	case there.Offset > m.Offset:
		return there, nil
	case there.Digest != m.Digest:
		return nil, nil
	}

	afterMark := time.Unix(m.SeenAt+1, 0).Add(clockDoubt)
	if afterMark.After(time.Now()) {
		return there, nil
	}
	later, err := l.first(amqp.Timestamp(afterMark.Unix()), emptyWait)
	if later != nil && later.Offset <= m.Offset {
		return nil, err
	}
	return there, err
}

// first returns the first message from an x-stream-offset on, or nil if none comes in time.
func (l looker) first(from any, wait time.Duration) (*mark, error) {
	return l.read(from, 1, wait, func(int64) time.Duration { return 0 })
}

// last returns the stream's last message, or nil. RabbitMQ starts with the first of the last chunk, so it needs patience.
func (l looker) last(wait time.Duration, patience func(offset int64) time.Duration) (*mark, error) {
	if l.conn.IsLeveret() {
		return l.first("last", wait)
	}
	return l.read("last", chunkPrefetch, wait, patience)
}

// read returns the last message that it gets. After each, patience says how long to wait for another.
func (l looker) read(from any, prefetch int, wait time.Duration, patience func(offset int64) time.Duration) (*mark, error) {
	request := &amqp.BasicConsume{Queue: l.queue.Queue, Arguments: amqp.Table{{Name: message.StreamOffset, Value: from}}}
	in, err := l.conn.Consume(request, prefetch)
	if err != nil {
		return nil, err
	}
	defer in.Close() //nolint:errcheck // the next request meets a broken connection too
	var last *mark
	for wait > 0 {
		d, err := in.Receive(wait)
		if errors.Is(err, client.ErrTimeout) {
			break
		}
		if err != nil {
			return nil, err
		}
		if d.Tag == 0 {
			return nil, pump.ErrSourceEnded
		}
		offset, found := pump.IntegerHeader(&d.Message, message.StreamOffset)
		if !found { // a broker that knows no streams has ignored the argument
			return nil, errNoStream
		}
		last = newMark(offset, &d.Message)
		wait = patience(offset)
	}
	return last, nil
}
