package socket

import (
	"cmp"
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
)

func TestProxyHeader(t *testing.T) {
	const v2, v4 = "\r\n\r\n\x00\r\nQUIT\n", "\xC0\x00\x02\x07" + "\xC0\x00\x02\x01" + "\x30\x39\x16\x28"
	const early = "AMQP\x00\x00\x09\x01"
	for _, tc := range []struct{ rule, header, peer, failure string }{
		{"version 1", "PROXY TCP4 192.0.2.7 192.0.2.1 12345 5672\r\n", "192.0.2.7:12345", ""},
		{"IPv6", "PROXY TCP6 2001:db8::7 2001:db8::1 12345 5672\r\n", "[2001:db8::7]:12345", ""},
		{"no addresses", "PROXY UNKNOWN\r\n", "", ""},
		{"version 2", v2 + "\x21\x11\x00\x0C" + v4, "192.0.2.7:12345", ""},
		{"with more than a buffer of extras", v2 + "\x21\x11\x02\x0F" + v4 + "\x04\x02\x00" + strings.Repeat("\x00", 512), "192.0.2.7:12345", ""},
		{"the proxy's own connection", v2 + "\x20\x00\x00\x00", "", ""},
		{"whose addresses do not count", v2 + "\x20\x11\x00\x0C" + v4, "", ""},
		{"none", "", "", "requires one"},
		{"a bad address", "PROXY TCP4 shop 192.0.2.1 1 2\r\n", "", "PROXY header"},
		{"no end", "PROXY " + strings.Repeat("x", 200), "", "PROXY header"},
	} {
		client, sock := socketPair(t)
		_, err := io.WriteString(client, tc.header+early)
		must(t, err)
		stream, err := Prelude{Proxy: true, Timeout: patience}.Run(context.Background(), sock)
		if check(t, tc.rule, err, tc.failure); err != nil {
			continue
		}
		_, err = io.WriteString(client, "later")
		must(t, cmp.Or(err, client.Close()))
		rest, err := io.ReadAll(stream)
		if peer := stream.RemoteAddr().String(); peer != cmp.Or(tc.peer, client.LocalAddr().String()) || string(rest) != early+"later" {
			t.Errorf("%s: %s sent %q, %v", tc.rule, peer, rest, err)
		}
	}
}

func TestPreludeIsBounded(t *testing.T) {
	files, _ := newFiles(t)
	c, err := NewCertificates(files, zerolog.Nop())
	must(t, err)
	stopped, stop := context.WithCancel(context.Background())
	stop()
	for step, p := range map[string]Prelude{"PROXY header": {Proxy: true}, "TLS handshake": {TLS: c}} {
		_, silent := socketPair(t)
		p.Timeout = time.Millisecond
		_, err := p.Run(context.Background(), silent)
		check(t, "a silent client", err, step+" took longer than the limit of 1ms")
		_, silent = socketPair(t)
		p.Timeout = patience
		_, err = p.Run(stopped, silent)
		check(t, "a shutdown", err, "closed")
	}
}
