// Package testcert makes certificates for tests.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"testing"
	"time"
)

// Pair is a certificate and its key.
type Pair struct {
	*x509.Certificate
	Key *ecdsa.PrivateKey
	t   testing.TB
}

// NewAuthority returns a root.
func NewAuthority(t testing.TB, name string) *Pair { return (&Pair{t: t}).Authority(name) }

// Authority returns an authority that p has signed.
func (p *Pair) Authority(name string) *Pair {
	return p.Sign(x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
}

// Issue returns a certificate for a client, or for a server on 127.0.0.1.
func (p *Pair) Issue(name string) *Pair {
	return p.Sign(x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}})
}

// Sign makes a certificate that is valid now, unless the template says otherwise.
func (p *Pair) Sign(template x509.Certificate) *Pair {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	p.must(err)
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	}
	parent, signer := p.Certificate, p.Key
	if parent == nil {
		parent, signer = &template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, &template, parent, key.Public(), signer)
	p.must(err)
	certificate, err := x509.ParseCertificate(der)
	p.must(err)
	return &Pair{certificate, key, p.t}
}

// PEM returns the certificate.
func (p *Pair) PEM() []byte { return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Raw}) }

// Save writes the certificate, and the key unless keyFile is empty.
func (p *Pair) Save(certFile, keyFile string) {
	p.must(os.WriteFile(certFile, p.PEM(), 0o600))
	if keyFile != "" {
		der, err := x509.MarshalPKCS8PrivateKey(p.Key)
		p.must(err)
		p.must(os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600))
	}
}

// Client returns a client that trusts p, and presents chain whomever the server asks for.
func (p *Pair) Client(chain ...*Pair) *tls.Config {
	var own tls.Certificate
	for _, link := range chain {
		own.Certificate, own.PrivateKey = append(own.Certificate, link.Raw), chain[0].Key
	}
	c := &tls.Config{
		RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1",
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own, nil },
	}
	c.RootCAs.AddCert(p.Certificate)
	return c
}

func (p *Pair) must(err error) {
	if err != nil {
		p.t.Helper()
		p.t.Fatal(err)
	}
}
