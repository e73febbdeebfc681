package client

import (
	"errors"
	"time"

	"github.com/leveret/leveret/amqp"
)

// eventBytes is about what an event takes beside its message, so that empty ones count too.
const eventBytes = 256

// ErrTimeout says that nothing came in time.
var ErrTimeout = errors.New("the broker did not answer in time")

// Event is something that the broker has said about messages.
type Event struct {
	// Method is basic.deliver, get-ok or return, which bring a message, or
	// basic.ack, nack, cancel, cancel-ok or get-empty.
	Method amqp.Method
	// Tag is that of a delivery, which is basic.deliver or get-ok. It is 0 for the others.
	Tag         uint64
	Redelivered bool
	// Message is the receiver's to keep and change.
	Message
}

// size is what the event counts towards ReadAhead.
func (e *Event) size() int {
	if e.Tag == 0 {
		return 0
	}
	return eventBytes + len(e.Properties) + len(e.Body)
}

// Ready gets a value when Poll may have something new to say.
func (ch *Channel) Ready() <-chan struct{} { return ch.ready }

// Poll takes the oldest event from the inbox, if there is one. It returns the
// channel's error only after all that came before the end.
func (ch *Channel) Poll() (e Event, found bool, err error) {
	c := ch.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(ch.inbox) == 0 {
		if ch.err != nil {
			ch.signal()
		}
		return Event{}, false, ch.err
	}
	e = ch.inbox[0]
	ch.inbox[0] = Event{}
	ch.inbox = ch.inbox[1:]
	if ch.err == nil {
		c.inboxBytes -= e.size()
		c.room.Signal()
	}
	if len(ch.inbox) > 0 || ch.err != nil {
		ch.signal()
	}
	return e, true, nil
}

// Receive is Poll that waits. After ErrTimeout the channel is still sound. The
// wait starts anew while parts of a message keep arriving.
func (ch *Channel) Receive(patience time.Duration) (Event, error) {
	var timeout <-chan time.Time
	for {
		e, found, err := ch.Poll()
		if found || err != nil {
			return e, err
		}
		if timeout == nil {
			timeout = time.After(patience)
		}
		seen := ch.conn.contentFrames.Load()
		select {
		case <-ch.ready:
		case <-timeout:
			if ch.conn.contentFrames.Load() == seen {
				return Event{}, ErrTimeout
			}
			timeout = nil
		}
	}
}

// signal makes Ready ready.
func (ch *Channel) signal() {
	select {
	case ch.ready <- struct{}{}:
	default:
	}
}

// put needs the connection's lock.
func (ch *Channel) put(e Event) {
	if ch.err == nil {
		ch.inbox = append(ch.inbox, e)
		ch.conn.inboxBytes += e.size()
		ch.signal()
	}
}

// uncountInbox is for a channel that ends, whose inbox may never be read, and must not hold up the others.
// It needs the connection's lock.
func (ch *Channel) uncountInbox() {
	for i := range ch.inbox {
		ch.conn.inboxBytes -= ch.inbox[i].size()
	}
	ch.conn.room.Signal()
}
