package amqp091

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/protocol/socket"
)

// The mechanisms by which a client can log in.
const (
	Plain     = "PLAIN"
	AMQPlain  = "AMQPLAIN"
	External  = "EXTERNAL"
	Anonymous = "ANONYMOUS"
)

// Mechanisms returns all that a server can offer.
func Mechanisms() []string { return []string{Plain, AMQPlain, External, Anonymous} }

// Login says how clients may prove who they are.
type Login struct {
	Mechanisms []string
	// Identity is for External.
	Identity socket.Identity
	// Anonymous stands for this login.
	AnonymousUser, AnonymousPassword string
}

func (l *Login) offered(certified bool) []string {
	return slices.DeleteFunc(slices.Clone(l.Mechanisms), func(name string) bool { return name == External && !certified })
}

func (c *conn) logins() *Login {
	if c.isInProcess() {
		return &Login{Mechanisms: []string{Plain}}
	}
	return &c.server.Login
}

// certificate returns the client's, or nil unless it has been verified.
func (c *conn) certificate() *x509.Certificate {
	if secure, ok := c.sock.(*tls.Conn); ok {
		if chains := secure.ConnectionState().VerifiedChains; len(chains) > 0 {
			return chains[0][0]
		}
	}
	return nil
}

func (c *conn) login(m *amqp.ConnectionStartOk) error {
	value, _ := m.ClientProperties.Get("capabilities")
	capabilities, _ := value.(amqp.Table)
	can := func(name string) bool {
		value, _ := capabilities.Get(name)
		return value == true
	}
	user, password, err := c.logins().credentials(m.Mechanism, m.Response)
	if err != nil {
		return err
	}
	// An address that is not IP parses as invalid, and so is not loopback.
	from, _ := netip.ParseAddrPort(c.sock.RemoteAddr().String())
	if c.mechanism = m.Mechanism; c.isInProcess() {
		user, err = c.loginInProcess(user, password)
	} else if m.Mechanism == External {
		user, err = c.certifiedUser(from.Addr())
	} else {
		_, err = c.server.Topology.Authenticate(user, password, from.Addr())
	}
	c.server.Topology.AMQPLogins.Note(err)
	if c.announceLogin(user, err); err != nil {
		err = fmt.Errorf("login of %q refused: %w", user, err)
		if !can("authentication_failure_close") {
			return err
		}
		c.log(c.server.Log.Warn()).Msg(err.Error())
		return refuse(amqp.Errorf(amqp.AccessRefused,
			"Login was refused using authentication mechanism %s. Check the user name and password; the broker's log has the cause.",
			m.Mechanism), 0)
	}
	c.user, c.wantsCancels, c.wantsBlocked = user, can("consumer_cancel_notify"), can("connection.blocked")
	ignoresCC, _ := m.ClientProperties.Get("x-ignore-cc")
	c.ignoresCC = ignoresCC == true
	isLink, _ := m.ClientProperties.Get("x-link")
	c.isLink = isLink == true
	c.clientProperties = slices.Clone(m.ClientProperties.Append(nil))
	return nil
}

// certifiedUser ignores any name that the client claims.
func (c *conn) certifiedUser(from netip.Addr) (user string, err error) {
	certificate := c.certificate()
	if certificate == nil {
		return "", errors.New("EXTERNAL needs a verified client certificate")
	}
	if user, err = socket.UserOf(certificate, c.server.Login.Identity); err == nil {
		_, err = c.server.Topology.Admit(user, from)
	}
	return user, err
}

func (l *Login) credentials(mechanism, response string) (user, password string, err error) {
	if !slices.Contains(l.Mechanisms, mechanism) {
		return "", "", amqp.Errorf(amqp.CommandInvalid, "unknown authentication mechanism '%s': use %s", mechanism, strings.Join(l.Mechanisms, " or "))
	}
	switch mechanism {
	case External:
		return "", "", nil
	case Anonymous:
		return l.AnonymousUser, l.AnonymousPassword, nil
	case Plain:
		if parts := strings.SplitN(response, "\x00", 3); len(parts) == 3 {
			return parts[1], parts[2], nil
		}
	case AMQPlain:
		table, _ := amqp.ParseTable([]byte(response)) // a damaged one has no fields
		login, _ := table.Get("LOGIN")
		secret, _ := table.Get("PASSWORD")
		user, hasUser := login.(string)
		if password, hasPassword := secret.(string); hasUser && hasPassword {
			return user, password, nil
		}
	}
	return "", "", amqp.Errorf(amqp.SyntaxError, "the %s response holds no user name and password", mechanism)
}
