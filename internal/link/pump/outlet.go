package pump

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/internal/link/dial"
)

// outlet is a channel on which a pump publishes.
type outlet struct {
	*amqp091.Channel
	conn     *dial.Conn
	returned chan []amqp091.Return
	quit     chan struct{}
	// ended is closed once the channel is, and reason is set.
	ended  chan struct{}
	reason *amqp091.Error
}

func openOutlet(target *dial.Conn, confirms bool) (*outlet, error) {
	ch, err := target.Channel()
	if err == nil && confirms {
		err = ch.Confirm(false)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open a channel to the target: %w", err)
	}
	o := &outlet{Channel: ch, conn: target, returned: make(chan []amqp091.Return), quit: make(chan struct{}), ended: make(chan struct{})}
	go o.listen(ch.NotifyReturn(make(chan amqp091.Return, 16)), ch.NotifyClose(make(chan *amqp091.Error, 1)))
	return o, nil
}

// listen goes on while the pump waits to write: the library drops a return that is not taken in time.
func (o *outlet) listen(returns <-chan amqp091.Return, closes <-chan *amqp091.Error) {
	var gathered []amqp091.Return
	for {
		select {
		case r, open := <-returns:
			if open {
				gathered = append(gathered, r)
			} else {
				returns = nil
			}
		case o.returned <- nil: // the pump asks, so it has seen its confirms, and their returns are here
			for len(returns) > 0 {
				gathered = append(gathered, <-returns)
			}
			o.returned <- gathered
			gathered = nil
		case o.reason = <-closes:
			closes = nil
			close(o.ended)
		case <-o.quit:
			return
		}
	}
}

// markReturned marks all that a return could be about, as it bears no tag. At
// worst, the twin of a returned message arrives twice.
func (o *outlet) markReturned(flights []*flight) {
	<-o.returned
	for _, r := range <-o.returned {
		found := false
		for _, f := range flights {
			if f.Key == r.RoutingKey && f.Exchange == r.Exchange && f.MessageId == r.MessageId && bytes.Equal(f.Body, r.Body) {
				f.returned, found = true, true
			}
		}
		for i := 0; !found && i < len(flights); i++ { // the broker has changed it
			flights[i].returned = true
		}
	}
}

func (o *outlet) publish(f *flight, mandatory bool) (err error) {
	f.returned = false
	if f.confirm, err = o.PublishWithDeferredConfirm(f.Exchange, f.Key, mandatory, false, f.Publishing); err == nil {
		return nil
	}
	if !o.IsClosed() { // a part of the message may have been written
		o.conn.Cut()
	}
	return o.failure()
}

// failure is for a channel that is closed, or about to be.
func (o *outlet) failure() error {
	<-o.ended
	return fmt.Errorf("the target closed: %w", cmp.Or(o.reason, amqp091.ErrClosed))
}

// close does not wait, as a broker that blocks publishers would not answer.
func (o *outlet) close() {
	close(o.quit)
	go func() { _ = o.Close() }() // nothing depends on it
}
