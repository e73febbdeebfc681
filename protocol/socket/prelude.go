package socket

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// Prelude is what a client goes through before its protocol starts.
type Prelude struct {
	// Proxy requires a PROXY header, of either version.
	Proxy bool
	// TLS may be nil.
	TLS *Certificates
	// Timeout is for both together.
	Timeout time.Duration
}

// Run returns the stream that carries the protocol, and gives up once ctx ends.
// After an error, the caller closes sock.
func (p Prelude) Run(ctx context.Context, sock net.Conn) (net.Conn, error) {
	if !p.Proxy && p.TLS == nil {
		return sock, nil
	}
	if err := sock.SetDeadline(time.Now().Add(p.Timeout)); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = sock.Close() })()
	stream := sock
	if p.Proxy {
		var err error
		if stream, err = readProxyHeader(sock); err != nil {
			return nil, p.explain("PROXY header", err)
		}
	}
	if p.TLS != nil {
		secure := tls.Server(stream, p.TLS.Config())
		if err := secure.Handshake(); err != nil {
			return nil, p.explain("TLS handshake", err)
		}
		stream = secure
	}
	return stream, sock.SetDeadline(time.Time{})
}

func (p Prelude) explain(step string, err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the %s took longer than the limit of %v", step, p.Timeout)
	}
	return fmt.Errorf("%s: %w", step, err)
}

// closeWrite ends the stream that goes to the client, if sock can do that alone.
func closeWrite(sock net.Conn) error {
	if half, ok := sock.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
