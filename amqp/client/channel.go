package client

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/leveret/leveret/amqp"
)

const (
	// headerOverhead is what a content header frame adds to the properties.
	headerOverhead = amqp.FrameOverhead + 12
	// pieceBytes of a body are copied for sending at a time.
	pieceBytes = 128 << 10
)

// ErrPropertiesTooLarge is in the error for a message that was not sent. The channel stays open.
var ErrPropertiesTooLarge = errors.New("the message's properties do not fit in a frame")

// Message is a message as it is on the wire.
type Message struct {
	Exchange, RoutingKey string
	// Properties are a flags word and a list, for [amqp.Properties.Parse]. The client checks nothing in them.
	Properties []byte
	Body       []byte
}

// Channel is an open channel. It is safe for concurrent use, but one goroutine should read its inbox.
type Channel struct {
	conn *Conn
	id   uint16
	// calling lets one call wait at a time, and sending keeps a message's frames together.
	calling, sending sync.Mutex
	answer           chan amqp.Method
	ready            chan struct{}
	// done is closed when the channel is of no more use, and released when the broker knows that too.
	done, released chan struct{}

	// The connection's lock guards the rest.
	err       error
	closing   bool // channel.close is sent, and not answered
	closeDone bool // it is answered, and no refusal crossed it
	inbox     []Event
	// published counts the messages sent. owed bounds the other events that the broker may still put in the inbox.
	published uint64
	owed      int64
}

// Channel opens one.
func (c *Conn) Channel() (*Channel, error) {
	ch, err := c.newChannel()
	if err != nil {
		return nil, err
	}
	if _, err := ch.Call(&amqp.ChannelOpen{}); err != nil {
		return nil, err
	}
	return ch, nil
}

func (c *Conn) newChannel() (*Channel, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return nil, c.err
	}
	if len(c.channels) >= int(c.channelMax) {
		return nil, fmt.Errorf("all %d channels of the connection are in use", c.channelMax)
	}
	ch := &Channel{
		conn:     c,
		id:       1,
		answer:   make(chan amqp.Method, 1),
		ready:    make(chan struct{}, 1),
		done:     make(chan struct{}),
		released: make(chan struct{}),
	}
	for c.channels[ch.id] != nil {
		ch.id++
	}
	c.channels[ch.id] = ch
	return ch, nil
}

// Done is closed when the channel or its connection has ended.
func (ch *Channel) Done() <-chan struct{} { return ch.done }

// Err returns why the channel has ended, or nil while it is open.
func (ch *Channel) Err() error {
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	return ch.err
}

// Call sends a request and returns its answer, or a [*Refusal]. It is not for
// basic.get and basic.cancel, whose answers come to the inbox. An answer can be
// behind deliveries, and then waits until those are taken.
func (ch *Channel) Call(request amqp.Method) (amqp.Method, error) {
	ch.calling.Lock()
	defer ch.calling.Unlock()
	stopTimer := ch.conn.boundWait()
	defer stopTimer()
	if err := ch.Send(request); err != nil {
		return nil, err
	}
	var answer amqp.Method
	select {
	case answer = <-ch.answer:
	case <-ch.done:
		if len(ch.answer) == 0 {
			return nil, ch.Err()
		}
		answer = <-ch.answer // it came before the end
	}
	if answer.ID() != answerTo(request) {
		err := fmt.Errorf("the broker answered %s with %s", request.ID(), answer.ID())
		ch.conn.fail(err)
		return nil, err
	}
	return answer, nil
}

// answerTo relies on each answer being numbered after its request, with one exception.
func answerTo(request amqp.Method) amqp.MethodID {
	if _, ok := request.(*amqp.ExchangeUnbind); ok {
		return new(amqp.ExchangeUnbindOk).ID()
	}
	return request.ID() + 1
}

// boundWait applies the ReplyTimeout until stop is called.
func (c *Conn) boundWait() (stop func()) {
	if c.config.ReplyTimeout == 0 {
		return func() {}
	}
	timer := time.AfterFunc(c.config.ReplyTimeout, func() { c.fail(ErrTimeout) })
	return func() { timer.Stop() }
}

// DeclareQueue is Call for queue.declare.
func (ch *Channel) DeclareQueue(request *amqp.QueueDeclare) (*amqp.QueueDeclareOk, error) {
	answer, err := ch.Call(request)
	if err != nil {
		return nil, err
	}
	return answer.(*amqp.QueueDeclareOk), nil
}

// Send sends a method and waits for no answer, nor for the socket to take it.
func (ch *Channel) Send(m amqp.Method) error {
	ch.sending.Lock()
	defer ch.sending.Unlock()
	var owed int64
	switch m.(type) {
	case *amqp.BasicConsume, *amqp.BasicCancel, *amqp.BasicGet:
		owed = 1 // the broker's cancel, cancel-ok or get-empty
	}
	return ch.write(owed, func(frames []byte) []byte { return amqp.AppendMethod(frames, ch.id, m) })
}

// Publish sends a message, and waits only while much is unsent. It returns the
// message's number, counted from 1. That is the tag of its confirm, if
// confirm.select came before the channel's first message.
func (ch *Channel) Publish(m *Message, mandatory bool) (tag uint64, err error) {
	frameMax := ch.conn.frameMax
	if len(m.Properties)+headerOverhead > frameMax {
		return 0, fmt.Errorf("%w: they have %d bytes, and frame_max is %d", ErrPropertiesTooLarge, len(m.Properties), frameMax)
	}
	ch.sending.Lock()
	defer ch.sending.Unlock()
	rest := m.Body
	nextPiece := func(frames []byte) []byte {
		piece := rest[:min(len(rest), pieceBytes-amqp.FrameOverhead)]
		rest = rest[len(piece):]
		return amqp.AppendBody(frames, ch.id, piece, frameMax)
	}
	const returnAndConfirm = 2
	err = ch.write(returnAndConfirm, func(frames []byte) []byte {
		ch.published++
		tag = ch.published
		frames = amqp.AppendMethod(frames, ch.id, &amqp.BasicPublish{Exchange: m.Exchange, RoutingKey: m.RoutingKey, Mandatory: mandatory})
		frames = amqp.AppendContentHeader(frames, ch.id, uint64(len(m.Body)), m.Properties)
		return nextPiece(frames)
	})
	for err == nil && len(rest) > 0 {
		err = ch.write(0, nextPiece)
	}
	return tag, err
}

// write holds the connection's lock while it adds frames, so that none follows the channel's close-ok.
func (ch *Channel) write(owed int64, build func(frames []byte) []byte) error {
	c := ch.conn
	c.out.awaitRoom()
	c.mu.Lock()
	err := ch.err
	added := false
	if err == nil && !c.closing {
		added = c.out.add(build)
	}
	ch.owed += owed
	c.mu.Unlock()
	if added || err != nil {
		return err
	}
	<-c.done // it is ending, and soon knows why
	return c.Err()
}

// Close gives back what is not acknowledged, and empties the inbox. It returns
// nil only if the broker has handled all that was sent on the channel.
func (ch *Channel) Close() error {
	stopTimer := ch.conn.boundWait()
	defer stopTimer()
	ch.Abandon()
	<-ch.released
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	switch {
	case ch.closeDone:
		return nil
	case ch.closing:
		return ch.conn.err
	}
	return ch.err
}

// Abandon is Close with no wait for the answer, which a broker that blocks publishers would not give.
func (ch *Channel) Abandon() {
	ch.sending.Lock()
	defer ch.sending.Unlock()
	c := ch.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch.err == nil {
		ch.end(ErrClosed)
		ch.closing = true
		if !c.closing {
			c.out.post(amqp.AppendMethod(nil, ch.id, &amqp.ChannelClose{Code: amqp.ReplySuccess}))
		}
	}
	ch.inbox = nil
}

// end makes the channel useless. The first cause is the one that counts. It needs the connection's lock.
func (ch *Channel) end(cause error) {
	if ch.err == nil {
		ch.err = cause
		close(ch.done)
		ch.uncountInbox()
		ch.signal()
	}
}

// release frees the channel's number. It needs the connection's lock.
func (ch *Channel) release() {
	delete(ch.conn.channels, ch.id)
	close(ch.released)
}

// handle takes what the broker sent on the channel. An error ends the connection. It needs the connection's lock.
func (ch *Channel) handle(e Event) error {
	switch m := e.Method.(type) {
	case *amqp.ChannelClose:
		ch.conn.out.post(amqp.AppendMethod(nil, ch.id, &amqp.ChannelCloseOk{}))
		refusal := &Refusal{m.Code, m.Text}
		if ch.closing { // the two crossed, and ours is still to be answered
			ch.err = refusal
			return nil
		}
		ch.end(refusal)
		ch.release()
	case *amqp.ChannelCloseOk:
		if ch.closing {
			ch.closing = false
			ch.closeDone = errors.Is(ch.err, ErrClosed)
			ch.release()
		}
	case *amqp.BasicDeliver, *amqp.BasicGetOk:
		ch.put(e)
	case *amqp.BasicReturn, *amqp.BasicAck, *amqp.BasicNack, *amqp.BasicCancel, *amqp.BasicCancelOk, *amqp.BasicGetEmpty:
		if ch.owed <= 0 {
			return fmt.Errorf("the broker sent %s unasked", m.ID())
		}
		ch.owed--
		ch.put(e)
	default:
		select {
		case ch.answer <- m:
		default:
			return fmt.Errorf("the broker sent %s unasked", m.ID())
		}
	}
	return nil
}
