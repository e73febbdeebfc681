package client_test

import (
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
)

// script is the broker's end of a pipe. It reads nothing unless it is told to.
type script struct{ net.Conn }

func (s script) say(channel uint16, m amqp.Method) {
	_, _ = s.Write(amqp.AppendMethod(nil, channel, m))
}

func (s script) skipFrame() {
	head := make([]byte, 7)
	_, _ = io.ReadFull(s, head)
	_, size, _ := amqp.ParseFrame(head, 1<<20)
	_, _ = io.CopyN(io.Discard, s, int64(size-len(head)))
}

func scripted(t *testing.T, config client.Config) (script, *client.Conn, *client.Channel) {
	t.Helper()
	near, far := net.Pipe()
	s := script{far}
	go func() {
		_, _ = io.CopyN(io.Discard, s, int64(len(amqp.ProtocolHeader)))
		s.say(0, &amqp.ConnectionStart{Mechanisms: "PLAIN"})
		s.skipFrame()
		s.say(0, &amqp.ConnectionTune{})
		s.skipFrame()
		s.skipFrame()
		s.say(0, &amqp.ConnectionOpenOk{})
		s.skipFrame()
		s.say(1, &amqp.ChannelOpenOk{})
	}()
	c, err := client.Open(t.Context(), near, config)
	must(t, err)
	t.Cleanup(c.Cut)
	ch, err := c.Channel()
	must(t, err)
	return s, c, ch
}

func delivery(tag, announced uint64, body []byte) []byte {
	frames := amqp.AppendDeliver(nil, 1, "c", tag, false, nil, nil)
	frames = amqp.AppendContentHeader(frames, 1, announced, noProperties)
	return amqp.AppendBody(frames, 1, body, 128<<10)
}

func TestReadsNoFurtherAheadThanAllowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c, ch := scripted(t, client.Config{ReadAhead: 3 << 20, Heartbeat: time.Second})
		var sent atomic.Uint64
		go func() {
			for {
				if _, err := s.Write(delivery(sent.Load()+1, 1<<20, make([]byte, 1<<20))); err != nil {
					return
				}
				sent.Add(1)
			}
		}()
		for taken := range uint64(3) {
			time.Sleep(time.Hour) // holding the broker back is not its silence
			if got := sent.Load(); got != taken+3 {
				t.Fatalf("with %d messages taken, %d were read", taken, got)
			}
			receive[*amqp.BasicDeliver](t, ch)
		}
		must(t, c.Err())
	})
}

func TestPublishWaitsForABlockedBrokerUntilItFallsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c, ch := scripted(t, client.Config{Heartbeat: 10 * time.Second})
		s.say(0, &amqp.ConnectionBlocked{Reason: "low on disk"})
		var published atomic.Int64
		failed := make(chan error)
		go func() {
			for {
				if _, err := ch.Publish(&client.Message{Properties: noProperties, Body: make([]byte, 64<<10)}, false); err != nil {
					failed <- err
					return
				}
				published.Add(1)
			}
		}()
		for range 100 {
			time.Sleep(10 * time.Second)
			_, err := s.Write(amqp.AppendHeartbeat(nil))
			must(t, err)
		}
		if n := published.Load(); n > 8 || c.Blocked() != "low on disk" {
			t.Errorf("%d messages of 64 kB are buffered, and the reason is %q", n, c.Blocked())
		}
		if err := <-failed; !strings.Contains(err.Error(), "heartbeats have stopped") {
			t.Errorf("silence gave %v", err)
		}
	})
}

func TestCallEndsAtTheReplyTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, ch := scripted(t, client.Config{ReplyTimeout: time.Minute})
		if _, err := ch.Call(&amqp.BasicQos{}); !errors.Is(err, client.ErrTimeout) {
			t.Errorf("got %v", err)
		}
	})
}

func TestBrokenFramesEndTheConnection(t *testing.T) {
	for want, frames := range map[string][]byte{
		"longer body":        delivery(1, 1, []byte("ab")),
		"announced a body":   delivery(1, 1<<40, nil),
		"method was due":     amqp.AppendBody(nil, 1, []byte("a"), 0),
		"basic.ack unasked":  amqp.AppendMethod(nil, 1, &amqp.BasicAck{DeliveryTag: 1}),
		"qos-ok unasked":     slices.Repeat(amqp.AppendMethod(nil, 1, &amqp.BasicQosOk{}), 2),
		"unknown frame type": []byte("HTTP/1.1 400"),
	} {
		s, c, _ := scripted(t, client.Config{})
		_, err := s.Write(frames)
		must(t, err)
		<-c.Done()
		if !strings.Contains(c.Err().Error(), want) {
			t.Errorf("got %v, want %s", c.Err(), want)
		}
	}
}
