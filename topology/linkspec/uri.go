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
	// VHost is "/" if the URI names none.
	VHost string
	// Mechanisms are in order of preference.
	Mechanisms                []string
	Heartbeat, ConnectTimeout time.Duration
	ChannelMax, FrameMax      int
	TLS                       *TLS // nil for amqp://
	// IgnoreCC asks a Leveret to put what is published to a queue's name in that queue alone.
	IgnoreCC bool
	// Lasting asks a Leveret to keep what is published as it keeps a persistent message.
	Lasting bool

	hasVHost bool
	shown    string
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
	return URI{
		VHost:          vhost,
		Mechanisms:     []string{"plain"},
		ConnectTimeout: defaultConnectTimeout,
		hasVHost:       true,
		shown:          "amqp:///" + url.PathEscape(vhost),
	}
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

var defaultPorts = map[string]string{"amqp": "5672", "amqps": "5671"}

// ParseURI follows RabbitMQ's rules. Its errors go on from the name of a key.
func ParseURI(text string) (URI, error) {
	scheme, rest, hasScheme := strings.Cut(text, "://")
	scheme = strings.ToLower(scheme)
	if !hasScheme || defaultPorts[scheme] == "" {
		return URI{}, errors.New("must be an amqp:// or amqps:// URI")
	}
	// With a late @, a part of the password would be taken for the host or the vhost, and shown.
	end := strings.IndexAny(rest, "/?")
	hasLateAt := end >= 0 && strings.Contains(rest[end:], "@")
	parsed, err := url.Parse(text)
	if err != nil || hasLateAt || strings.Contains(rest, "#") || strings.Count(parsed.EscapedPath(), "/") > 1 {
		return URI{}, errUnescaped
	}

	u := Local("/")
	u.shown = scheme + "://" + parsed.Host + parsed.EscapedPath()
	u.hasVHost = len(parsed.Path) > 1
	if u.hasVHost {
		u.VHost = parsed.Path[1:]
	}
	if len(u.VHost) > amqp.MaxShortString {
		return URI{}, fmt.Errorf("names a vhost of over %d bytes", amqp.MaxShortString)
	}
	u.User = parsed.User.Username()
	u.Password, _ = parsed.User.Password()
	if parsed.Host == "" && scheme == "amqp" {
		return u, nil
	}
	err = u.readRemote(scheme, parsed)
	return u, err
}

// readRemote reads what only the URI of another broker has.
func (u *URI) readRemote(scheme string, parsed *url.URL) error {
	u.User = cmp.Or(u.User, "guest")
	if _, hasPassword := parsed.User.Password(); !hasPassword {
		u.Password = "guest"
	}
	port := cmp.Or(parsed.Port(), defaultPorts[scheme])
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || parsed.Hostname() == "" {
		return errors.New("needs a host, and a port from 1 to 65535 if any")
	}
	u.Host = net.JoinHostPort(parsed.Hostname(), port)

	// A plus sign is itself here, as in a password or a file's name.
	query, err := url.ParseQuery(strings.ReplaceAll(parsed.RawQuery, "+", "%2B"))
	if err != nil {
		return errors.New("has a query that cannot be read")
	}
	if err := u.readOptions(query); err != nil {
		return err
	}
	if scheme == "amqps" {
		u.TLS, err = readTLS(query, parsed.Hostname())
	}
	return err
}

// readOptions ignores those that it does not know, as RabbitMQ does.
func (u *URI) readOptions(query url.Values) error {
	var seconds, milliseconds int
	for _, option := range []struct {
		name        string
		least, most int
		into        *int
	}{
		{"heartbeat", 1, math.MaxUint16, &seconds},
		{"connection_timeout", 1, math.MaxInt32, &milliseconds},
		{"channel_max", 1, math.MaxUint16, &u.ChannelMax},
		{"frame_max", amqp.FrameMinSize, math.MaxInt32, &u.FrameMax},
	} {
		if !query.Has(option.name) {
			continue
		}
		n, err := strconv.Atoi(query.Get(option.name))
		if err != nil || n != 0 && (n < option.least || n > option.most) {
			return fmt.Errorf("has a %s that is not 0 or a whole number from %d to %d", option.name, option.least, option.most)
		}
		*option.into = n
	}
	u.Heartbeat = cmp.Or(time.Duration(seconds)*time.Second, defaultHeartbeat)
	u.ConnectTimeout = cmp.Or(time.Duration(milliseconds)*time.Millisecond, defaultConnectTimeout)

	if query.Has("auth_mechanism") {
		u.Mechanisms = nil
	}
	for _, name := range query["auth_mechanism"] {
		name = strings.ToLower(name)
		if name != "plain" && name != "amqplain" && name != "external" {
			return errors.New("has an auth_mechanism that is not plain, amqplain or external")
		}
		u.Mechanisms = append(u.Mechanisms, name)
	}
	return nil
}

func readTLS(query url.Values, host string) (*TLS, error) {
	t := &TLS{
		CAFile:      query.Get("cacertfile"),
		CertFile:    query.Get("certfile"),
		KeyFile:     cmp.Or(query.Get("keyfile"), query.Get("certfile")),
		KeyPassword: query.Get("password"),
		ServerName:  cmp.Or(query.Get("server_name_indication"), host),
		Unverified:  query.Get("verify") == "verify_none",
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
