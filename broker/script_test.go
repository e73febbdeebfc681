package broker

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/crashtest"
)

const scriptFrameMax = 128 << 10

// script is the bytes of a client that waits for no answer.
type script []byte

// loggedIn returns a script that opens a connection and its channel 1.
func loggedIn() script {
	return script(amqp.ProtocolHeader).send(0,
		&amqp.ConnectionStartOk{
			Mechanism: "PLAIN", Response: "\x00guest\x00guest", Locale: "en_US",
			ClientProperties: amqp.Table{{Name: "capabilities", Value: amqp.Table{{Name: "consumer_cancel_notify", Value: true}}}},
		},
		&amqp.ConnectionTuneOk{ChannelMax: 1000, FrameMax: scriptFrameMax},
		&amqp.ConnectionOpen{VirtualHost: "/"},
	).send(1, &amqp.ChannelOpen{})
}

func (s script) send(channel uint16, methods ...amqp.Method) script {
	for _, m := range methods {
		s = amqp.AppendMethod(s, channel, m)
	}
	return s
}

func (s script) publish(channel uint16, m *amqp.BasicPublish, p amqp.Properties, size int) script {
	s = amqp.AppendContentHeader(s.send(channel, m), channel, uint64(size), p.Append(nil))
	return amqp.AppendBody(s, channel, make([]byte, size), scriptFrameMax)
}

// dialLoopback returns a socket whose reads and writes fail if the node hangs.
func dialLoopback(address string) (*net.TCPConn, error) {
	sock, err := net.DialTimeout("tcp", address, crashtest.Patience)
	if err != nil {
		return nil, err
	}
	return sock.(*net.TCPConn), sock.SetDeadline(time.Now().Add(crashtest.Patience))
}

func resetSocket(sock *net.TCPConn) {
	_ = sock.SetLinger(0) // either fails only if the socket is closed already
	_ = sock.Close()
}

// readMethods decodes what the node sends until use has had enough or the
// stream ends. Only a clean end between frames is io.EOF.
func readMethods(from io.Reader, use func(amqp.Method) (enough bool)) error {
	for buffer := make([]byte, 0, 4096); ; {
		f, size, err := amqp.ParseFrame(buffer, scriptFrameMax-amqp.FrameOverhead)
		switch {
		case err != nil:
			return fmt.Errorf("the node sent a bad frame: %w", err)
		case size > len(buffer):
			buffer = slices.Grow(buffer, max(size-len(buffer), 1024))
			n, err := from.Read(buffer[len(buffer):cap(buffer)])
			if errors.Is(err, io.EOF) && len(buffer) > 0 {
				return io.ErrUnexpectedEOF
			} else if err != nil {
				return err
			}
			buffer = buffer[:len(buffer)+n]
			continue
		case f.Type == amqp.FrameMethod:
			m, err := amqp.DecodeMethod(f.Payload)
			if err != nil {
				return fmt.Errorf("the node sent a bad method: %w", err)
			} else if use(m) {
				return nil
			}
		}
		buffer = buffer[size:]
	}
}
