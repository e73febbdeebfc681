package mesh

import (
	"crypto/tls"
	"io"
	"net"
	"testing"
	"time"
)

func TestOnlyTheSameSecretIsAdmitted(t *testing.T) {
	network := func(secret string) secure {
		n, err := Secure("127.0.0.1:0", secret)
		if err != nil {
			t.Fatal(err)
		}
		return n.(secure)
	}
	ours, theirs := network("ours"), network("theirs")
	trusting := theirs.config.Clone()
	trusting.VerifyConnection = nil
	anonymous := trusting.Clone()
	anonymous.Certificates = nil
	for name, c := range map[string]struct {
		client, server *tls.Config
		admitted       bool
	}{
		"the same secret":              {network("ours").config, ours.config, true},
		"a client with another":        {trusting, ours.config, false},
		"a server with another":        {ours.config, trusting, false},
		"a client with no certificate": {anonymous, ours.config, false},
		"no TLS":                       {nil, ours.config, false},
	} {
		t.Run(name, func(t *testing.T) {
			listener, err := secure{"127.0.0.1:0", c.server}.Listen()
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = listener.Close() }()
			go func() {
				conn, err := net.Dial("tcp", listener.Addr().String())
				if err != nil {
					return
				}
				if c.client != nil {
					conn = tls.Client(conn, c.client)
				}
				defer func() { _ = conn.Close() }()
				_, _ = conn.Write([]byte("greetings"))
				_, _ = io.Copy(io.Discard, conn)
			}()
			conn, err := listener.Accept()
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = conn.Close() }()
			_ = conn.SetDeadline(time.Now().Add(time.Minute))
			if _, err = conn.Read(make([]byte, 1)); (err == nil) != c.admitted {
				t.Errorf("the first read gives %v", err)
			}
		})
	}
}
