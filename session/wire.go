package session

import (
	"crypto/tls"
	"net"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Protocol has the names of a wire protocol.
type Protocol struct {
	Key   string // in metrics and the counts of logins: "amqp091"
	Name  string // in the list of connections: "AMQP 0-9-1"
	Event string // in events: "{0,9,1}"
}

// Wire is a protocol's side of a session. A type that embeds a socket.Conn has
// all of it but SendBlocked and SendUnblocked, which must take the session's lock to append.
type Wire interface {
	// Any goroutine may call these, under any lock.

	RemoteAddr() net.Addr
	LocalAddr() net.Addr
	// TLS returns nil for a plain connection.
	TLS() *tls.ConnectionState
	// IsInProcess reports whether the client is one of the node's own links.
	IsInProcess() bool
	// Wake interrupts the reader's wait for input, so that it calls RunPosts.
	Wake()
	// LimitWrites makes writes fail soon, so that a client that does not read cannot put off its end.
	LimitWrites()

	// These are called with the session's lock held.

	// HasRoom reports whether the output can take another delivery.
	HasRoom() bool
	// IsBackedUp reports whether so much output waits that the client seems not to read.
	IsBackedUp() bool
	// Unsent returns the bytes of output that wait.
	Unsent() int

	// The reader calls these, with no lock held.

	// AwaitOutput waits while the output IsBackedUp.
	AwaitOutput()
	// Probe writes something that the client ignores, to find out whether it is still there.
	Probe()
	// Failure returns why a write has failed, or nil.
	Failure() error
	// SendBlocked and SendUnblocked tell the client that an alarm holds it back, and no longer does.
	SendBlocked(reason string)
	SendUnblocked()
}

// ChannelWire is a protocol's side of a channel. It embeds the Channel.
// Its methods append to the output, and are called with the session's lock held.
type ChannelWire interface {
	channel() *Channel

	// SendConfirm says that the publishes from first to last are safe. They are
	// numbered from 1, and confirms and refusals come in that order.
	SendConfirm(first, last uint64)
	// SendRefusal says that a queue did not take a publish, or may not have.
	SendRefusal(number uint64)
	// SendReturn hands back a mandatory publish that reached no queue. A large body is pinned during the call.
	SendReturn(m *record.Content)
	// SendCommitted says that the transaction is safe.
	SendCommitted()
	// SendClose says that the broker has closed the channel, for what the client did in cause or with 0 for another reason.
	SendClose(reason *amqp.Error, cause amqp.MethodID)
}

// ConsumerWire is a protocol's side of a consumer. It embeds the Consumer.
type ConsumerWire interface {
	consumer() *Consumer

	// Receiver's Receive is the protocol's own, so that a delivery costs one call through
	// an interface. It takes the session's lock, asks MayTake, calls Accept and
	// formats the message. The Consumer has Receiver's other methods.
	queue.Receiver
	// Replier's Reply passes a direct reply to Receive. One that is not taken is dropped.
	vhost.Replier

	// These append to the output, and are called with the session's lock held.

	// SendStarted comes before the first delivery.
	SendStarted()
	// SendCancelled says that the broker has ended the consumer.
	SendCancelled()
}
