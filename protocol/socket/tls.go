package socket

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// TLS describes one side's certificate and what it asks of clients.
type TLS struct {
	// The files are PEM. With no KeyFile, the key is in CertFile.
	CertFile, KeyFile, KeyPassword string
	// CAFile holds those who may sign a client's certificate.
	CAFile string
	// VerifyPeer requires a certificate of each client, or with
	// CertificateOptional only verifies one that is given.
	VerifyPeer, CertificateOptional bool
	// Depth is the most intermediate certificates in a client's chain; nil is any.
	Depth *int
	// Versions are those of package tls; none is 1.2 and 1.3.
	Versions []uint16
	// Ciphers are the only suites allowed; none is Go's choice.
	Ciphers []uint16
}

// config returns all that does not come from a file.
func (t TLS) config() (*tls.Config, error) {
	// A resumed session would skip the check against a CA file that has changed.
	c := &tls.Config{SessionTicketsDisabled: true, CipherSuites: t.Ciphers}
	switch {
	case t.CertFile == "":
		return nil, errors.New("no certificate is given: set certfile and keyfile")
	case !t.VerifyPeer:
	case t.CAFile == "":
		return nil, errors.New("verify_peer needs a cacertfile to verify clients against")
	case t.CertificateOptional:
		c.ClientAuth = tls.VerifyClientCertIfGiven
	default:
		c.ClientAuth = tls.RequireAndVerifyClientCert
	}
	versions, err := t.usableVersions()
	if err != nil {
		return nil, err
	}
	c.MinVersion, c.MaxVersion = slices.Min(versions), slices.Max(versions)
	c.VerifyConnection = func(s tls.ConnectionState) error {
		if !slices.Contains(versions, s.Version) {
			return fmt.Errorf("%s is not among the versions allowed", tls.VersionName(s.Version))
		}
		if t.Depth == nil || len(s.VerifiedChains) == 0 {
			return nil
		}
		for _, chain := range s.VerifiedChains {
			if len(chain)-2 <= *t.Depth {
				return nil
			}
		}
		return fmt.Errorf("the client's chain has more than %d intermediate certificates", *t.Depth)
	}
	return c, nil
}

// usableVersions leaves out those for which Ciphers has no suite.
func (t TLS) usableVersions() (usable []uint16, err error) {
	versions := t.Versions
	if len(versions) == 0 {
		versions = []uint16{tls.VersionTLS12, tls.VersionTLS13}
	}
	if len(t.Ciphers) == 0 {
		return versions, nil
	}
	for _, version := range versions {
		var left []string
		allowed := 0
		for _, suite := range suites() {
			if !slices.Contains(suite.SupportedVersions, version) {
				continue
			}
			if slices.Contains(t.Ciphers, suite.ID) {
				allowed++
			} else {
				left = append(left, suite.Name)
			}
		}
		if version == tls.VersionTLS13 && allowed > 0 && len(left) > 0 {
			return nil, fmt.Errorf("the ciphers of TLS 1.3 cannot be narrowed: add %s to the list, or list none of them to turn TLS 1.3 off",
				strings.Join(left, " and "))
		}
		if allowed > 0 {
			usable = append(usable, version)
		}
	}
	if len(usable) == 0 {
		return nil, errors.New("none of the ciphers listed works with the TLS versions allowed")
	}
	return usable, nil
}

func suites() []*tls.CipherSuite { return append(tls.CipherSuites(), tls.InsecureCipherSuites()...) }

// Cipher finds a suite by its standard name or by OpenSSL's.
func Cipher(name string) (id uint16, found bool) {
	for _, suite := range suites() {
		if strings.EqualFold(name, suite.Name) || strings.EqualFold(name, openSSLName(suite.Name)) {
			return suite.ID, true
		}
	}
	return 0, false
}

func openSSLName(standard string) string {
	if !strings.Contains(standard, "_WITH_") { // TLS 1.3 has one set of names
		return standard
	}
	return strings.NewReplacer(
		"TLS_RSA_WITH_", "", "TLS_", "", "WITH_", "", "AES_", "AES", "POLY1305_SHA256", "POLY1305",
		"3DES_EDE_CBC", "DES-CBC3", "RC4_128", "RC4", "_CBC", "", "_", "-",
	).Replace(standard)
}
