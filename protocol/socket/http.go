package socket

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

const (
	maxHeaderBytes = 64 << 10
	// stride is how much of a body must move within HTTPLimits.Stall.
	stride = 64 << 10
)

// HTTPLimits bounds what a slow or idle client can hold. A request has no limit
// as a whole, so a large import or export lasts as long as it keeps moving.
type HTTPLimits struct {
	// Header is the time for the TLS handshake, and again for a request's headers.
	Header time.Duration
	// Stall is the time for each 64 KiB of a body, in either direction.
	Stall time.Duration
	// Idle is the time between requests.
	Idle        time.Duration
	Connections int64
}

// HTTPServer serves one listener.
type HTTPServer struct {
	server *http.Server
	served sync.WaitGroup
}

// ServeHTTP serves l in the background, with TLS unless certificates is nil.
func ServeHTTP(l net.Listener, certificates *Certificates, handler http.Handler, limits HTTPLimits, logger zerolog.Logger) *HTTPServer {
	var open atomic.Int64
	rarely := logger.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	s := &HTTPServer{server: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			paced := *r // the server looks at the body of its own request afterwards
			paced.Body = &pacedBody{ReadCloser: r.Body, control: http.NewResponseController(w), stall: limits.Stall}
			handler.ServeHTTP(w, &paced)
		}),
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: limits.Header, ReadTimeout: limits.Header + limits.Stall, IdleTimeout: limits.Idle,
		ErrorLog: log.New(serverLog{logger}, "", 0),
		ConnState: func(c net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				open.Add(-1)
			} else if state == http.StateNew && open.Add(1) > limits.Connections {
				rarely.Warn().Err(c.Close()).Int64("limit", limits.Connections).Msg("too many HTTP connections: new ones are closed")
			}
		},
	}}
	l = pacedListener{l, limits.Stall}
	if certificates != nil {
		l = tls.NewListener(l, certificates.Config())
	}
	s.served.Go(func() {
		if err := s.server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			logger.Error().Err(err).Stringer("address", l.Addr()).Msg("an HTTP listener has stopped")
		}
	})
	return s
}

// Shutdown closes the listener, and cuts off the requests that outlast ctx.
// Their handlers may still be running when it returns.
func (s *HTTPServer) Shutdown(ctx context.Context) error {
	err := s.server.Shutdown(ctx)
	if ctx.Err() != nil {
		err = s.server.Close()
	}
	s.served.Wait()
	return err
}

type serverLog struct{ zerolog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	level := zerolog.WarnLevel
	if strings.HasSuffix(text, ": EOF") { // a TCP health check on a TLS port
		level = zerolog.DebugLevel
	}
	l.WithLevel(level).Msg(text)
	return len(line), nil
}

// pacedBody moves the read deadline on after each stride.
type pacedBody struct {
	io.ReadCloser
	control *http.ResponseController
	stall   time.Duration
	owed    int // bytes until the deadline moves
}

func (b *pacedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.owed -= n
	// Not at the end, where a deadline would cancel a request that is only slow to answer.
	if b.owed < 0 && err == nil {
		b.owed = stride
		err = b.control.SetReadDeadline(time.Now().Add(b.stall))
	}
	return n, err
}

type pacedListener struct {
	net.Listener
	stall time.Duration
}

func (l pacedListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &pacedConn{Conn: c, stall: l.stall}, nil
}

// pacedConn gives each stride that it writes a deadline of its own.
type pacedConn struct {
	net.Conn
	stall   time.Duration
	stalled atomic.Bool // so that the goodbye of TLS does not wait again
}

func (c *pacedConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		if c.stalled.Load() {
			return written, io.ErrClosedPipe
		}
		n := 0
		err = c.SetWriteDeadline(time.Now().Add(c.stall))
		if err == nil {
			n, err = c.Conn.Write(p[written:min(written+stride, len(p))])
		}
		written += n
		c.stalled.Store(err != nil)
	}
	return written, err
}

func (c *pacedConn) CloseWrite() error { return closeWrite(c.Conn) }
