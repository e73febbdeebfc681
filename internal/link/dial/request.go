package dial

import (
	"errors"

	"github.com/rabbitmq/amqp091-go"
)

// Request gives a request a channel of its own, as a refusal closes one.
func (c *Conn) Request(request func(*amqp091.Channel) error) error {
	ch, err := c.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close() }() // the request has had its answer
	return request(ch)
}

// Inspect returns the counts of a queue that exists.
func (c *Conn) Inspect(queue string) (q amqp091.Queue, err error) {
	err = c.Request(func(ch *amqp091.Channel) (err error) {
		q, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	return q, err
}

// DeleteQueue deletes a queue, whatever it holds.
func (c *Conn) DeleteQueue(queue string) error {
	return c.Request(func(ch *amqp091.Channel) error {
		_, err := ch.QueueDelete(queue, false, false, false)
		return err
	})
}

// ConsumingChannel returns a channel that holds at most prefetch messages for each consumer.
func (c *Conn) ConsumingChannel(prefetch int) (*amqp091.Channel, error) {
	ch, err := c.Channel()
	if err != nil {
		return nil, err
	}
	return ch, ch.Qos(prefetch, 0, false)
}

// RefusedWith reports whether err is the broker's refusal, with a reply code.
func RefusedWith(err error, code int) bool {
	var refusal *amqp091.Error
	return errors.As(err, &refusal) && refusal.Code == code
}
