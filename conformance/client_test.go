package conformance

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"reflect"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

type (
	table   = amqp.Table
	message = amqp.Publishing
)

// A client is one amqp091-go channel on a connection. The library's own methods
// are there for calls that are meant to fail; the lower-case ones end the test
// if they do.
type client struct {
	*amqp.Channel
	t    *testing.T
	conn *amqp.Connection
	tap  *tap
	// publisher is a second channel, in confirm mode, so that publish can wait
	// for its message to be queued without changing the channel under test.
	publisher *amqp.Channel
}

// A tap reads along with the library and keeps the broker's closes, because the
// library drops their class and method ids.
type tap struct {
	net.Conn
	copy   *io.PipeWriter
	closes chan closure
	// The library's calls have no deadline: watchdog ends them by cutting a socket that has gone quiet.
	watchdog *time.Timer
}

const longestQuiet = 3 * patience

func newTap(conn net.Conn) *tap {
	r, w := io.Pipe()
	tp := &tap{Conn: conn, copy: w, closes: make(chan closure, 4096)}
	tp.watchdog = time.AfterFunc(longestQuiet, func() { _ = conn.Close() })
	go func() {
		defer close(tp.closes)
		for {
			f, err := readFrame(r)
			if err != nil {
				r.CloseWithError(err)
				return
			}
			if c, ok := f.closure(); ok {
				tp.closes <- c
			}
		}
	}()
	return tp
}

func (tp *tap) Read(p []byte) (int, error) {
	n, err := io.TeeReader(tp.Conn, tp.copy).Read(p)
	if err != nil {
		tp.copy.CloseWithError(err)
	}
	tp.noteTraffic(n)
	return n, err
}

func (tp *tap) Write(p []byte) (int, error) {
	n, err := tp.Conn.Write(p)
	tp.noteTraffic(n)
	return n, err
}

func (tp *tap) noteTraffic(bytes int) {
	if bytes > frameOverhead { // more than a heartbeat, which has no payload
		tp.watchdog.Reset(longestQuiet)
	}
}

// connect opens a connection to the shared broker, and a channel on it.
func connect(t *testing.T) *client {
	t.Helper()
	return shared.connect(t)
}

func (b broker) connect(t *testing.T) *client {
	t.Helper()
	socket, err := net.DialTimeout("tcp", b.address(), patience)
	must(t, err)
	tp := newTap(socket)
	t.Cleanup(func() {
		tp.watchdog.Stop()
		_ = socket.Close() // the library has usually closed it
	})
	conn, err := amqp.DialConfig(b.uri.String(), amqp.Config{
		Locale: "en_US",
		Dial:   func(string, string) (net.Conn, error) { return tp, nil },
	})
	must(t, err)
	t.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(patience)) }) // many tests end it themselves
	return (&client{t: t, conn: conn, tap: tp}).channel()
}

// channel opens another channel on the same connection.
func (c *client) channel() *client {
	c.t.Helper()
	ch, err := c.conn.Channel()
	must(c.t, err)
	return &client{Channel: ch, t: c.t, conn: c.conn, tap: c.tap}
}

// refused checks that the broker closed a channel, or the connection, as want
// says, and returns the whole reply text. err is what the offending call
// returned, which is nil for a method that has no reply.
func (c *client) refused(err error, want closure) string {
	c.t.Helper()
	if err == nil {
		// Give a broker that raised no error the chance to show it at once.
		if c.ExchangeDeclarePassive("amq.direct", "direct", true, false, false, false, nil) == nil {
			c.t.Fatalf("the channel is still open, want %v", want)
		}
	}
	got := receive(c.t, c.tap.closes, want.String())
	got.check(c.t, want)
	if want.scope == "channel" {
		c.channel().roundTrip() // the connection lives on
	}
	return got.text
}

// roundTrip returns once the broker has handled what the channel sent so far.
func (c *client) roundTrip() {
	c.t.Helper()
	must(c.t, c.ExchangeDeclarePassive("amq.direct", "direct", true, false, false, false, nil))
}

// tidy arranges for remove to run after the test, if the broker outlives it.
func tidy(t *testing.T, remove func(*amqp.Channel) error) {
	if janitor == nil {
		return
	}
	t.Cleanup(func() {
		ch, err := janitor.Channel()
		if err == nil {
			err = errors.Join(remove(ch), ch.Close())
		}
		// An exclusive queue is locked, but goes with its connection.
		if e, ok := errors.AsType[*amqp.Error](err); err != nil && (!ok || e.Code != amqp.ResourceLocked) {
			t.Errorf("tidying up: %v", err)
		}
	})
}

func tidyQueue(t *testing.T, name string) string {
	tidy(t, func(ch *amqp.Channel) error { return second(ch.QueueDelete(name, false, false, false)) })
	return name
}

// queueName returns a name for a queue that is deleted after the test.
func queueName(t *testing.T) string { return tidyQueue(t, unique("queue")) }

// exchangeName returns a name for an exchange that is deleted after the test.
func exchangeName(t *testing.T) string {
	name := unique("exchange")
	tidy(t, func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, false, false) })
	return name
}

// second keeps only the error of a call that returns two values.
func second[T any](_ T, err error) error { return err }

// with returns the union of tables.
func with(tables ...table) table {
	out := table{}
	for _, t := range tables {
		maps.Copy(out, t)
	}
	return out
}

var (
	classic = table{"x-queue-type": "classic"}
	quorum  = table{"x-queue-type": "quorum"}
)

// onBothTypes runs f for classic and for quorum queues, with the argument that
// asks for the type.
func onBothTypes(t *testing.T, name string, f func(t *testing.T, kind table)) {
	t.Helper()
	run(t, name+"/classic", func(t *testing.T) { f(t, classic) })
	run(t, name+"/quorum", func(t *testing.T) { f(t, quorum) })
}

func isQuorum(kind table) bool { return kind["x-queue-type"] == "quorum" }

// queue declares a durable queue with a new name and all the given arguments.
func (c *client) queue(args ...table) string {
	c.t.Helper()
	name := queueName(c.t)
	must(c.t, c.declare(name, args...))
	return name
}

// declare declares a durable queue.
func (c *client) declare(name string, args ...table) error {
	return second(c.QueueDeclare(name, true, false, false, false, with(args...)))
}

// exchange declares a durable exchange with a new name.
func (c *client) exchange(kind string, args ...table) string {
	c.t.Helper()
	name := exchangeName(c.t)
	must(c.t, c.ExchangeDeclare(name, kind, true, false, false, false, with(args...)))
	return name
}

func (c *client) bind(queue, exchange, key string, args ...table) {
	c.t.Helper()
	must(c.t, c.QueueBind(queue, key, exchange, false, with(args...)))
}

// boundQueue declares a queue and binds it.
func (c *client) boundQueue(exchange, key string, bindingArgs ...table) string {
	c.t.Helper()
	q := c.queue()
	c.bind(q, exchange, key, bindingArgs...)
	return q
}

// text is a persistent message with the given body.
func text(body string) message { return message{DeliveryMode: amqp.Persistent, Body: []byte(body)} }

func withHeaders(body string, headers table) message {
	m := text(body)
	m.Headers = headers
	return m
}

func withPriority(body string, priority uint8) message {
	m := text(body)
	m.Priority = priority
	return m
}

func withExpiration(body, expiration string) message {
	m := text(body)
	m.Expiration = expiration
	return m
}

// startPublish publishes on the confirming channel and does not wait.
func (c *client) startPublish(exchange, key string, m message) *amqp.DeferredConfirmation {
	c.t.Helper()
	if c.publisher == nil {
		c.publisher = c.channel().Channel
		must(c.t, c.publisher.Confirm(false))
	}
	confirm, err := c.publisher.PublishWithDeferredConfirm(exchange, key, false, false, m)
	must(c.t, err)
	return confirm
}

// awaitConfirms fails unless every publish gets an ack.
func (c *client) awaitConfirms(confirms ...*amqp.DeferredConfirmation) {
	c.t.Helper()
	for _, confirm := range confirms {
		if !confirm.Wait() {
			c.t.Fatalf("publish %d was not acked (channel closed: %t)", confirm.DeliveryTag, c.publisher.IsClosed())
		}
	}
}

// publish returns once the broker has confirmed all the messages.
func (c *client) publish(exchange, key string, messages ...message) {
	c.t.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, m := range messages {
		confirms = append(confirms, c.startPublish(exchange, key, m))
	}
	c.awaitConfirms(confirms...)
}

// fill publishes persistent messages straight to a queue.
func (c *client) fill(queue string, bodies ...string) {
	c.t.Helper()
	var messages []message
	for _, body := range bodies {
		messages = append(messages, text(body))
	}
	c.publish("", queue, messages...)
}

// wantNack publishes a message that the broker must refuse.
func (c *client) wantNack(exchange, key string, m message) {
	c.t.Helper()
	if acked := c.startPublish(exchange, key, m).Wait(); acked || c.publisher.IsClosed() {
		c.t.Fatalf("publish of %q: acked %t, channel closed %t; want a nack", m.Body, acked, c.publisher.IsClosed())
	}
}

// send publishes on the channel under test, and waits for nothing.
func (c *client) send(exchange, key string, m message) error {
	return c.Publish(exchange, key, false, false, m)
}

// get waits for a message in the queue and takes it, unacknowledged.
func (c *client) get(queue string) (d amqp.Delivery) {
	c.t.Helper()
	eventually(c.t, func() error {
		c.t.Helper()
		got, ok, err := c.Get(queue, false)
		must(c.t, err)
		if d = got; !ok {
			return fmt.Errorf("%s is empty", queue)
		}
		return nil
	})
	return d
}

// take is get for a message whose body is known.
func (c *client) take(queue, body string) amqp.Delivery {
	c.t.Helper()
	d := c.get(queue)
	equal(c.t, "body", string(d.Body), body)
	return d
}

// drain removes the messages that are ready now and returns their bodies.
func (c *client) drain(queue string) []string {
	c.t.Helper()
	var bodies []string
	for {
		d, ok, err := c.Get(queue, true)
		must(c.t, err)
		if !ok {
			return bodies
		}
		bodies = append(bodies, string(d.Body))
	}
}

// wantBodies waits until the queue holds as many messages as want, and empties
// it to check that they are those and no others.
func (c *client) wantBodies(queue string, want ...string) {
	c.t.Helper()
	c.awaitReady(queue, len(want))
	if got := c.drain(queue); !slices.Equal(got, want) {
		c.t.Fatalf("queue holds %.40q, want %.40q", got, want)
	}
}

func (c *client) inspect(queue string) amqp.Queue {
	c.t.Helper()
	q, err := c.QueueDeclarePassive(queue, false, false, false, false, nil)
	must(c.t, err)
	return q
}

func (c *client) awaitReady(queue string, want int) {
	c.t.Helper()
	eventually(c.t, func() error { return wantCount("messages ready", c.inspect(queue).Messages, want) })
}

func (c *client) awaitConsumers(queue string, want int) {
	c.t.Helper()
	eventually(c.t, func() error { return wantCount("consumers", c.inspect(queue).Consumers, want) })
}

// awaitNotFound repeats a passive declare, on a connection of its own, until it
// is answered with 404.
func (b broker) awaitNotFound(t *testing.T, declare func(c *client) error) {
	t.Helper()
	c := b.connect(t)
	eventually(t, func() error {
		err := declare(c)
		if err == nil {
			return errors.New("it is still there")
		}
		if e, ok := errors.AsType[*amqp.Error](err); ok && e.Code == amqp.NotFound {
			return nil
		}
		c = b.connect(t)
		return err
	})
}

func (b broker) awaitNoQueue(t *testing.T, name string) {
	t.Helper()
	b.awaitNotFound(t, func(c *client) error { return c.findQueue(name) })
}

func (b broker) awaitNoExchange(t *testing.T, name string) {
	t.Helper()
	b.awaitNotFound(t, func(c *client) error { return c.findExchange(name) })
}

func (c *client) findQueue(name string) error {
	return second(c.QueueDeclarePassive(name, false, false, false, false, nil))
}

func (c *client) findExchange(name string) error {
	return c.ExchangeDeclarePassive(name, "direct", false, false, false, false, nil)
}

// A consumer is a subscription with manual acknowledgements.
type consumer struct {
	t          *testing.T
	tag        string
	deliveries <-chan amqp.Delivery
}

func (c *client) consume(queue string, args ...table) consumer {
	c.t.Helper()
	return c.subscribe(queue, false, with(args...))
}

func (c *client) consumeNoAck(queue string) consumer {
	c.t.Helper()
	return c.subscribe(queue, true, nil)
}

func (c *client) subscribe(queue string, noAck bool, args table) consumer {
	c.t.Helper()
	tag := unique("consumer")
	deliveries, err := c.Consume(queue, tag, noAck, false, false, false, args)
	must(c.t, err)
	return consumer{c.t, tag, deliveries}
}

func (s consumer) next() amqp.Delivery {
	s.t.Helper()
	return receive(s.t, s.deliveries, "a delivery")
}

// want checks the bodies of the next deliveries, and returns the last of them.
func (s consumer) want(bodies ...string) (last amqp.Delivery) {
	s.t.Helper()
	for _, body := range bodies {
		last = receive(s.t, s.deliveries, fmt.Sprintf("the delivery of %.40q", body))
		equal(s.t, "body", string(last.Body), body)
	}
	return last
}

// equal compares deeply, so an int32 is not an int64.
func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %.2000s\nwant %.2000s", what, fmt.Sprintf("%T %#[1]v", got), fmt.Sprintf("%T %#[1]v", want))
	}
}
