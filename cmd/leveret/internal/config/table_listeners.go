package config

import (
	"crypto/tls"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/protocol/socket"
)

func (s *Settings) listenerSettings() []*setting {
	olderSwitch := key{"management.listener.ssl", func(e entry) error {
		var on bool
		err := boolean(&on).parse(e.value)
		if on {
			s.HTTPSListen = ":15671"
		}
		return err
	}}
	all := []*setting{
		{
			name: "amqp-listen", usage: "take AMQP connections on `HOST:PORT`, on several with commas between them, or on none",
			value: addresses(&s.AMQPListen), keys: listenerKeys("listeners.tcp", &s.AMQPListen),
		},
		{name: "amqps-listen", usage: "take AMQP over TLS on `HOST:PORT`", value: addresses(&s.AMQPSListen), keys: listenerKeys("listeners.ssl", &s.AMQPSListen)},
		{name: "http-listen", usage: "take HTTP requests on `HOST:PORT`", value: addresses(&s.HTTPListen), keys: portAndIP("management.tcp", &s.HTTPListen, "15672")},
		{
			name: "https-listen", usage: "take HTTPS requests on `HOST:PORT`", value: addresses(&s.HTTPSListen),
			keys: append([]key{olderSwitch}, portAndIP("management.ssl", &s.HTTPSListen, "15671")...),
		},
		{
			name: "metrics-listen", usage: "serve metrics, with no login, on `HOST:PORT`", value: addresses(&s.MetricsListen),
			keys: append(portAndIP("prometheus.tcp", &s.MetricsListen, "15692"), key{pattern: "prometheus.tcp.listener"}),
		},
		{
			name: "metrics-tls-listen", usage: "serve metrics over TLS on `HOST:PORT`", value: addresses(&s.MetricsTLSListen),
			keys: portAndIP("prometheus.ssl", &s.MetricsTLSListen, "15691"),
		},
		{name: "public", usage: "by default listen on every interface, and let guest in from anywhere", value: boolean(&s.public), keys: keys("leveret.public")},
		{name: "proxy-protocol", usage: "require a PROXY header on each AMQP connection", value: boolean(&s.ProxyProtocol), keys: keys("proxy_protocol")},
	}
	for _, side := range s.tlsSides() {
		all = append(all, s.tlsSettings(side)...)
	}
	return all
}

var hostSyntax = regexp.MustCompile(`^[\w.-]*$`)

// parseAddress takes a port alone, and IPv6 without brackets, as RabbitMQ does.
func parseAddress(s string) (string, bool) {
	at := strings.LastIndexByte(s, ':')
	host, port := s[:max(at, 0)], s[at+1:]
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	_, notIP := netip.ParseAddr(host)
	_, err := strconv.ParseUint(port, 10, 16)
	return net.JoinHostPort(host, port), err == nil && (notIP == nil || hostSyntax.MatchString(host))
}

func addresses(into *string) value {
	return parsed(into, "a port or HOST:PORT, such as 5672 or 127.0.0.1:5672", func(s string) (string, bool) {
		if strings.EqualFold(s, broker.None) {
			return broker.None, true
		}
		var all []string
		for given := range strings.SplitSeq(s, ",") {
			address, ok := parseAddress(strings.TrimSpace(given))
			// With no host, 5,672 would open two ports to the world.
			if !ok || strings.Contains(s, ",") && !strings.Contains(given, ":") {
				return "", false
			}
			all = append(all, address)
		}
		return strings.Join(all, ","), true
	})
}

func listenerKeys(prefix string, into *string) []key {
	return []key{{prefix + ".*", func(e entry) error {
		var address string
		if err := addresses(&address).parse(e.value); err != nil {
			return err
		}
		if e.first || *into == broker.None {
			*into = address
		} else if address != broker.None && (strings.HasSuffix(address, ":0") || !slices.Contains(strings.Split(*into, ","), address)) {
			*into += "," + address
		}
		return nil
	}}, onlyNone(prefix, addresses(into))}
}

// portAndIP returns two keys for one address. Without its ip, that is every interface.
func portAndIP(prefix string, into *string, usualPort string) []key {
	host, port := "", usualPort
	part := func(name string, value *string, want wanted) key {
		return key{prefix + name, func(e entry) error {
			old := *value
			*value = e.value
			address, ok := parseAddress(host + ":" + port)
			if !ok || e.value == "" || strings.Contains(port, ":") {
				*value = old
				return want
			}
			*into = address
			return nil
		}}
	}
	return []key{part(".ip", &host, "an IP address"), part(".port", &port, "a port, up to 65535")}
}

// tlsSide is the TLS of one protocol's listeners, and the prefix of its keys.
type tlsSide struct {
	prefix string
	*socket.TLS
}

func (s *Settings) tlsSides() []tlsSide {
	return []tlsSide{{"ssl_options", &s.AMQPTLS}, {"management.ssl", &s.HTTPTLS}, {"prometheus.ssl", &s.MetricsTLS}}
}

var tlsVersions = map[string]uint16{"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}

func verifyMode(verifyPeer *bool) value {
	v := parsed(verifyPeer, "verify_peer or verify_none", func(s string) (verifies, ok bool) {
		verifies = strings.EqualFold(s, "verify_peer")
		return verifies, verifies || strings.EqualFold(s, "verify_none")
	})
	return v.shownBy(func() string {
		if *verifyPeer {
			return "verify_peer"
		}
		return "verify_none"
	})
}

// certificateRequired is stored as its opposite, so that the zero value is the strict one.
func certificateRequired(t tlsSide) value {
	v := parsed(&t.CertificateOptional, "true or false", func(s string) (optional, ok bool) {
		required, ok := parseBool(s)
		return !required, ok
	})
	return v.shownBy(func() string { return strconv.FormatBool(t.VerifyPeer && !t.CertificateOptional) })
}

func chainDepth(t tlsSide) value {
	v := parsed(&t.Depth, "a whole number from 0", func(s string) (*int, bool) {
		n, ok := parseIndex(s)
		return &n, ok
	})
	return v.shownBy(func() string {
		if t.Depth == nil {
			return ""
		}
		return strconv.Itoa(*t.Depth)
	})
}

func (s *Settings) tlsSettings(t tlsSide) []*setting {
	t.Versions = []uint16{tls.VersionTLS13, tls.VersionTLS12}
	versions := list[uint16]{&t.Versions, "tlsv1.3, tlsv1.2, tlsv1.1 or tlsv1", func(s string) (uint16, bool) {
		version, ok := tlsVersions[strings.ToLower(s)]
		return version, ok
	}, tls.VersionName}
	all := []*setting{
		{name: "tls-cert", usage: "serve TLS with the certificate in `FILE`", value: text(&t.CertFile), keys: keys(t.prefix + ".certfile")},
		{name: "tls-key", usage: "find that certificate's key in `FILE`", value: text(&t.KeyFile), keys: keys(t.prefix + ".keyfile")},
		{name: "tls-key-password", secret: true, value: text(&t.KeyPassword), keys: keys(t.prefix + ".password")},
		{name: "tls-ca", usage: "trust the authorities in `FILE` to sign clients' certificates", value: text(&t.CAFile), keys: keys(t.prefix + ".cacertfile")},
		{name: "tls-verify", usage: "with the `MODE` verify_peer, require a certificate of AMQP clients", value: verifyMode(&t.VerifyPeer), keys: keys(t.prefix + ".verify")},
		{value: certificateRequired(t), keys: keys(t.prefix + ".fail_if_no_peer_cert")},
		{value: chainDepth(t), keys: keys(t.prefix + ".depth")},
		{value: versions.value(), keys: []key{versions.at(t.prefix + ".versions.*")}},
		s.cipherSetting(t),
	}
	if t.TLS != &s.AMQPTLS { // the others borrow its certificate, and so need no flags
		for _, setting := range all {
			setting.name = ""
		}
	}
	return all
}

// noCipher keeps a list from being empty, which would allow every suite.
const noCipher = 0

// cipherSetting leaves out a suite that Go lacks, which can only turn a client away.
func (s *Settings) cipherSetting(t tlsSide) *setting {
	show := func() string {
		var names []string
		for _, id := range t.Ciphers {
			if id != noCipher {
				names = append(names, tls.CipherSuiteName(id))
			}
		}
		return strings.Join(names, ",")
	}
	return &setting{value: value{show: show}, keys: []key{{t.prefix + ".ciphers.*", func(e entry) error {
		id, found := socket.Cipher(e.value)
		if !found {
			id = noCipher
			s.warn(e, "is left out, as Leveret has no cipher %q", e.value)
		}
		t.Ciphers = append(t.Ciphers, id)
		return nil
	}}}}
}
