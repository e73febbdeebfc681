package dial

import (
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/vhost/setting"
)

// Broker returns the name of the broker's cluster.
func (c *Conn) Broker() string {
	value, _ := c.Server.Get("cluster_name")
	name, _ := value.(string)
	return name
}

// IsLeveret reports whether the broker is one.
func (c *Conn) IsLeveret() bool {
	product, _ := c.Server.Get("product")
	return product == "Leveret"
}

// Do makes a request whose answer says nothing.
func (c *Conn) Do(request amqp.Method) error {
	_, err := c.Request(request)
	return err
}

// Declare declares a queue.
func (c *Conn) Declare(request *amqp.QueueDeclare) (*amqp.QueueDeclareOk, error) {
	answer, err := c.Request(request)
	if err != nil {
		return nil, err
	}
	return answer.(*amqp.QueueDeclareOk), nil
}

// Inspect returns the counts of a queue that exists.
func (c *Conn) Inspect(queue string) (*amqp.QueueDeclareOk, error) {
	return c.Declare(&amqp.QueueDeclare{Queue: queue, Passive: true})
}

// IsMissing reports whether err says that a queue or an exchange does not exist.
func IsMissing(err error) bool { return client.RefusedWith(err, amqp.NotFound) }

// DeleteIdle deletes a queue that was just seen with no message and no consumer.
// A Leveret checks that again. RabbitMQ's quorum queues refuse the conditions.
func (c *Conn) DeleteIdle(queue string) error {
	conditional := c.IsLeveret()
	return c.Do(&amqp.QueueDelete{Queue: queue, IfEmpty: conditional, IfUnused: conditional})
}

// TypeOf returns a queue's type, or "" for one that is no stream and of which no
// more is known. AMQP does not tell, but a broker that refuses a stream's
// argument says why. It logs that, so a connection asks only once for each queue.
// It is for one goroutine at a time.
func (c *Conn) TypeOf(queue string) (setting.QueueType, error) {
	if known, asked := c.types[queue]; asked {
		return known, nil
	}
	ch, err := c.Consume(&amqp.BasicConsume{Queue: queue, Arguments: amqp.Table{{Name: message.StreamOffset, Value: "next"}}}, 1)
	switch {
	case err == nil:
		ch.Abandon()
		c.types[queue] = setting.Stream
	case !client.RefusedWith(err, amqp.PreconditionFailed):
		return "", err
	case strings.Contains(err.Error(), " of queue type rabbit_classic_queue"):
		c.types[queue] = setting.Classic
	case strings.Contains(err.Error(), " of queue type rabbit_quorum_queue"):
		c.types[queue] = setting.Quorum
	default:
		c.types[queue] = ""
	}
	return c.types[queue], nil
}

// ConsumingChannel returns a channel that holds at most prefetch messages for each consumer.
func (c *Conn) ConsumingChannel(prefetch int) (*client.Channel, error) {
	ch, err := c.Channel()
	if err != nil {
		return nil, err
	}
	_, err = ch.Call(&amqp.BasicQos{PrefetchCount: uint16(prefetch)})
	return ch, err
}

// Consume starts a consumer on a channel of its own.
func (c *Conn) Consume(request *amqp.BasicConsume, prefetch int) (*client.Channel, error) {
	ch, err := c.ConsumingChannel(prefetch)
	if err != nil {
		return nil, err
	}
	_, err = ch.Call(request)
	return ch, err
}

// A queue may take a moment to show on another node of a cluster.
const (
	markLooks = 3
	markPause = 100 * time.Millisecond
)

// IsSameVHost reports whether two connections lead to one vhost of one cluster.
// Neither addresses nor names can tell, so it declares a queue through one and
// looks for it through the other. That queue's name starts like the given one,
// for the sake of the user's permissions. If either is refused, sure is false,
// and the clusters' names decide.
func (c *Conn) IsSameVHost(other *Conn, like string) (same, sure bool) {
	if c.URI.VHost != other.URI.VHost {
		return false, true
	}
	mark := fmt.Sprintf("%.50s %s", like, rand.Text())
	sameName := c.Broker() == other.Broker()
	if _, err := c.Declare(&amqp.QueueDeclare{Queue: mark, Exclusive: true}); err != nil {
		return sameName, false
	}
	defer c.Do(&amqp.QueueDelete{Queue: mark}) //nolint:errcheck // at worst it goes with the connection
	for range markLooks {
		_, err := other.Inspect(mark)
		if err == nil || client.RefusedWith(err, amqp.ResourceLocked) {
			return true, true
		}
		if !IsMissing(err) {
			return sameName, false
		}
		time.Sleep(markPause)
	}
	return false, true
}
