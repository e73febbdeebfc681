package linkspec

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
)

// URI is where a link connects, and how. It prints without its secrets.
type URI struct {
	// Key is the one that holds the URI in a definition.
	Key string
	// Host is HOST:PORT, or empty for this broker.
	Host string
	// User is empty only for this broker, and then has all rights in the vhost.
	User, Password string
	// VHost is "/" unless HasVHost.
	VHost    string
	HasVHost bool
	// Mechanisms are in order of preference.
	Mechanisms                []string
	Heartbeat, ConnectTimeout time.Duration
	ChannelMax, FrameMax      int
	TLS                       *TLS // nil for amqp://
	// IgnoreCC asks a Leveret to put what is published to a queue's name in that queue alone.
	IgnoreCC bool
	// Lasting asks a Leveret to keep what is published as it keeps a persistent message.
	Lasting bool

	shown string
}

// TLS is what the query of an amqps:// URI says.
type TLS struct {
	CAFile, CertFile, KeyFile, KeyPassword string
	// ServerName is empty if the certificate may be for any name.
	ServerName string
	Unverified bool
}

const (
	defaultHeartbeat      = 10 * time.Second
	defaultConnectTimeout = 10 * time.Second
)

// Local is this broker, with all rights in a vhost.
func Local(vhost string) URI {
	return URI{VHost: vhost, HasVHost: true, Mechanisms: []string{"plain"}, ConnectTimeout: defaultConnectTimeout, shown: "amqp:///" + url.PathEscape(vhost)}
}

// InProcess reports whether the URI means this broker.
func (u URI) InProcess() bool { return u.Host == "" }

// ShareAddress reports whether two lists both name one vhost at one address.
func ShareAddress(a, b []URI) bool {
	return slices.ContainsFunc(a, func(u URI) bool {
		return slices.ContainsFunc(b, func(v URI) bool { return u.Host == v.Host && u.VHost == v.VHost })
	})
}

// String leaves out the credentials, and the query, which can hold a key's password.
func (u URI) String() string { return u.shown }

var errUnescaped = errors.New("is not a valid URI: percent-encode any of @ : / ? # % or space in its user, password and vhost")

// ParseURI follows RabbitMQ's rules. Its errors go on from the name of a key.
func ParseURI(text string) (URI, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	if scheme = strings.ToLower(scheme); scheme != "amqp" && scheme != "amqps" || len(text) == len(scheme) {
		return URI{}, errors.New("must be an amqp:// or amqps:// URI")
	}
	// With a late @, a part of the password would be taken for the host or the vhost, and shown.
	end := strings.IndexAny(rest, "/?")
	p, err := url.Parse(text)
	if err != nil || strings.Contains(rest, "#") || end >= 0 && strings.Contains(rest[end:], "@") || strings.Count(p.EscapedPath(), "/") > 1 {
		return URI{}, errUnescaped
	}
	u := Local("/")
	if u.HasVHost = len(p.Path) > 1; u.HasVHost {
		u.VHost = p.Path[1:]
	}
	if len(u.VHost) > amqp.MaxShortString {
		return URI{}, fmt.Errorf("names a vhost of over %d bytes", amqp.MaxShortString)
	}
	u.shown, u.User = scheme+"://"+p.Host+p.EscapedPath(), p.User.Username()
	password, hasPassword := p.User.Password()
	if u.Password = password; p.Host == "" && scheme == "amqp" {
		return u, nil
	}
	if u.User = cmp.Or(u.User, "guest"); !hasPassword {
		u.Password = "guest"
	}
	port := cmp.Or(p.Port(), map[string]string{"amqp": "5672", "amqps": "5671"}[scheme])
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || p.Hostname() == "" {
		return URI{}, errors.New("needs a host, and a port from 1 to 65535 if any")
	}
	u.Host = net.JoinHostPort(p.Hostname(), port)
	// A plus sign is itself here, as in a password or a file's name.
	query, err := url.ParseQuery(strings.ReplaceAll(p.RawQuery, "+", "%2B"))
	if err != nil {
		return URI{}, errors.New("has a query that cannot be read")
	}
	if err = u.readOptions(query); err == nil && scheme == "amqps" {
		u.TLS, err = readTLS(query, p.Hostname())
	}
	return u, err
}

// readOptions ignores those that it does not know, as RabbitMQ does.
func (u *URI) readOptions(query url.Values) (err error) {
	number := func(name string, least, most, fallback int) int {
		n, failure := strconv.Atoi(query.Get(name))
		if !query.Has(name) {
			return fallback
		} else if failure != nil || n != 0 && n < least || n > most {
			err = fmt.Errorf("has a %s that is not 0 or a whole number from %d to %d", name, least, most)
		}
		return cmp.Or(n, fallback)
	}
	u.Heartbeat = time.Duration(number("heartbeat", 1, math.MaxUint16, int(defaultHeartbeat.Seconds()))) * time.Second
	u.ConnectTimeout = time.Duration(number("connection_timeout", 1, math.MaxInt32, int(defaultConnectTimeout.Milliseconds()))) * time.Millisecond
	u.ChannelMax, u.FrameMax = number("channel_max", 1, math.MaxUint16, 0), number("frame_max", amqp.FrameMinSize, math.MaxInt32, 0)
	if query.Has("auth_mechanism") {
		u.Mechanisms = nil
	}
	for _, name := range query["auth_mechanism"] {
		if name = strings.ToLower(name); name != "plain" && name != "amqplain" && name != "external" {
			return errors.New("has an auth_mechanism that is not plain, amqplain or external")
		}
		u.Mechanisms = append(u.Mechanisms, name)
	}
	return err
}

func readTLS(query url.Values, host string) (*TLS, error) {
	t := &TLS{
		CAFile: query.Get("cacertfile"), CertFile: query.Get("certfile"), KeyFile: cmp.Or(query.Get("keyfile"), query.Get("certfile")),
		KeyPassword: query.Get("password"), ServerName: cmp.Or(query.Get("server_name_indication"), host), Unverified: query.Get("verify") == "verify_none",
	}
	if t.ServerName == "disable" {
		t.ServerName = ""
	}
	switch {
	case query.Has("verify") && !t.Unverified && query.Get("verify") != "verify_peer":
		return nil, errors.New("has a verify that is not verify_peer or verify_none")
	case t.KeyFile != "" && t.CertFile == "":
		return nil, errors.New("has a keyfile but no certfile")
	}
	return t, nil
}
