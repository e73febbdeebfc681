package main

import (
	"cmp"
	"context"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/amqp"
)

const (
	channel      = 1
	maxFrame     = 128 << 10
	maxReadBytes = 256 << 10
	flushBytes   = 64 << 10
	// pipeline is how many calls are sent before their replies are read.
	pipeline = 100
)

// A conn is a connection with one channel, used by one goroutine at a time. It
// has no goroutine of its own, and allocates nothing for a message.
type conn struct {
	t        *trial
	sock     net.Conn
	closed   atomic.Bool
	patience time.Duration // for one read
	frameMax int
	buffer   []byte
	unread   []byte // the end of what buffer holds
	out      []byte

	readAt time.Time // when the last read returned
	// lag is the time we have spent outside reads since one emptied the socket,
	// as any does that leaves room in the buffer. We kept no byte waiting longer.
	lag, worstLag time.Duration
}

func (t *trial) dial() *conn {
	sock, err := new(net.Dialer).DialContext(t.ctx, "tcp", t.broker.hostPort)
	t.check(err)
	context.AfterFunc(t.ctx, func() { _ = sock.Close() })
	c := &conn{t: t, sock: sock, patience: stallLimit, buffer: make([]byte, 4<<10), out: []byte(amqp.ProtocolHeader), readAt: time.Now()}
	expect[*amqp.ConnectionStart](c)
	c.out = amqp.AppendMethod(c.out, 0, &amqp.ConnectionStartOk{
		Mechanism: "PLAIN", Response: "\x00" + t.broker.user + "\x00" + t.broker.password, Locale: "en_US",
		ClientProperties: amqp.Table{{Name: "capabilities", Value: amqp.Table{{Name: "authentication_failure_close", Value: true}}}},
	})
	tune := expect[*amqp.ConnectionTune](c)
	c.frameMax = min(int(cmp.Or(tune.FrameMax, maxFrame)), maxFrame)
	c.out = amqp.AppendMethod(c.out, 0, &amqp.ConnectionTuneOk{ChannelMax: channel, FrameMax: uint32(c.frameMax)})
	c.out = amqp.AppendMethod(c.out, 0, &amqp.ConnectionOpen{VirtualHost: t.broker.vhost})
	expect[*amqp.ConnectionOpenOk](c)
	call[*amqp.ChannelOpenOk](c, &amqp.ChannelOpen{})
	return c
}

// close may be called from any goroutine. One that is using c then ends quietly.
func (c *conn) close() {
	c.closed.Store(true)
	_ = c.sock.Close()
}

func (c *conn) check(err error) {
	if err != nil && c.closed.Load() {
		runtime.Goexit()
	}
	c.t.check(err)
}

func (c *conn) send(m amqp.Method) { c.out = amqp.AppendMethod(c.out, channel, m) }

func (c *conn) flush() {
	if len(c.out) > 0 {
		c.check(c.sock.SetWriteDeadline(time.Now().Add(stallLimit)))
		_, err := c.sock.Write(c.out)
		c.check(err)
		c.out = c.out[:0]
	}
}

// fill first sends what is waiting, as the broker may be waiting for that.
func (c *conn) fill(need int) {
	c.flush()
	wasFull := cap(c.unread) == len(c.unread)
	if need > len(c.buffer) || wasFull && len(c.buffer) < maxReadBytes {
		c.buffer = make([]byte, max(need, 2*len(c.buffer)))
	}
	kept, now := copy(c.buffer, c.unread), time.Now()
	c.lag += now.Sub(c.readAt)
	c.worstLag = max(c.worstLag, c.lag)
	c.check(c.sock.SetReadDeadline(now.Add(c.patience)))
	n, err := c.sock.Read(c.buffer[kept:])
	c.check(err)
	c.unread = c.buffer[:kept+n]
	c.readAt = time.Now()
	if len(c.unread) < len(c.buffer) {
		c.lag = 0
	}
}

// frame returns a payload that lasts until the next frame is read.
func (c *conn) frame(want amqp.FrameType) []byte {
	for {
		f, size, err := amqp.ParseFrame(c.unread, maxFrame)
		c.t.check(err)
		if size > len(c.unread) {
			c.fill(size)
			continue
		}
		c.unread = c.unread[size:]
		if f.Type == want {
			return f.Payload
		}
		if f.Type != amqp.FrameHeartbeat {
			c.t.failf("a frame of type %d came in place of type %d", f.Type, want)
		}
	}
}

// unexpected fails with the broker's own words, where it gave any.
func (c *conn) unexpected(payload []byte) {
	m, err := amqp.DecodeMethod(payload)
	c.t.check(err)
	c.t.failf("the broker sent %v %+v", m.ID(), m)
}

func expect[Reply amqp.Method](c *conn) Reply {
	payload := c.frame(amqp.FrameMethod)
	m, err := amqp.DecodeMethod(payload)
	c.t.check(err)
	reply, ok := m.(Reply)
	if !ok {
		c.unexpected(payload)
	}
	return reply
}

func call[Reply amqp.Method](c *conn, m amqp.Method) Reply {
	c.send(m)
	return expect[Reply](c)
}

// callEach makes n calls without waiting for each reply in turn.
func callEach[Reply amqp.Method](c *conn, n int, method func(i int) amqp.Method) {
	for first := 0; first < n; first += pipeline {
		count := min(pipeline, n-first)
		for i := range count {
			c.send(method(first + i))
		}
		for range count {
			expect[Reply](c)
		}
	}
}
