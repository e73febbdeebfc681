package linktest

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/broker"
)

// LateRequest is a network on which one request of a link gets stuck. The link
// takes its connection for lost, while the broker still has it, and gets the request later.
type LateRequest struct {
	mu      sync.Mutex
	method  amqp.MethodID
	sock    net.Conn
	request []byte
}

// Use gives a broker's links this network.
func (l *LateRequest) Use(c *broker.Config) {
	c.DialLink = func(ctx context.Context, address string) (net.Conn, error) {
		sock, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		near, far := net.Pipe()
		go l.relay(far, sock)
		go func() {
			_, _ = io.Copy(far, sock) // until either end closes
			_ = far.Close()
		}()
		return near, nil
	}
}

// relay passes on what a link writes, which is whole frames.
func (l *LateRequest) relay(from, to net.Conn) {
	buffer := make([]byte, 1<<20)
	for {
		n, err := from.Read(buffer)
		if err == nil && l.holds(buffer[:n], to) {
			_ = from.Close() // a pipe's never fails
			return
		}
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			_ = to.Close() // the link has, or the broker
			return
		}
	}
}

func (l *LateRequest) holds(frames []byte, sock net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	f, size, err := amqp.ParseFrame(frames, len(frames))
	if err != nil || size > len(frames) || f.Type != amqp.FrameMethod {
		return false
	}
	m, err := amqp.DecodeMethod(f.Payload)
	if err != nil || m.ID() != l.method {
		return false
	}
	l.method = 0
	l.sock = sock
	l.request = slices.Clone(frames)
	return true
}

// Hold has the next request of that kind get stuck.
func (l *LateRequest) Hold(like amqp.Method) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.method = like.ID()
}

// Await waits until one has.
func (l *LateRequest) Await(t testing.TB) {
	t.Helper()
	Await(t, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.sock == nil {
			return errors.New("no such request is made")
		}
		return nil
	})
}

// Deliver returns when the broker has answered the request, and then ends its connection.
func (l *LateRequest) Deliver(t testing.TB) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	_, err := l.sock.Write(amqp.AppendMethod(l.request, 0, &amqp.ConnectionClose{Code: amqp.ReplySuccess}))
	Must(t, err)
	Must(t, l.sock.(*net.TCPConn).CloseWrite())
	_, _ = io.Copy(io.Discard, l.sock) // until the broker hangs up
	Must(t, l.sock.Close())
}
