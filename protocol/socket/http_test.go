package socket

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
)

var testLimits = HTTPLimits{Header: 10 * time.Second, Stall: 30 * time.Second, Idle: time.Minute, Connections: 2}

// pipeListener lets a server run on virtual time.
type pipeListener struct {
	conns chan net.Conn
	once  sync.Once
}

func (l *pipeListener) Accept() (net.Conn, error) {
	if c, open := <-l.conns; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (l *pipeListener) Close() error   { l.once.Do(func() { close(l.conns) }); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func withServer(t *testing.T, name string, handler http.HandlerFunc, test func(t *testing.T, dial func(request string) net.Conn)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			l := &pipeListener{conns: make(chan net.Conn)}
			s := ServeHTTP(l, nil, handler, testLimits, zerolog.Nop())
			t.Cleanup(func() { must(t, s.Shutdown(context.Background())) })
			test(t, func(request string) net.Conn {
				client, server := net.Pipe()
				t.Cleanup(func() { _ = client.Close() })
				l.conns <- server
				go func() { _, _ = io.WriteString(client, request) }()
				synctest.Wait()
				return client
			})
		})
	})
}

func wantClosedAfter(t *testing.T, c net.Conn, want time.Duration, phrase string) {
	t.Helper()
	start := time.Now()
	must(t, c.SetReadDeadline(start.Add(time.Hour)))
	text, _ := io.ReadAll(c)
	if took := time.Since(start); took < want || took > want+time.Second || !strings.Contains(string(text), phrase) {
		t.Errorf("closed after %v with %q, want %v and %q", took, text, want, phrase)
	}
}

func TestHTTPLimits(t *testing.T) {
	const get, strides = "GET / HTTP/1.1\r\nHost: h\r\n\r\n", 20
	post := fmt.Sprintf("POST / HTTP/1.1\r\nHost: h\r\nConnection: close\r\nContent-Length: %d\r\n\r\n", strides*stride)
	count := func(w http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprint(w, n, err == nil)
	}
	withServer(t, "unfinished headers", count, func(t *testing.T, dial func(string) net.Conn) {
		wantClosedAfter(t, dial("GET / HTTP/1.1\r\n"), testLimits.Header, "")
	})
	withServer(t, "large headers", count, func(t *testing.T, dial func(string) net.Conn) {
		wantClosedAfter(t, dial("GET / HTTP/1.1\r\nCookie: "+strings.Repeat("x", 2*maxHeaderBytes)), 0, " 431 ")
	})
	withServer(t, "an idle connection", count, func(t *testing.T, dial func(string) net.Conn) {
		wantClosedAfter(t, dial(get), testLimits.Idle, " 200 ")
	})
	withServer(t, "too many connections", count, func(t *testing.T, dial func(string) net.Conn) {
		first, _ := dial(""), dial("")
		if n, err := dial(get).Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the third got %d bytes, %v", n, err)
		}
		must(t, first.Close())
		synctest.Wait()
		wantClosedAfter(t, dial(get), testLimits.Idle, " 200 ")
	})
	withServer(t, "a body that trickles", count, func(t *testing.T, dial func(string) net.Conn) {
		c := dial(post + "x")
		for range 4 {
			time.Sleep(testLimits.Stall / 5)
			_, err := io.WriteString(c, "x")
			must(t, err)
		}
		wantClosedAfter(t, c, testLimits.Stall/5, "5 false")
	})
	withServer(t, "a long body that keeps moving", count, func(t *testing.T, dial func(string) net.Conn) {
		c := dial(post)
		for range strides {
			time.Sleep(testLimits.Stall / 3)
			_, err := c.Write(make([]byte, stride))
			must(t, err)
		}
		wantClosedAfter(t, c, 0, fmt.Sprint(strides*stride, true))
	})
	slowExport := func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(5 * time.Minute):
			_, _ = w.Write(make([]byte, strides*stride))
		case <-r.Context().Done():
		}
	}
	for pause, whole := range map[time.Duration]bool{testLimits.Stall / 3: true, 2 * testLimits.Stall: false} {
		withServer(t, fmt.Sprint("an answer read with pauses of ", pause), slowExport, func(t *testing.T, dial func(string) net.Conn) {
			answer, err := http.ReadResponse(bufio.NewReader(dial(get)), nil)
			must(t, err)
			for i := 0; i < strides && err == nil; i++ {
				time.Sleep(pause)
				_, err = io.CopyN(io.Discard, answer.Body, stride)
			}
			if (err == nil) != whole {
				t.Errorf("reading ended with %v", err)
			}
		})
	}
}
