package socket

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"hash"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/youmark/pkcs8"

	"github.com/leveret/leveret/internal/textfile"
)

const maxPEMBytes = 4 << 20

// Certificates follows the files that a TLS names. It reads them for each
// handshake, which costs far less than the handshake does, and so needs no
// signal and no watcher, however the files are replaced.
type Certificates struct {
	options TLS
	base    *tls.Config
	log     zerolog.Logger

	mu      sync.Mutex
	current *tls.Config
	seen    [sha256.Size]byte // what the files held when last read, good or bad
}

// NewCertificates fails unless the files are usable now.
func NewCertificates(t TLS, log zerolog.Logger) (*Certificates, error) {
	base, err := t.config()
	if err != nil {
		return nil, err
	}
	t.KeyFile = cmp.Or(t.KeyFile, t.CertFile)
	c := &Certificates{options: t, base: base, log: log}
	if _, err := c.refresh(); err != nil {
		return nil, err
	}
	return c, nil
}

// Config is for a server.
func (c *Certificates) Config() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return c.latest(), nil }}
}

// Expires returns the end of the certificate that a client would get now.
func (c *Certificates) Expires() time.Time { return c.latest().Certificates[0].Leaf.NotAfter }

func (c *Certificates) latest() *tls.Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	if changed, err := c.refresh(); err != nil {
		c.log.Error().Err(err).Msg("cannot reload the TLS files; the last good ones stay in use")
	} else if changed {
		c.log.Info().Str("file", c.options.CertFile).Time("expires", c.current.Certificates[0].Leaf.NotAfter).Msg("reloaded the TLS files")
	}
	return c.current
}

// refresh reports each state of the files only once. It needs c.mu held.
func (c *Certificates) refresh() (changed bool, err error) {
	files := fileReader{sum: sha256.New()}
	chain := files.read(c.options.CertFile)
	key := files.read(c.options.KeyFile)
	var authorities []byte
	if c.options.CAFile != "" {
		authorities = files.read(c.options.CAFile)
	}
	seen := [sha256.Size]byte(files.sum.Sum(nil))
	if seen == c.seen {
		return false, nil
	}
	c.seen = seen
	if files.err != nil {
		return false, files.err
	}
	config, err := c.parse(chain, key, authorities)
	if err != nil {
		return false, err
	}
	c.current = config
	return true, nil
}

// fileReader keeps its first error, and a hash of all that it has met, errors included.
type fileReader struct {
	sum hash.Hash
	err error
}

func (r *fileReader) read(path string) []byte {
	text, err := textfile.ReadRaw(path, maxPEMBytes)
	_, _ = fmt.Fprintln(r.sum, len(text), err) // a hash takes anything
	r.sum.Write(text)
	r.err = cmp.Or(r.err, err)
	if decoded, err := textfile.Decode(text); err == nil {
		return decoded
	}
	return text // most likely DER, for which parse has the better message
}

func (c *Certificates) parse(chain, key, authorities []byte) (*tls.Config, error) {
	o := &c.options
	config := c.base.Clone()
	key, err := decryptKey(key, o.KeyPassword)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.KeyFile, err)
	}
	if _, err := parseCertificates(o.CertFile, chain); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", o.CertFile, o.KeyFile, err)
	}
	if o.CAFile != "" {
		issuers, err := parseCertificates(o.CAFile, authorities)
		if err != nil {
			return nil, err
		}
		config.ClientCAs = x509.NewCertPool()
		for _, issuer := range issuers {
			config.ClientCAs.AddCert(issuer)
		}
		if len(pair.Certificate) == 1 {
			pair.Certificate = append(pair.Certificate, intermediates(pair.Leaf, issuers)...)
		}
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

// parseCertificates refuses a file that is only half written.
func parseCertificates(path string, text []byte) (all []*x509.Certificate, err error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificate, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			all = append(all, certificate)
		}
	}
	if len(all) == 0 || len(all) != bytes.Count(text, []byte("-----BEGIN CERTIFICATE")) {
		return nil, fmt.Errorf("%s must hold whole certificates in PEM form", path)
	}
	return all, nil
}

// intermediates completes a chain from the CA file, where RabbitMQ's users keep it.
func intermediates(leaf *x509.Certificate, issuers []*x509.Certificate) (chain [][]byte) {
	for range issuers { // no chain is longer, even if they sign each other in a circle
		i := slices.IndexFunc(issuers, func(issuer *x509.Certificate) bool {
			isRoot := bytes.Equal(issuer.RawSubject, issuer.RawIssuer)
			return !isRoot && bytes.Equal(leaf.RawIssuer, issuer.RawSubject) && leaf.CheckSignatureFrom(issuer) == nil
		})
		if i < 0 {
			break
		}
		leaf = issuers[i]
		chain = append(chain, leaf.Raw)
	}
	return chain
}

// decryptKey returns text itself unless it holds an encrypted key.
func decryptKey(text []byte, password string) ([]byte, error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		var err error
		switch modern := block.Type == "ENCRYPTED PRIVATE KEY"; {
		case !modern && block.Headers["DEK-Info"] == "":
			continue
		case password == "":
			return nil, errors.New("the key is encrypted, and no password is given")
		case modern:
			var key any
			key, err = pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(password))
			if err == nil {
				block.Bytes, err = x509.MarshalPKCS8PrivateKey(key)
			}
		default:
			block.Bytes, err = x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // older OpenSSL writes this form
		}
		if err != nil {
			return nil, fmt.Errorf("cannot decrypt the key: %w", err)
		}
		return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: block.Bytes}), nil
	}
	return text, nil
}
