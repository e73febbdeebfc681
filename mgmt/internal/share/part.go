package share

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

// Waiting for its client uses up a holder's credit, and each byte that moves
// earns some back. One that has none left is cut off, but only if others wait.
const (
	maxCredit     = 5 * time.Second
	creditPerByte = time.Microsecond // so a megabyte a second is fast enough
	// stride is the most that one timed write sends, so that credit is earned along the way.
	stride = 64 << 10
)

// errSlow ends the reads and writes of a request that has been cut off.
var errSlow = errors.New("the client moved under 1 MB a second, while other requests waited for the memory that it held")

// Part is what one request holds of a Share.
type Part struct {
	pool      *pool
	bytes     int64 // guarded by the pool's lock
	granted   chan struct{}
	interrupt func(writing bool)

	mu      sync.Mutex
	credit  time.Duration
	since   time.Time // when the read or write under way began, or zero
	writing bool
	cut     bool
}

func (p *Part) cutIfSlow() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.since.IsZero() && time.Since(p.since) > p.credit {
		p.cut = true
		p.interrupt(p.writing)
	}
}

// move times one read or write.
func (p *Part) move(writing bool, transfer func([]byte) (int, error), data []byte) (int, error) {
	p.mu.Lock()
	p.since = time.Now()
	p.writing = writing
	p.mu.Unlock()

	n, err := transfer(data)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.credit = min(max(p.credit-time.Since(p.since), 0)+time.Duration(n)*creditPerByte, maxCredit)
	p.since = time.Time{}
	if p.cut && err != nil && !errors.Is(err, io.EOF) {
		err = errSlow
	}
	return n, err
}

// Body returns the request's body, timed.
func (p *Part) Body(body io.ReadCloser) io.ReadCloser { return timedBody{body, p} }

type timedBody struct {
	io.ReadCloser
	part *Part
}

func (b timedBody) Read(data []byte) (int, error) { return b.part.move(false, b.ReadCloser.Read, data) }

// Writer returns the writer of the request's answer, timed.
func (p *Part) Writer(w http.ResponseWriter) http.ResponseWriter { return timedWriter{w, p} }

type timedWriter struct {
	http.ResponseWriter
	part *Part
}

func (w timedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w timedWriter) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		n, err = w.part.move(true, w.ResponseWriter.Write, data[written:min(written+stride, len(data))])
		written += n
	}
	return written, err
}
