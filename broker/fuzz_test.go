package broker

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
)

// FuzzConnection plays a sequence of methods to a new node. The node must
// answer in well-formed frames and let the connection go, serve another
// client, close, and open again on what the methods left in its store.
func FuzzConnection(f *testing.F) {
	for seed := range effort(0, 200) {
		input := make([]byte, 50+4*seed)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(input) // it never fails
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		files := vfs.NewMem()
		c := &choices{input: input}
		memory := pick[int64](c, 0, 1)
		node, err := startMemNode(files, memory)
		noError(t, err)
		for _, s := range c.scripts() {
			noError(t, node.watch("playing", func() error { return play(node.address(), s) }))
		}
		serveGoodClient(t, node)
		noError(t, node.shutDown())

		node, err = startMemNode(files, memory)
		noError(t, err)
		serveGoodClient(t, node)
		noError(t, node.shutDown())
	})
}

// play sends a script, and reads until the node hangs up.
func play(address string, s script) error {
	sock, err := dialLoopback(address)
	if err != nil {
		return err
	}
	defer resetSocket(sock)
	go func() {
		_, _ = sock.Write(s) // the node may refuse the rest
		_ = sock.CloseWrite()
	}()
	var internal error
	err = readMethods(sock, func(m amqp.Method) bool {
		if closing, ok := m.(*amqp.ConnectionClose); ok && closing.Code == amqp.InternalError {
			internal = errors.New(closing.Text)
		}
		return false
	})
	// A node that hangs up with input unread resets the socket.
	if broken := (*net.OpError)(nil); errors.Is(err, io.EOF) || errors.As(err, &broken) && !errors.Is(err, os.ErrDeadlineExceeded) {
		err = nil
	}
	return errors.Join(err, internal)
}

func serveGoodClient(t *testing.T, node *memNode) {
	t.Helper()
	conn, ch := node.dial(t)
	_, err := ch.QueueDeclare("good", true, false, false, false, nil)
	noError(t, errors.Join(err, ch.Confirm(false)))
	confirm, err := ch.PublishWithDeferredConfirm("", "good", true, false, amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: []byte("hello")})
	noError(t, err)
	if !confirm.Wait() {
		t.Fatal("a good client's publish is not confirmed")
	}
	d, _, err := ch.Get("good", true)
	if err != nil || string(d.Body) != "hello" {
		t.Fatalf("a good client gets %q, %v", d.Body, err)
	}
	noError(t, conn.Close())
}
