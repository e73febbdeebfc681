package mesh

import (
	"context"
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
	"net"
	"time"
)

// Network carries connections between nodes, and admits only those of one cluster's secret.
type Network interface {
	Listen() (net.Listener, error)
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// keyRounds slows the guessing of a weak secret from the certificate, which anyone may ask for.
const keyRounds = 100_000

// ErrWrongSecret is why a peer is turned away in the handshake.
var ErrWrongSecret = errors.New("the peer does not have the same cluster secret")

type secure struct {
	address string
	config  *tls.Config
}

// Secure returns TCP under TLS 1.3. Every node derives the same key from the
// secret, and each end proves in the handshake that it has it.
func Secure(listen, secret string) (Network, error) {
	seed, err := pbkdf2.Key(sha256.New, secret, []byte("leveret cluster key"), keyRounds, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	public := key.Public().(ed25519.PublicKey)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Unix(1<<32, 0)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		Certificates:                []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		ClientAuth:                  tls.RequireAnyClientCert,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		InsecureSkipVerify:          true, //nolint:gosec // VerifyConnection pins the key instead
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !public.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrWrongSecret
			}
			return nil
		},
	}
	return secure{address: listen, config: config}, nil
}

func (s secure) Listen() (net.Listener, error) {
	listener, err := net.Listen("tcp", s.address)
	if err != nil {
		return nil, err
	}
	return secureListener{Listener: listener, config: s.config}, nil
}

type secureListener struct {
	net.Listener
	config *tls.Config
}

func (l secureListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return newSecureConn(conn, l.config, tls.Server), nil
}

func (s secure) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	secured := newSecureConn(conn, s.config, tls.Client)
	if err := secured.HandshakeContext(ctx); err != nil {
		hangUp(secured)
		return nil, err
	}
	return secured, nil
}
