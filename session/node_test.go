package session_test

import (
	"net"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/session"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/auth/internaldb"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist"
	server "github.com/leveret/leveret/protocol/amqp091"
	"github.com/leveret/leveret/protocol/socket"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost/setting"
)

const (
	testBufferMemory = 1 << 20
	testUnacked      = 10
)

// node is a hub whose step is 256 kB, with the user guest and the vhost "/".
type node struct {
	*session.Hub
	t     *testing.T
	files vfs.FS
	clock clock.Movable
	// Those that startNode connects.
	sock net.Conn
	conn *amqp091.Connection
}

func startHub(t *testing.T, unacked int) *node {
	n := &node{t: t, files: vfs.NewMem()}
	store, err := persist.Open(persist.Options{Dir: "data", FS: n.files})
	n.must(err)
	top, err := topology.Open(topology.Options{
		Queues: &queue.Env{Journal: store, Store: store, Clock: &n.clock, Budget: queue.NewBudget(4 << 20)},
		Stored: store.Definitions, DefaultQueueType: setting.Classic,
	})
	n.must(err)
	rights := auth.Permission{User: auth.Guest, VHost: "/", Configure: ".*", Write: ".*", Read: ".*"}
	n.must(top.DoAll("", topology.Seed(rights, auth.NewPassword(auth.SHA256, auth.Guest), nil)...))
	n.Hub = session.NewHub(session.Options{
		Topology: top, Store: store, Clock: &n.clock, SASL: auth.SASL{Mechanisms: []string{auth.Plain}},
		Logins: &auth.Chain{Backends: []auth.Backend{internaldb.Backend{Directory: top}}},
		Limits: session.Limits{
			FrameMax: 128 << 10, Connections: 10, ConsumersPerChannel: 10, Nesting: 64, MessageSize: 64 << 20, TransactionBytes: 8 << 20,
			ConsumerTimeout: queue.Unlimited, Unacked: unacked, BufferMemory: testBufferMemory,
		},
	})
	t.Cleanup(func() {
		top.Close()
		n.must(store.Close())
	})
	return n
}

// startNode connects an AMQP client, which declares the queue "q".
func startNode(t *testing.T) *node { return startNodeHolding(t, testUnacked) }

func startNodeHolding(t *testing.T, unacked int) *node {
	n := startHub(t, unacked)
	sockets := socket.NewServer(n.Hub)
	frames := server.New(sockets, server.Options{InitialFrameMax: 8 << 10, ChannelMax: 100, HandshakeTimeout: time.Minute})
	l, err := net.Listen("tcp", "127.0.0.1:0")
	n.must(err)
	sockets.Serve(l, socket.Prelude{}, frames.Serve)
	t.Cleanup(func() { n.must(sockets.Shutdown()) })
	n.sock, err = net.Dial("tcp", l.Addr().String())
	n.must(err)
	n.conn, err = amqp091.Open(n.sock, amqp091.Config{Vhost: "/", SASL: []amqp091.Authentication{&amqp091.PlainAuth{Username: auth.Guest, Password: auth.Guest}}})
	n.must(err)
	n.declare(n.channel(), "q", nil)
	return n
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) channel() *amqp091.Channel {
	ch, err := n.conn.Channel()
	n.must(err)
	return ch
}

func (n *node) transaction() *amqp091.Channel {
	ch := n.channel()
	n.must(ch.Tx())
	return ch
}

// declare returns the queue's length, once the server has handled all that was sent before.
func (n *node) declare(ch *amqp091.Channel, name string, arguments amqp091.Table) int {
	n.t.Helper()
	q, err := ch.QueueDeclare(name, true, false, false, false, arguments)
	n.must(err)
	return q.Messages
}

func (n *node) publish(ch *amqp091.Channel, key string, count, size int) {
	for range count {
		n.must(ch.Publish("", key, true, false, amqp091.Publishing{Body: make([]byte, size)}))
	}
}

func (n *node) await(what string, done func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("waited in vain until %s", what)
		}
	}
}
