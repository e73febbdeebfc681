package socket

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	"github.com/leveret/leveret/internal/textfile"
)

const maxClientFileBytes = 4 << 20

// ClientTLS is how the node connects to another broker.
type ClientTLS struct {
	// CAFile is empty for the system's authorities.
	CAFile, CertFile, KeyFile, KeyPassword string
	// ServerName is empty if the certificate may be for any name.
	ServerName string
	Unverified bool
}

// Config reads the files. They are named by a remote user, so an error says
// nothing of what one holds, nor whether it exists.
func (c ClientTLS) Config() (*tls.Config, error) {
	config := &tls.Config{ServerName: c.ServerName, InsecureSkipVerify: c.Unverified || c.ServerName == ""}
	if c.CAFile != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(readPlainFile(c.CAFile)) {
			return nil, fmt.Errorf("%q is not a readable file of certificates in PEM form", c.CAFile)
		}
	}
	if c.CertFile != "" {
		key, _ := decryptKey(readPlainFile(c.KeyFile), c.KeyPassword) // without it there is no pair
		pair, err := tls.X509KeyPair(readPlainFile(c.CertFile), key)
		if err != nil {
			return nil, fmt.Errorf("%q and %q are not a readable certificate and its key in PEM form, or the key's password is wrong", c.CertFile, c.KeyFile)
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	if !c.Unverified && c.ServerName == "" {
		// Go checks the chain only together with a name, so here it is checked alone.
		config.VerifyConnection = func(s tls.ConnectionState) error {
			between := x509.NewCertPool()
			for _, certificate := range s.PeerCertificates[1:] {
				between.AddCert(certificate)
			}
			_, err := s.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: config.RootCAs, Intermediates: between})
			return err
		}
	}
	return config, nil
}

// readPlainFile gives nothing for a pipe or a device, whose read might never end.
func readPlainFile(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	text, _ := textfile.ReadRaw(path, maxClientFileBytes)
	return text
}
