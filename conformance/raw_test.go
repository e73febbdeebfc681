package conformance

import (
	"bufio"
	"errors"
	"net"
	"os"
	"testing"
	"time"
)

const protocolHeader = "AMQP\x00\x00\x09\x01"

// A raw is a client that sends exactly the bytes it is told to, and shows every
// frame that comes back. It starts no goroutine and answers nothing by itself.
type raw struct {
	t        *testing.T
	broker   broker
	conn     net.Conn
	in       *bufio.Reader
	frameMax int // checked on every frame read, once it is not 0
}

// tuning is the arguments of connection.tune and tune-ok.
type tuning struct {
	channelMax uint16
	frameMax   uint32
	heartbeat  uint16
}

var (
	usualTuning = tuning{channelMax: 2047, frameMax: 131072}

	usualCapabilities = fields{
		"authentication_failure_close": field('t', true),
		"consumer_cancel_notify":       field('t', true),
	}
)

// socket connects and sends nothing.
func (b broker) socket(t *testing.T) *raw {
	t.Helper()
	conn, err := net.DialTimeout("tcp", b.address(), patience)
	must(t, err)
	return newRaw(t, b, conn)
}

func newRaw(t *testing.T, b broker, conn net.Conn) *raw {
	t.Cleanup(func() { _ = conn.Close() }) // the test may have closed it
	return &raw{t: t, broker: b, conn: conn, in: bufio.NewReader(conn)}
}

// dialRaw returns an open connection to the shared broker, with channel 1 open.
func dialRaw(t *testing.T) *raw {
	t.Helper()
	return shared.socket(t).handshake(usualCapabilities, usualTuning)
}

func (r *raw) handshake(capabilities fields, tune tuning) *raw {
	r.t.Helper()
	r.greet()
	r.login(capabilities, r.broker.uri.Password)
	r.tune(tune)
	r.open()
	return r
}

// greet sends the protocol header and returns the arguments of connection.start.
func (r *raw) greet() *decoder {
	r.t.Helper()
	r.write([]byte(protocolHeader))
	return r.expect(0, connectionStart)
}

func (r *raw) login(capabilities fields, password string) {
	r.t.Helper()
	r.send(0, connectionStartOk, fields{"capabilities": field('F', capabilities)},
		"PLAIN", longstr("\x00"+r.broker.uri.Username+"\x00"+password), "en_US")
}

// tune answers connection.tune and returns what it offered.
func (r *raw) tune(answer tuning) tuning {
	r.t.Helper()
	d := r.expect(0, connectionTune)
	r.send(0, connectionTuneOk, answer)
	r.frameMax = int(answer.frameMax)
	return tuning{d.uint16(), d.uint32(), d.uint16()}
}

// open opens the vhost and channel 1.
func (r *raw) open() {
	r.t.Helper()
	r.send(0, connectionOpen, r.broker.uri.Vhost, "", false)
	r.expect(0, connectionOpenOk)
	r.openChannel(1)
}

func (r *raw) openChannel(channel uint16) {
	r.t.Helper()
	r.send(channel, channelOpen, "")
	r.expect(channel, channelOpenOk)
}

// write sends frames and bytes in a single write.
func (r *raw) write(values ...any) {
	r.t.Helper()
	must(r.t, r.conn.SetWriteDeadline(time.Now().Add(patience)))
	_, err := r.conn.Write(encode(values...))
	must(r.t, err)
}

func (r *raw) send(channel uint16, m method, args ...any) {
	r.t.Helper()
	r.write(methodFrame(channel, m, args...))
}

func (r *raw) tryRead() (frame, error) {
	if err := r.conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return frame{}, err
	}
	return readFrame(r.in)
}

// read returns the next frame that is not a heartbeat.
func (r *raw) read() frame {
	r.t.Helper()
	for {
		f, err := r.tryRead()
		if err != nil {
			r.t.Fatalf("reading a frame: %v", err)
		}
		if size := len(f.payload) + frameOverhead; r.frameMax != 0 && size > r.frameMax {
			r.t.Fatalf("got a frame of %d bytes with frame_max %d", size, r.frameMax)
		}
		if f.kind != frameHeartbeat {
			return f
		}
	}
}

// expect reads a frame, which must be the given method, and returns its arguments.
func (r *raw) expect(channel uint16, m method) *decoder {
	r.t.Helper()
	f := r.read()
	if f.channel != channel || f.method() != m {
		r.t.Fatalf("got %v, want method %v on channel %d", f, m, channel)
	}
	return f.args()
}

// roundTrip shows that the channel is alive and that nothing else was on its way.
func (r *raw) roundTrip(channel uint16) {
	r.t.Helper()
	r.send(channel, channelFlow, true)
	r.expect(channel, channelFlowOk)
}

// wantClose reads a frame, which must be the given close. It does not answer.
func (r *raw) wantClose(want closure) {
	r.t.Helper()
	f := r.read()
	got, ok := f.closure()
	if !ok {
		r.t.Fatalf("got %v, want %v", f, want)
	}
	got.check(r.t, want)
}

// wantHangUp waits for the broker to close the socket with only heartbeats before.
func (r *raw) wantHangUp() {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; {
		f, err := r.tryRead()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) || time.Now().After(deadline):
			r.t.Fatal("the socket is still open")
		case err != nil:
			return
		case f.kind != frameHeartbeat:
			r.t.Fatalf("got %v, want the socket closed", f)
		}
	}
}

// tempQueue declares an exclusive queue, which goes with the connection.
func (r *raw) tempQueue() string {
	r.t.Helper()
	r.write(declareFrame(1, "", fields{}))
	return r.expect(1, queueDeclareOk).shortstr()
}

// declareFrame declares an exclusive queue.
func declareFrame(channel uint16, name string, args fields) frame {
	return methodFrame(channel, queueDeclare, reserved, name, bits(false, false, true), args)
}

// passiveFrame declares a queue passively.
func passiveFrame(channel uint16, name string) frame {
	return methodFrame(channel, queueDeclare, reserved, name, bits(true), fields{})
}

// publishFrame begins a publish through the default exchange.
func publishFrame(channel uint16, key string) frame {
	return methodFrame(channel, basicPublish, reserved, "", key, bits())
}

// closeFrame is a client's orderly channel.close or, on channel 0, connection.close.
func closeFrame(channel uint16) frame {
	m := channelClose
	if channel == 0 {
		m = connectionClose
	}
	return methodFrame(channel, m, uint16(200), "OK", noMethod)
}

// publishBytes is a whole publish, in frames small enough for any frame_max.
func publishBytes(channel uint16, key string, properties []byte, body string) []byte {
	b := encode(publishFrame(channel, key), headerFrame(channel, len(body), properties))
	for body != "" {
		n := min(len(body), 4096-frameOverhead)
		b, body = append(b, encode(bodyFrame(channel, body[:n]))...), body[n:]
	}
	return b
}

func consumeFrame(channel uint16, queue, tag string, noAck bool) frame {
	return methodFrame(channel, basicConsume, reserved, queue, tag, bits(false, noAck), fields{})
}

// content reads a header and its body, which must be the very next frames.
func (r *raw) content(channel uint16) (properties []byte, body string) {
	r.t.Helper()
	f := r.read()
	if f.kind != frameHeader || f.channel != channel {
		r.t.Fatalf("got %v, want a content header on channel %d", f, channel)
	}
	d := &decoder{f.payload}
	if class, weight := d.uint16(), d.uint16(); class != 60 || weight != 0 {
		r.t.Fatalf("content header has class %d and weight %d, want 60 and 0", class, weight)
	}
	size := int(d.uint64())
	var b []byte
	for len(b) < size {
		f := r.read()
		if f.kind != frameBody || f.channel != channel || len(b)+len(f.payload) > size {
			r.t.Fatalf("got %v, want up to %d more bytes of body on channel %d", f, size-len(b), channel)
		}
		b = append(b, f.payload...)
	}
	return d.rest, string(b)
}

// get takes a message on channel 1, with no ack to follow.
func (r *raw) get(queue string) (properties []byte, body string) {
	r.t.Helper()
	r.send(1, basicGet, reserved, queue, true)
	r.expect(1, basicGetOk)
	return r.content(1)
}

// wantEmpty checks on channel 1 that the queue has no message ready.
func (r *raw) wantEmpty(queue string) {
	r.t.Helper()
	r.send(1, basicGet, reserved, queue, true)
	r.expect(1, basicGetEmpty)
}
