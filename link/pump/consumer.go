package pump

import (
	"fmt"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
)

// quietTime lets the deliveries that are under way inside RabbitMQ come out. A cancel would send them back, and count that.
const quietTime = 100 * time.Millisecond

type consumerState int

const (
	// idle is no consumer at the source. All that the last one was sent has been taken from the inbox.
	idle consumerState = iota
	active
	// quieting withholds acknowledgements, so that the source runs out of prefetch before the cancel.
	quieting
	// cancelling waits for basic.cancel-ok, which comes after the last delivery.
	cancelling
)

// consumer is a transfer's end at its source. It is for one goroutine. A failure
// to send is not reported, as it ends the channel, which the transfer watches.
type consumer struct {
	channel *client.Channel
	request amqp.BasicConsume
	// counts says that the source counts whatever is given back towards a delivery limit.
	counts bool

	state  consumerState
	wanted bool
	// Once finished, it is never wanted again, and the transfer ends with result.
	finished bool
	result   error
	// cancelDue and withheld are for quieting.
	cancelDue <-chan time.Time
	withheld  []amqp.BasicAck
	// early are deliveries to be taken before those in the inbox.
	early []client.Event
}

// alwaysReady is a channel that never waits.
var alwaysReady = func() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// start consumes, and waits for the source's answer.
func (c *consumer) start() error {
	c.wanted = true
	c.state = active
	_, err := c.channel.Call(&c.request)
	return err
}

// setWanted takes the next step towards consuming, or towards idling.
func (c *consumer) setWanted(wanted bool) {
	c.wanted = wanted && !c.finished
	switch {
	case c.wanted && c.state == idle:
		request := c.request
		request.NoWait = true
		_ = c.channel.Send(&request)
		c.state = active
	case c.wanted && c.state == quieting:
		c.endQuiet(active)
	case !c.wanted && c.state == active && c.counts:
		c.state = quieting
		c.cancelDue = time.After(quietTime)
	case !c.wanted && c.state == active:
		c.cancel()
	}
}

// finish ends the consumer for good. The first result is the one that counts.
func (c *consumer) finish(result error) {
	if !c.finished {
		c.finished = true
		c.result = result
		c.setWanted(false)
	}
}

func (c *consumer) cancel() {
	_ = c.channel.Send(&amqp.BasicCancel{ConsumerTag: c.request.ConsumerTag})
	c.endQuiet(cancelling)
}

func (c *consumer) endQuiet(next consumerState) {
	c.state = next
	c.cancelDue = nil
	for i := range c.withheld {
		_ = c.channel.Send(&c.withheld[i])
	}
	c.withheld = nil
}

// hasEnded reports whether the consumer is finished, and all that it got has been taken.
func (c *consumer) hasEnded() bool { return c.finished && c.isDrained() }

// isDrained reports whether the source has no consumer, and all that it sent has been taken.
func (c *consumer) isDrained() bool { return c.state == idle && len(c.early) == 0 }

// ready gets a value when next may have a delivery.
func (c *consumer) ready() <-chan struct{} {
	if len(c.early) > 0 {
		return alwaysReady
	}
	return c.channel.Ready()
}

// next does not wait. It also notes that a consumer has ended.
func (c *consumer) next() (d client.Event, found bool) {
	if len(c.early) > 0 {
		d = c.early[0]
		c.early[0] = client.Event{}
		c.early = c.early[1:]
		return d, true
	}
	for {
		d, found, _ = c.channel.Poll()
		if !found || d.Tag != 0 {
			return d, found
		}
		switch d.Method.(type) {
		case *amqp.BasicCancel:
			c.endQuiet(idle)
			c.finish(ErrSourceEnded)
		case *amqp.BasicCancelOk:
			c.state = idle
			c.setWanted(c.wanted)
		}
	}
}

// putBack makes deliveries the next ones again.
func (c *consumer) putBack(deliveries ...client.Event) {
	c.early = slices.Insert(c.early, 0, deliveries...)
}

func (c *consumer) ack(tag uint64, multiple bool) error {
	ack := amqp.BasicAck{DeliveryTag: tag, Multiple: multiple}
	if c.state == quieting {
		c.withheld = append(c.withheld, ack)
		return nil
	}
	if err := c.channel.Send(&ack); err != nil {
		return sourceClosed(err)
	}
	return nil
}

// close gives back what is not acknowledged, and waits for no answer.
func (c *consumer) close() {
	if c.state == quieting {
		c.cancel()
	}
	c.channel.Abandon()
}

// failure is for a channel that is closed.
func (c *consumer) failure() error { return sourceClosed(c.channel.Err()) }

func sourceClosed(reason error) error { return fmt.Errorf("the source closed: %w", reason) }
