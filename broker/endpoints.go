package broker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt"
	"github.com/leveret/leveret/protocol/socket"
)

// RabbitMQ's names for what a listener speaks.
const (
	amqpProtocol       = "amqp"
	amqpsProtocol      = "amqp/ssl"
	httpProtocol       = "http"
	httpsProtocol      = "https"
	metricsProtocol    = "http/prometheus"
	metricsTLSProtocol = "https/prometheus"
)

// endpoint is where a listener is, whenever the app runs.
type endpoint struct {
	protocol, title  string
	network, address string
	certificates     *socket.Certificates // or nil
	// bound is set by the first start, and later ones take the same port.
	bound *net.TCPAddr
}

func (c *Config) endpoints() (all []*endpoint, err error) {
	needsCertificate := len(auth.Offered(c.Login, false)) == 0
	if needsCertificate && !c.AMQPTLS.VerifyPeer {
		return nil, errors.New("no one could log in: EXTERNAL is the only mechanism, and it needs ssl_options.verify = verify_peer")
	}
	for _, kind := range []struct {
		protocol, title, addresses string
		tls                        *socket.TLS
	}{
		{amqpProtocol, "AMQP", c.AMQPListen, nil},
		{amqpsProtocol, "AMQP over TLS", c.AMQPSListen, &c.AMQPTLS},
		{httpProtocol, "HTTP", c.HTTPListen, nil},
		{httpsProtocol, "HTTPS", c.HTTPSListen, &c.HTTPTLS},
		{metricsProtocol, "metrics", c.MetricsListen, nil},
		{metricsTLSProtocol, "metrics over TLS", c.MetricsTLSListen, &c.MetricsTLS},
	} {
		if cmp.Or(kind.addresses, None) == None {
			continue
		}
		var certificates *socket.Certificates
		if kind.tls != nil {
			certificates, err = c.certificates(*kind.tls)
			if err != nil {
				return nil, fmt.Errorf("cannot serve %s: %w", kind.title, err)
			}
		}
		addresses := strings.Split(kind.addresses, ",")
		for _, address := range addresses {
			all = append(all, &endpoint{
				protocol: kind.protocol, title: kind.title, network: network(address, addresses), address: address, certificates: certificates,
			})
		}
	}
	return all, nil
}

// certificates lends the AMQP listener's to one that has none of its own.
func (c *Config) certificates(t socket.TLS) (*socket.Certificates, error) {
	if t.CertFile == "" && t.KeyFile == "" {
		t.CertFile = c.AMQPTLS.CertFile
		t.KeyFile = c.AMQPTLS.KeyFile
		t.KeyPassword = c.AMQPTLS.KeyPassword
		t.CAFile = cmp.Or(t.CAFile, c.AMQPTLS.CAFile)
	}
	return socket.NewCertificates(t, c.Log)
}

// network keeps 0.0.0.0 to IPv4, and [::] to IPv6 if both are listed. Go would
// have each of them take both.
func network(address string, all []string) string {
	switch a, err := netip.ParseAddrPort(address); {
	case err != nil:
	case a.Addr().Is4():
		return "tcp4"
	case slices.Contains(all, fmt.Sprintf("0.0.0.0:%d", a.Port())):
		return "tcp6"
	}
	return "tcp"
}

func (e *endpoint) listen() (*net.TCPListener, error) {
	address := e.address
	if e.bound != nil {
		address = e.bound.String()
	}
	l, err := net.Listen(e.network, address)
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = failed.Err // without the address, which the message below has
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen for %s on %s: %w", e.title, address, err)
	}
	if e.bound == nil {
		e.bound = l.Addr().(*net.TCPAddr)
	}
	return l.(*net.TCPListener), nil
}

// announce uses RabbitMQ's words, which Testcontainers waits for.
func (e *endpoint) announce(log zerolog.Logger) {
	kind := "TCP"
	if e.certificates != nil {
		kind = "TLS (SSL)"
	}
	log.Info().Str("protocol", e.protocol).Stringer("address", e.bound).Msgf("started %s listener on %s", kind, e.bound)
}

func (a *app) describeListeners() (all []mgmt.Listener) {
	for _, e := range a.endpoints {
		l := mgmt.Listener{Protocol: e.protocol, Address: e.bound}
		if e.certificates != nil {
			l.CertificateExpires = e.certificates.Expires()
		}
		all = append(all, l)
	}
	return all
}
