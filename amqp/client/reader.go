package client

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
)

const (
	readBytes = 64 << 10
	// maxFrame holds whatever was negotiated, as RabbitMQ sends a message's properties in one frame however large they are.
	maxFrame = 16 << 20
	// maxBody keeps a message's size within an int everywhere.
	maxBody = math.MaxInt32 - maxFrame
)

var (
	errSilent           = errors.New("the broker's heartbeats have stopped")
	errMisplacedContent = errors.New("the broker sent content where a method was due")
)

// reader is the state of a connection's reading goroutine.
type reader struct {
	conn *Conn
	in   *bufio.Reader
	// large holds a frame that does not fit in the buffer.
	large []byte
	// silence is how long the broker may send nothing, or 0.
	silence time.Duration
	// arriving has, by channel, the messages that still lack frames.
	arriving map[uint16]*arrival
}

type arrival struct {
	Event
	hasHeader bool
	missing   uint64 // bytes of the body
}

func newReader(c *Conn) *reader {
	r := &reader{conn: c, arriving: map[uint16]*arrival{}}
	r.in = bufio.NewReaderSize(r, readBytes)
	return r
}

// Read counts silence only while it waits, and so not while the inboxes are full.
func (r *reader) Read(p []byte) (int, error) {
	if r.silence > 0 {
		_ = r.conn.sock.SetReadDeadline(time.Now().Add(r.silence)) // it fails only on a closed socket, as will the read
	}
	n, err := r.conn.sock.Read(p)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = errSilent
	case errors.Is(err, io.EOF):
		err = fmt.Errorf("the broker hung up: %w", err)
	}
	return n, err
}

// frame skips heartbeats. The payload lasts until the next call.
func (r *reader) frame() (amqp.Frame, error) {
	var data []byte
	for {
		f, size, err := amqp.ParseFrame(data, maxFrame)
		if err != nil {
			return f, err
		}
		if size > len(data) {
			data, err = r.peek(size)
			if err != nil {
				return f, err
			}
			continue
		}
		if size <= readBytes {
			_, _ = r.in.Discard(size) // it has been peeked at, so this cannot fail
		}
		if f.Type != amqp.FrameHeartbeat {
			return f, nil
		}
		data = nil
	}
}

// peek returns the next bytes. More than fit in the buffer are also taken from the input.
func (r *reader) peek(size int) ([]byte, error) {
	if size <= readBytes {
		return r.in.Peek(size)
	}
	r.large = slices.Grow(r.large[:0], size)[:size]
	_, err := io.ReadFull(r.in, r.large)
	return r.large, err
}

func (r *reader) run() {
	for {
		f, err := r.frame()
		if err == nil {
			err = r.handle(f)
		}
		if err != nil {
			r.conn.fail(err)
			return
		}
	}
}

func (r *reader) handle(f amqp.Frame) error {
	if f.Type != amqp.FrameMethod {
		return r.content(f)
	}
	m, err := amqp.DecodeMethod(f.Payload)
	if err != nil {
		return err
	}
	if f.Channel == 0 {
		return r.conn.handle(m)
	}
	delete(r.arriving, f.Channel) // a close may cut a message short
	switch m := m.(type) {
	case *amqp.BasicDeliver:
		r.conn.awaitRoom()
		return r.begin(f.Channel, Event{m, m.DeliveryTag, m.Redelivered, Message{Exchange: m.Exchange, RoutingKey: m.RoutingKey}})
	case *amqp.BasicGetOk:
		r.conn.awaitRoom()
		return r.begin(f.Channel, Event{m, m.DeliveryTag, m.Redelivered, Message{Exchange: m.Exchange, RoutingKey: m.RoutingKey}})
	case *amqp.BasicReturn:
		return r.begin(f.Channel, Event{Method: m, Message: Message{Exchange: m.Exchange, RoutingKey: m.RoutingKey}})
	}
	return r.conn.dispatch(f.Channel, Event{Method: m})
}

func (r *reader) begin(channel uint16, e Event) error {
	if len(r.arriving) >= int(r.conn.channelMax) {
		return errors.New("the broker sent messages on more channels than were agreed")
	}
	r.arriving[channel] = &arrival{Event: e}
	return nil
}

func (r *reader) content(f amqp.Frame) error {
	r.conn.contentFrames.Add(1)
	a := r.arriving[f.Channel]
	switch {
	case a == nil || a.hasHeader != (f.Type == amqp.FrameBody):
		return errMisplacedContent
	case !a.hasHeader:
		size, properties, err := amqp.ParseContentHeader(f.Payload)
		if err != nil {
			return err
		}
		if size > maxBody {
			return fmt.Errorf("the broker announced a body of %d bytes, and one may have %d", size, maxBody)
		}
		// One allocation holds the properties and the body.
		both := make([]byte, 0, len(properties)+int(size))
		both = append(both, properties...)
		a.Properties = slices.Clip(both)
		a.Body = both[len(both):]
		a.hasHeader = true
		a.missing = size
	case uint64(len(f.Payload)) > a.missing:
		return errors.New("the broker sent a longer body than it announced")
	default:
		a.Body = append(a.Body, f.Payload...)
		a.missing -= uint64(len(f.Payload))
	}
	if a.missing > 0 {
		return nil
	}
	delete(r.arriving, f.Channel)
	return r.conn.dispatch(f.Channel, a.Event)
}

// awaitRoom holds the reader back before a delivery.
func (c *Conn) awaitRoom() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.inboxBytes >= c.config.ReadAhead && c.err == nil && !c.closing {
		c.room.Wait()
	}
}

// handle takes a method of the connection itself. An error ends it.
func (c *Conn) handle(m amqp.Method) error {
	if refusal, ok := m.(*amqp.ConnectionClose); ok {
		return c.refused(refusal)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch m := m.(type) {
	case *amqp.ConnectionBlocked:
		c.blocked = cmp.Or(m.Reason, "it gives no reason")
	case *amqp.ConnectionUnblocked:
		c.blocked = ""
	case *amqp.ConnectionCloseOk:
		c.closeDone = c.closing
		return ErrClosed
	default:
		return fmt.Errorf("the broker sent %s unasked", m.ID())
	}
	return nil
}

// refused answers the broker's close, and returns its reason.
func (c *Conn) refused(m *amqp.ConnectionClose) error {
	c.out.post(amqp.AppendMethod(nil, 0, &amqp.ConnectionCloseOk{}))
	c.out.flush()
	return &Refusal{m.Code, m.Text}
}

// dispatch hands an event to its channel. An error ends the connection.
func (c *Conn) dispatch(channel uint16, e Event) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	ch := c.channels[channel]
	if ch == nil || c.closing {
		return c.err
	}
	return ch.handle(e)
}
