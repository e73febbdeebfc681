package broker

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/crashtest"
)

var droppedConnections = flag.Int("dropped.connections", 0, "how many connections TestDroppedConnectionsLeaveNothing drops")

const (
	heldQueue    = "held" // its messages are taken and never acknowledged
	heldMessages = 50
	droppers     = 4
	// smallSlack is 26 bytes for each of 10,000 connections.
	smallSlack = 256 << 10
	// largeSlack is for the blocks that Pebble's log keeps for reuse, up to a memtable's worth.
	largeSlack = 12 << 20
)

func TestDroppedConnectionsLeaveNothing(t *testing.T) {
	// On a real disk, since files in memory would count as heap.
	b, err := Start(Config{DataDir: t.TempDir(), AMQPListen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0"})
	noError(t, err)
	node := &memNode{Broker: b}
	defer func() { noError(t, node.shutDown()) }()
	_, ch := node.dial(t)
	_, err = ch.QueueDeclare(heldQueue, true, false, false, false, nil)
	noError(t, errors.Join(err, ch.Tx()))
	for range heldMessages {
		noError(t, ch.Publish("", heldQueue, false, false, amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: make([]byte, 500)}))
	}
	noError(t, ch.TxCommit())

	growMemTables(t, ch)
	before := measureUsage()
	n := effort(*droppedConnections, 10_000)
	var running sync.WaitGroup
	for first := range droppers {
		running.Go(func() {
			for i := first; i < n && !t.Failed(); i += droppers {
				if err := dropConnection(node.address(), i); err != nil {
					t.Errorf("connection %d: %v", i, err)
				}
			}
		})
	}
	running.Wait()

	var left error
	if clean, _ := crashtest.Await(func() (bool, error) {
		left = errors.Join(measureUsage().within(before), node.leftovers(n))
		return left == nil, nil
	}); !clean {
		t.Fatalf("%v\n%s", left, goroutineStacks())
	}
	t.Logf("before: %+v, after %d connections: %+v", before, n, measureUsage())
}

// growMemTables brings Pebble's write buffers, which start small, to their full
// size and number. Without cgo they are on the heap that the test measures.
func growMemTables(t *testing.T, ch *amqp091.Channel) {
	const queue = "warm-up"
	_, err := ch.QueueDeclare(queue, true, false, false, false, nil)
	noError(t, err)
	for range 64 {
		noError(t, ch.Publish("", queue, false, false, amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: make([]byte, 512<<10)}))
		noError(t, ch.TxCommit())
	}
	_, err = ch.QueueDelete(queue, false, false, false)
	noError(t, err)
}

func exclusiveQueue(connection int) string { return fmt.Sprint("exclusive.", connection) }

// busyScript takes hold of all that a connection can, and commits nothing to the held queue.
func busyScript(r *rand.Rand, connection int) (s script, held int) {
	own := exclusiveQueue(connection)
	persistent := amqp.Properties{Present: amqp.HasDeliveryMode, DeliveryMode: 2}
	s = loggedIn().send(1,
		&amqp.QueueDeclare{Queue: own, Exclusive: true},
		&amqp.QueueBind{Queue: own, Exchange: "amq.topic", RoutingKey: own + ".#"},
		&amqp.ConfirmSelect{},
		&amqp.BasicQos{PrefetchCount: 3},
		&amqp.BasicConsume{Queue: heldQueue},
		&amqp.BasicConsume{Queue: own},
		&amqp.BasicConsume{Queue: "amq.rabbitmq.reply-to", NoAck: true},
	).publish(1, &amqp.BasicPublish{Exchange: "amq.topic", RoutingKey: own}, persistent, 200)
	s = s.send(2, &amqp.ChannelOpen{}, &amqp.TxSelect{}, &amqp.BasicGet{Queue: heldQueue}, &amqp.BasicAck{Multiple: true})
	s = s.publish(2, &amqp.BasicPublish{RoutingKey: heldQueue}, persistent, 200).send(2, &amqp.ChannelFlow{Active: true})
	held = len(s)
	for range 2 {
		size := r.IntN(2000)
		if r.IntN(100) == 0 {
			size = 1<<20 + r.IntN(200<<10) // a blob
		}
		s = s.publish(uint16(1+r.IntN(2)), &amqp.BasicPublish{RoutingKey: own}, persistent, size)
	}
	return s, held
}

// dropConnection plays a script up to a random byte, and resets or closes the socket.
func dropConnection(address string, connection int) error {
	r := rand.New(rand.NewPCG(uint64(connection), 0))
	s, held := busyScript(r, connection)
	sock, err := dialLoopback(address)
	if err != nil {
		return err
	}
	defer resetSocket(sock)
	if r.IntN(2) == 0 {
		s = s[:r.IntN(held)]
	} else {
		// A reset discards what the node has yet to read, so see that it has got this far.
		if err := playUntilFlowOk(sock, s[:held]); err != nil {
			return err
		}
		s = s[held : held+r.IntN(len(s)-held+1)]
	}
	if _, err := sock.Write(s); err != nil || r.IntN(2) == 0 {
		return err
	}
	if err := sock.CloseWrite(); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, sock) // until the node closes its end
	return err
}

func playUntilFlowOk(sock net.Conn, s script) (refusal error) {
	if _, err := sock.Write(s); err != nil {
		return err
	}
	err := readMethods(sock, func(m amqp.Method) bool {
		switch m.(type) {
		case *amqp.ChannelClose, *amqp.ConnectionClose:
			refusal = fmt.Errorf("refused: %+v", m)
			return true
		}
		_, done := m.(*amqp.ChannelFlowOk)
		return done
	})
	return errors.Join(err, refusal)
}

func (n *memNode) leftovers(connections int) error {
	v := n.app.Load().topology.VHost("/")
	for i := range connections {
		_, err := v.Queue(exclusiveQueue(i), 0)
		if refusal := (*amqp.Error)(nil); !errors.As(err, &refusal) || refusal.Code != amqp.NotFound {
			return fmt.Errorf("%s is still there", exclusiveQueue(i))
		}
	}
	q, err := v.Queue(heldQueue, 0)
	if err != nil {
		return err
	}
	if s := q.Declared(); s.Ready != heldMessages || s.Unacked != 0 || s.Consumers != 0 {
		return fmt.Errorf("the held queue has %+v, and began with %d ready", s, heldMessages)
	}
	return nil
}

type usage struct {
	goroutines, sockets int
	small, large        int // the heap's bytes, by the size of their objects
}

func measureUsage() usage {
	runtime.GC()
	runtime.GC() // which empties the pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	small := 0
	for _, class := range memory.BySize {
		small += int(class.Size) * int(class.Mallocs-class.Frees)
	}
	return usage{runtime.NumGoroutine(), openSockets(), small, int(memory.HeapAlloc) - small}
}

// openSockets leaves out the store's files, whose number varies. Where there
// is no /proc it finds none.
func openSockets() (n int) {
	const dir = "/proc/self/fd/"
	descriptors, _ := os.ReadDir(dir)
	for _, d := range descriptors {
		if target, _ := os.Readlink(dir + d.Name()); strings.HasPrefix(target, "socket:") {
			n++
		}
	}
	return n
}

func (u usage) within(before usage) error {
	if u.goroutines > before.goroutines || u.sockets > before.sockets || u.small > before.small+smallSlack || u.large > before.large+largeSlack {
		return fmt.Errorf("usage has grown from %+v to %+v", before, u)
	}
	return nil
}
