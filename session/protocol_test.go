package session_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/vhost"
)

// This file is a whole protocol with no socket and no frames. Its output is lines
// of text, and the test's goroutine is its reader.

var lines = session.Protocol{Key: "lines", Name: "Lines", Event: "{lines}"}

// client is a connection with one channel. It implements session.Wire.
type client struct {
	*session.Session
	node    *node
	channel lineChannel
	from    string

	// The session's lock guards these.
	output []string
	isFull bool
}

func (c *client) RemoteAddr() net.Addr    { return &net.TCPAddr{IP: net.ParseIP(c.from), Port: 1} }
func (*client) LocalAddr() net.Addr       { return &net.TCPAddr{IP: net.IPv6loopback, Port: 2} }
func (*client) TLS() *tls.ConnectionState { return nil }
func (*client) IsInProcess() bool         { return false }
func (*client) Wake()                     {}
func (*client) LimitWrites()              {}
func (c *client) HasRoom() bool           { return !c.isFull }
func (*client) IsBackedUp() bool          { return false }
func (c *client) Unsent() int             { return len(c.output) }
func (*client) AwaitOutput()              {}
func (*client) Probe()                    {}
func (*client) Failure() error            { return nil }
func (c *client) SendBlocked(why string)  { c.lockAndSend("blocked: " + why) }
func (c *client) SendUnblocked()          { c.lockAndSend("unblocked") }

func (c *client) send(format string, values ...any) {
	c.output = append(c.output, fmt.Sprintf(format, values...))
}

func (c *client) lockAndSend(line string) {
	c.Lock()
	defer c.Unlock()
	c.send("%s", line)
}

// lineChannel implements session.ChannelWire.
type lineChannel struct {
	session.Channel
	client *client
}

func (ch *lineChannel) SendConfirm(first, last uint64) {
	for number := first; number <= last; number++ {
		ch.client.send("confirm %d", number)
	}
}

func (ch *lineChannel) SendRefusal(number uint64)    { ch.client.send("refuse %d", number) }
func (ch *lineChannel) SendReturn(m *record.Content) { ch.client.send("return %s", m.Body) }
func (ch *lineChannel) SendCommitted()               { ch.client.send("committed") }

func (ch *lineChannel) SendClose(reason *amqp.Error, _ amqp.MethodID) {
	ch.client.send("close %s", reason.Code)
}

// lineConsumer implements session.ConsumerWire.
type lineConsumer struct {
	session.Consumer
	client *client
}

func (sub *lineConsumer) SendStarted()   { sub.client.send("started") }
func (sub *lineConsumer) SendCancelled() { sub.client.send("cancelled") }

func (sub *lineConsumer) Reply(m record.Message) { sub.Receive(&queue.Delivery{Message: m}) }

func (sub *lineConsumer) Receive(d *queue.Delivery) bool {
	c := sub.client
	c.Lock()
	defer c.Unlock()
	if !sub.MayTake(c.HasRoom()) {
		return false
	}
	var m record.Content
	tag := sub.Accept(d, &m, new([]byte))
	c.send("deliver %d %s", tag, m.Body)
	return true
}

// logIn returns a client that has been ended if there is an error.
func (n *node) logIn(user, password, from string) (*client, error) {
	c := &client{node: n, from: from}
	c.channel.client = c
	c.Session = n.Connect(&lines, c)
	err := c.LogIn(auth.Plain, user, password)
	if err == nil {
		err = c.Open("/", session.Client{HearsCancels: true})
	}
	if err == nil {
		err = c.OpenChannel(1, &c.channel)
	}
	if err != nil {
		c.end(err)
	}
	return c, err
}

func (n *node) guest() *client {
	c, err := n.logIn(auth.Guest, auth.Guest, "::1")
	n.must(err)
	return c
}

func (c *client) end(why error) {
	c.End(why)
	c.Forget()
}

func (c *client) declare(name string, arguments ...amqp.Field) {
	_, err := c.DeclareQueue(vhost.DeclareQueue{Name: name, Durable: true, Arguments: arguments}, false)
	c.node.must(err)
}

// add puts a persistent and mandatory publish into the present read.
func (c *client) add(key, body string) error {
	properties := amqp.Properties{Present: amqp.HasDeliveryMode, DeliveryMode: 2}
	if err := c.channel.BeginPublish(nil, []byte(key), true); err != nil {
		return err
	}
	if err := c.channel.AddConvertedProperties(properties.Append(nil), uint64(len(body))); err != nil {
		return err
	}
	return c.channel.AddBody([]byte(body))
}

func (c *client) publish(key string, bodies ...string) {
	for _, body := range bodies {
		c.node.must(c.add(key, body))
	}
	c.EndRead()
}

func (c *client) consume(asked session.Consume) *lineConsumer {
	sub := &lineConsumer{client: c}
	c.node.must(c.channel.Consume(asked, sub))
	return sub
}

func (c *client) settle(tag uint64, outcome queue.Outcome) {
	c.node.must(c.channel.Settle(tag, false, outcome))
	c.EndRead()
}

// want runs the posts until there are as many lines as are wanted, and takes them.
func (c *client) want(wanted ...string) {
	c.node.t.Helper()
	var got []string
	c.node.await(fmt.Sprintf("the client is sent %q", wanted), func() bool {
		c.node.must(c.RunPosts())
		c.Lock()
		defer c.Unlock()
		got = append(got, c.output...)
		c.output = nil
		return len(got) >= len(wanted)
	})
	if !slices.Equal(got, wanted) {
		c.node.t.Fatalf("the client is sent %q, want %q", got, wanted)
	}
}

// awaitEnd runs the posts until one ends the session.
func (c *client) awaitEnd() (why error) {
	c.node.await("the session ends", func() bool {
		why = c.RunPosts()
		return why != nil
	})
	c.end(why)
	return why
}
