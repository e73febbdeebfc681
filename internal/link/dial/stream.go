package dial

import (
	"bufio"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/amqp"
)

const (
	readBytes = 64 << 10
	// maxUnsentBytes is what may gather while a write is under way.
	maxUnsentBytes = 256 << 10
	// maxUntakenBytes of delivered bodies may wait in the library.
	maxUntakenBytes = 16 << 20

	frameHeadBytes = 7 // type, channel and size
	flushTimeout   = time.Second
)

var errSilent = errors.New("the broker's heartbeats have stopped")

// stream lies between the library and the socket. The library makes a system
// call for each publish and for each 4 kB that it reads, which would be most of
// what a link costs.
type stream struct {
	sock net.Conn
	raw  net.Conn // under TLS, whose own Close waits to write
	// patience is how long the broker may be silent, or 0.
	patience atomic.Int64

	// The reader's own.
	in        *bufio.Reader
	frameLeft int

	mu      sync.Mutex
	changed sync.Cond
	failure error
	unsent  []byte
	spare   []byte
	writing bool
	orderer *orderer // or nil
	// untaken counts only while bounded.
	bounded, dropping bool
	untaken           int
}

func newStream(sock, raw net.Conn) *stream {
	s := &stream{sock: sock, raw: raw}
	s.in, s.changed.L = bufio.NewReaderSize(patientReader{s}, readBytes), &s.mu
	return s
}

// SetReadDeadline keeps only the span. The library stops moving its deadline
// while a write waits, and would take a broker that blocks publishers for dead.
func (s *stream) SetReadDeadline(t time.Time) error {
	s.patience.Store(int64(max(time.Until(t), time.Second)))
	return nil
}

type patientReader struct{ *stream }

func (r patientReader) Read(p []byte) (int, error) {
	if patience := r.patience.Load(); patience > 0 {
		_ = r.sock.SetReadDeadline(time.Now().Add(time.Duration(patience))) // fails only on a closed socket, as will the read
	}
	n, err := r.sock.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errSilent
	}
	return n, err
}

// Read gives at most one frame, so that it can wait between two messages.
func (s *stream) Read(p []byte) (n int, err error) {
	for s.frameLeft == 0 && err == nil {
		err = s.beginFrame()
	}
	if err == nil {
		n, err = s.in.Read(p[:min(len(p), s.frameLeft)])
		s.frameLeft -= n
	}
	if err != nil {
		s.cut(err) // the library cannot shut down while a publish waits
	}
	return n, err
}

func (s *stream) beginFrame() error {
	head, err := s.in.Peek(frameHeadBytes)
	if err != nil {
		return err
	}
	kind, channel, size := head[0], binary.BigEndian.Uint16(head[1:]), int(binary.BigEndian.Uint32(head[3:]))
	s.mu.Lock()
	for kind == byte(amqp.FrameMethod) && s.untaken > maxUntakenBytes && s.failure == nil {
		s.changed.Wait()
	}
	if s.bounded && kind == byte(amqp.FrameBody) {
		s.untaken += size
	}
	drop := s.dropping && channel != 0
	s.mu.Unlock()
	if size += frameHeadBytes + 1; drop {
		_, err = s.in.Discard(size)
	} else {
		s.frameLeft = size
	}
	return err
}

func (s *stream) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	s.changed.Broadcast()
}

func (s *stream) bound(on bool) { s.change(func() { s.bounded, s.untaken = on, 0 }) }

func (s *stream) taken(bytes int) { s.change(func() { s.untaken = max(s.untaken-bytes, 0) }) }

// dropDeliveries lets through only what concerns the connection itself.
func (s *stream) dropDeliveries() {
	s.change(func() { s.dropping, s.bounded, s.untaken = true, false, 0 })
}

// Write returns before the bytes are sent. Those that come meanwhile go together.
func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.unsent) >= maxUnsentBytes && s.failure == nil {
		s.changed.Wait()
	}
	if s.failure != nil {
		return 0, s.failure
	}
	if s.orderer != nil {
		s.unsent = s.orderer.append(s.unsent, p)
	} else {
		s.unsent = append(s.unsent, p...)
	}
	if !s.writing {
		s.writing = true
		go s.send()
	}
	return len(p), nil
}

func (s *stream) send() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.unsent) > 0 && s.failure == nil {
		batch := s.unsent
		s.unsent = s.spare[:0]
		s.changed.Broadcast()
		s.mu.Unlock()
		_, err := s.sock.Write(batch)
		s.mu.Lock()
		if s.spare = batch; s.failure == nil {
			s.failure = err
		}
	}
	s.writing = false
	s.changed.Broadcast()
}

// Close gives the last write, such as the answer to the broker's close, a moment to leave.
func (s *stream) Close() error {
	defer time.AfterFunc(flushTimeout, func() { s.cut(net.ErrClosed) }).Stop()
	s.mu.Lock()
	for s.writing && s.failure == nil {
		s.changed.Wait()
	}
	s.mu.Unlock()
	s.cut(net.ErrClosed)
	return nil
}

func (s *stream) cut(cause error) {
	s.change(func() {
		if s.failure == nil {
			s.failure = cause
		}
	})
	_ = s.raw.Close() // it may be closed already
}
