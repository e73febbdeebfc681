package socket

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/youmark/pkcs8"

	"github.com/leveret/leveret/conformance/testcert"
)

const patience = 20 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// check wants no error if phrase is empty.
func check(t *testing.T, rule string, err error, phrase string) {
	t.Helper()
	if (err != nil) != (phrase != "") || err != nil && !strings.Contains(err.Error(), phrase) {
		t.Errorf("%s: got %v, want %q", rule, err, phrase)
	}
}

func socketPair(t *testing.T) (client, server net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	client, err = net.Dial("tcp", l.Addr().String())
	must(t, err)
	server, err = l.Accept()
	must(t, errors.Join(err, l.Close()))
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

// newFiles saves an authority, and a server's pair that it has signed.
func newFiles(t *testing.T) (TLS, *testcert.Pair) {
	dir, ca := t.TempDir(), testcert.NewAuthority(t, "ca")
	o := TLS{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem"), CAFile: filepath.Join(dir, "ca.pem")}
	ca.Save(o.CAFile, "")
	ca.Issue("first").Save(o.CertFile, o.KeyFile)
	return o, ca
}

// shake returns the name on the server's certificate, and the server's error.
func shake(t *testing.T, c *Certificates, config *tls.Config) (name string, err error) {
	near, far := socketPair(t)
	client, done := tls.Client(near, config), make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.Copy(io.Discard, client) // it takes part until the server closes
	}()
	_, err = Prelude{TLS: c, Timeout: patience}.Run(context.Background(), far)
	must(t, far.Close())
	if <-done; err == nil {
		name = client.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	return name, err
}

func TestWhoGetsThroughTheHandshake(t *testing.T) {
	files, ca := newFiles(t)
	middle := ca.Authority("middle")
	known, stranger, far := ca.Issue("app"), testcert.NewAuthority(t, "ca").Issue("app"), middle.Issue("app")
	expired := ca.Sign(x509.Certificate{NotAfter: time.Now().Add(-time.Minute)})
	only := func(version uint16, suites ...uint16) *tls.Config {
		c := ca.Client()
		c.MinVersion, c.MaxVersion, c.CipherSuites = version, version, suites
		return c
	}
	const aes128, aes256 = tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
	for _, tc := range []struct {
		rule    string
		server  TLS
		client  *tls.Config
		failure string
	}{
		{"no certificate is asked for", TLS{}, ca.Client(), ""},
		{"one is required", TLS{VerifyPeer: true}, ca.Client(), "didn't provide a certificate"},
		{"a known one", TLS{VerifyPeer: true}, ca.Client(known), ""},
		{"another authority's", TLS{VerifyPeer: true}, ca.Client(stranger), "unknown authority"},
		{"an expired one", TLS{VerifyPeer: true}, ca.Client(expired), "expired"},
		{"an optional one may be absent", TLS{VerifyPeer: true, CertificateOptional: true}, ca.Client(), ""},
		{"but not false", TLS{VerifyPeer: true, CertificateOptional: true}, ca.Client(stranger), "unknown authority"},
		{"a chain within the depth", TLS{VerifyPeer: true, Depth: new(1)}, ca.Client(far, middle), ""},
		{"a chain past it", TLS{VerifyPeer: true, Depth: new(0)}, ca.Client(far, middle), "more than 0 intermediate"},
		{"1.2 by default", TLS{}, only(tls.VersionTLS12), ""},
		{"not 1.1 by default", TLS{}, only(tls.VersionTLS11), "unsupported versions"},
		{"1.3 alone", TLS{Versions: []uint16{tls.VersionTLS13}}, only(tls.VersionTLS12), "unsupported versions"},
		{"a gap in the versions", TLS{Versions: []uint16{tls.VersionTLS13, tls.VersionTLS11}}, only(tls.VersionTLS12), "not among the versions"},
		{"a listed cipher", TLS{Ciphers: []uint16{aes256}}, only(tls.VersionTLS12, aes256), ""},
		{"an unlisted one", TLS{Ciphers: []uint16{aes256}}, only(tls.VersionTLS12, aes128), "no cipher suite"},
		{"1.3 is no way round the list", TLS{Ciphers: []uint16{aes256}}, only(tls.VersionTLS13), "unsupported versions"},
	} {
		tc.server.CertFile, tc.server.KeyFile, tc.server.CAFile = files.CertFile, files.KeyFile, files.CAFile
		c, err := NewCertificates(tc.server, zerolog.Nop())
		must(t, err)
		_, err = shake(t, c, tc.client)
		check(t, tc.rule, err, tc.failure)
	}
}

func TestFilesAreReloaded(t *testing.T) {
	files, ca := newFiles(t)
	files.VerifyPeer = true
	var log strings.Builder
	c, err := NewCertificates(files, zerolog.New(&log))
	must(t, err)
	client := ca.Client(ca.Issue("app"))
	client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	want := func(name string, complaints int) {
		t.Helper()
		for range 2 {
			if got, err := shake(t, c, client); got != name || strings.Count(log.String(), "cannot reload") != complaints {
				t.Fatalf("got %q, %v; want %q and %d complaints in:\n%s", got, err, name, complaints, &log)
			}
		}
	}
	want("first", 0)
	second := ca.Sign(x509.Certificate{Subject: pkix.Name{CommonName: "second"}, IPAddresses: ca.Issue("").IPAddresses, NotAfter: time.Now().AddDate(1, 0, 0)})
	second.Save(files.CertFile, "") // its key is yet to come
	want("first", 1)
	second.Save(files.CertFile, files.KeyFile)
	want("second", 1)
	if !c.Expires().Equal(second.NotAfter) {
		t.Errorf("it expires at %v, want %v", c.Expires(), second.NotAfter)
	}
	must(t, os.Remove(files.CAFile))
	want("second", 2)
	next := testcert.NewAuthority(t, "next")
	must(t, os.WriteFile(files.CAFile, append(next.PEM(), ca.PEM()[:100]...), 0o600))
	want("second", 3)

	next.Save(files.CAFile, "")
	_, err = shake(t, c, client)
	check(t, "the old authority's client", err, "unknown authority")
	client = ca.Client(next.Issue("app"))
	want("second", 3)
}

func TestFormsOfFiles(t *testing.T) {
	write := func(path string, text []byte) { must(t, os.WriteFile(path, text, 0o600)) }
	read := func(path string) []byte {
		text, err := os.ReadFile(path)
		must(t, err)
		return text
	}
	modern := func(password string) func(*TLS, *testcert.Pair) {
		return func(o *TLS, ca *testcert.Pair) {
			pair := ca.Issue("first")
			der, err := pkcs8.MarshalPrivateKey(pair.Key, []byte("sesame"), nil)
			must(t, err)
			pair.Save(o.CertFile, "")
			write(o.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: der}))
			o.KeyPassword = password
		}
	}
	for _, tc := range []struct {
		rule    string
		change  func(o *TLS, ca *testcert.Pair)
		failure string
	}{
		{"both in one file", func(o *TLS, _ *testcert.Pair) {
			write(o.CertFile, append(read(o.KeyFile), read(o.CertFile)...))
			o.KeyFile = ""
		}, ""},
		{"saved by Notepad", func(o *TLS, _ *testcert.Pair) {
			write(o.CertFile, []byte("\uFEFF"+strings.ReplaceAll(string(read(o.CertFile)), "\n", "\r\n")))
		}, ""},
		{"the intermediate is in the CA file", func(o *TLS, ca *testcert.Pair) {
			middle := ca.Authority("middle")
			middle.Issue("first").Save(o.CertFile, o.KeyFile)
			write(o.CAFile, append(ca.PEM(), middle.PEM()...))
		}, ""},
		{"an encrypted key", modern("sesame"), ""},
		{"without its password", modern(""), "no password is given"},
		{"with a wrong one", modern("barley"), "cannot decrypt"},
		{"an older encrypted key", func(o *TLS, _ *testcert.Pair) {
			block, _ := pem.Decode(read(o.KeyFile))
			block, err := x509.EncryptPEMBlock(rand.Reader, block.Type, block.Bytes, []byte("sesame"), x509.PEMCipherAES256) //nolint:staticcheck // users have such keys
			must(t, err)
			write(o.KeyFile, pem.EncodeToMemory(block))
			o.KeyPassword = "sesame"
		}, ""},
		{"no certificate", func(o *TLS, _ *testcert.Pair) { o.CertFile = "" }, "no certificate is given"},
		{"a missing file", func(o *TLS, _ *testcert.Pair) { o.KeyFile += ".absent" }, "key.pem.absent"},
		{"DER", func(o *TLS, ca *testcert.Pair) { write(o.CAFile, ca.Raw) }, "ca.pem must hold whole certificates in PEM form"},
		{"the system's roots are not trusted with clients", func(o *TLS, _ *testcert.Pair) { o.VerifyPeer, o.CAFile = true, "" }, "needs a cacertfile"},
		{"some suites of 1.3", func(o *TLS, _ *testcert.Pair) { o.Ciphers = []uint16{tls.TLS_AES_256_GCM_SHA384} }, "cannot be narrowed"},
		{"no usable suite", func(o *TLS, _ *testcert.Pair) { o.Ciphers = []uint16{0} }, "none of the ciphers"},
	} {
		o, ca := newFiles(t)
		tc.change(&o, ca)
		c, err := NewCertificates(o, zerolog.Nop())
		if err == nil {
			_, err = shake(t, c, ca.Client())
		}
		check(t, tc.rule, err, tc.failure)
	}
}

func TestCipherNames(t *testing.T) {
	for name, want := range map[string]uint16{
		"ECDHE-RSA-AES256-GCM-SHA384":           tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
		"ECDHE-ECDSA-CHACHA20-POLY1305":         tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
		"ECDHE-RSA-AES128-SHA256":               tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256,
		"AES128-GCM-SHA256":                     tls.TLS_RSA_WITH_AES_128_GCM_SHA256,
		"TLS_CHACHA20_POLY1305_SHA256":          tls.TLS_CHACHA20_POLY1305_SHA256,
		"TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256": tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
		"DHE-RSA-AES256-GCM-SHA384":             0,
	} {
		if got, found := Cipher(name); got != want || found != (want != 0) {
			t.Errorf("%s is %s", name, tls.CipherSuiteName(got))
		}
	}
}
