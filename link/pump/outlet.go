package pump

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/dial"
)

// fate is what has become of a message that was published with confirms.
type fate uint8

const (
	unanswered fate = iota
	confirmed
	rejected
	returned
	unsendable // its properties do not fit in a frame
	cutOff     // the channel closed before it was answered
)

// flight is a delivery that is not acknowledged yet.
type flight struct {
	delivery client.Event
	out      client.Message // as it is published
	fate     fate
	// number is that of its confirm. cameBack says that a return may have been about it.
	number   uint64
	cameBack bool
}

// outlet is a channel on which a pump publishes.
type outlet struct {
	*client.Channel
	// awaited starts with the oldest that is unanswered, and has consecutive numbers.
	awaited []*flight
}

func openOutlet(target *dial.Conn, confirms bool) (*outlet, error) {
	ch, err := target.Channel()
	if err == nil && confirms {
		_, err = ch.Call(&amqp.ConfirmSelect{})
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open a channel to the target: %w", err)
	}
	return &outlet{Channel: ch}, nil
}

// send publishes with confirms. The flight's fate is set at once, or by a later poll.
func (o *outlet) send(f *flight, mandatory bool) {
	number, err := o.Publish(&f.out, mandatory)
	f.number = number
	f.cameBack = false
	switch {
	case errors.Is(err, client.ErrPropertiesTooLarge):
		f.fate = unsendable
	case err != nil:
		f.fate = cutOff
	default:
		f.fate = unanswered
		o.awaited = append(o.awaited, f)
	}
}

// poll takes in all that the target has said.
func (o *outlet) poll() {
	for {
		e, found, err := o.Poll()
		if err != nil {
			o.answer(math.MaxUint64, true, cutOff)
		}
		if !found {
			return
		}
		switch m := e.Method.(type) {
		case *amqp.BasicAck:
			o.answer(m.DeliveryTag, m.Multiple, confirmed)
		case *amqp.BasicNack:
			o.answer(m.DeliveryTag, m.Multiple, rejected)
		case *amqp.BasicReturn:
			o.markReturned(&e.Message)
		}
	}
}

// awaitAll returns when every fate is known.
func (o *outlet) awaitAll() {
	for len(o.awaited) > 0 {
		<-o.Ready()
		o.poll()
	}
}

// answer gives the verdict to the flight of that number, and with multiple to those before it.
func (o *outlet) answer(number uint64, multiple bool, verdict fate) {
	if len(o.awaited) == 0 || number < o.awaited[0].number {
		return
	}
	count := uint64(len(o.awaited))
	last := number - o.awaited[0].number
	answered := o.awaited[:min(last+1, count)]
	if !multiple {
		answered = answered[min(last, count):]
	}
	for _, f := range answered {
		if f.fate != unanswered {
			continue
		}
		f.fate = verdict
		if verdict == confirmed && f.cameBack {
			f.fate = returned
		}
	}
	for len(o.awaited) > 0 && o.awaited[0].fate != unanswered {
		o.awaited[0] = nil
		o.awaited = o.awaited[1:]
	}
}

// markReturned marks all that a return could be about, as it bears no number.
// At worst, the twin of a returned message arrives twice.
func (o *outlet) markReturned(back *client.Message) {
	id := messageID(back)
	found := false
	for _, f := range o.awaited {
		if routeOf(&f.out) == routeOf(back) && bytes.Equal(f.out.Body, back.Body) && bytes.Equal(messageID(&f.out), id) {
			f.cameBack = true
			found = true
		}
	}
	if !found { // the broker has changed it
		for _, f := range o.awaited {
			f.cameBack = true
		}
	}
}

func messageID(m *client.Message) []byte {
	var p amqp.Properties
	_ = p.Parse(m.Properties) // what is malformed has none
	return p.MessageID
}

// failure is for a channel that is closed.
func (o *outlet) failure() error { return fmt.Errorf("the target closed: %w", o.Err()) }
