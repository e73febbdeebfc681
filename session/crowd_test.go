package session_test

import (
	"bytes"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/auth"
)

// stallable is a client's socket that is not read while its lock is held.
type stallable struct {
	net.Conn
	sync.Mutex
}

func (s *stallable) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	s.Lock()
	defer s.Unlock()
	return n, err
}

// crowd is so many consumers of "q", on four connections, that these wait in line for a writer.
type crowd struct {
	*node
	publisher *amqp091.Channel
	sockets   []*stallable
	channels  []*amqp091.Channel
	consumers []<-chan amqp091.Delivery // in the order of the rotation
}

const perConnection = 10

func startCrowd(t *testing.T) *crowd {
	c := &crowd{node: startNode(t)}
	c.publisher = c.channel()
	for range 4 {
		sock, err := net.Dial("tcp", c.sock.RemoteAddr().String())
		c.must(err)
		t.Cleanup(func() { _ = sock.Close() })
		s := &stallable{Conn: sock}
		login := &amqp091.PlainAuth{Username: auth.Guest, Password: auth.Guest}
		conn, err := amqp091.Open(s, amqp091.Config{Vhost: "/", SASL: []amqp091.Authentication{login}})
		c.must(err)
		ch, err := conn.Channel()
		c.must(err)
		for range perConnection {
			deliveries, err := ch.Consume("q", "", true, false, false, false, nil)
			c.must(err)
			c.consumers = append(c.consumers, deliveries)
		}
		c.sockets = append(c.sockets, s)
		c.channels = append(c.channels, ch)
	}
	return c
}

func crowdBody(round, consumer, size int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%5d/%2d", round, consumer), size/8)
}

// deal publishes a message for each consumer.
func (c *crowd) deal(round, size int) {
	for i := range c.consumers {
		c.must(c.publisher.Publish("", "q", false, false, amqp091.Publishing{Body: crowdBody(round, i, size)}))
	}
}

// want takes that message from the consumers first to end-1.
func (c *crowd) want(round, size, first, end int) {
	c.t.Helper()
	for i := first; i < end; i++ {
		select {
		case d := <-c.consumers[i]:
			if !bytes.Equal(d.Body, crowdBody(round, i, size)) {
				c.t.Fatalf("in round %d, consumer %d got %d bytes that start with %.8q", round, i, len(d.Body), d.Body)
			}
		case <-time.After(time.Minute):
			c.t.Fatalf("in round %d, consumer %d got nothing", round, i)
		}
	}
}

func TestAClientThatDoesNotReadHoldsUpNoOtherInLine(t *testing.T) {
	const size = 1000
	c := startCrowd(t)
	stalled := c.Connections()[1] // the publisher's is first
	c.sockets[0].Lock()
	rounds := 0
	for ; stalled.Info().Unsent < 5*perConnection*size; rounds++ {
		c.deal(rounds, size)
		c.want(rounds, size, perConnection, len(c.consumers))
	}
	c.sockets[0].Unlock()
	for round := range rounds {
		c.want(round, size, 0, perConnection)
	}
}

func TestAnswersAndLargeBodiesReachAClientInLine(t *testing.T) {
	const rounds, size, large = 200, 40, 2 << 20
	c := startCrowd(t)
	for round := range rounds {
		c.deal(round, size)
		c.declare(c.channels[round%len(c.channels)], "q", nil)
		c.want(round, size, 0, len(c.consumers))
	}
	c.must(c.publisher.Publish("", "q", false, false, amqp091.Publishing{Body: crowdBody(0, 0, large)}))
	c.want(0, large, 0, 1)
}
