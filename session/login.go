package session

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/leveret/leveret/auth"
)

// linkUser is the name under which the node's own links are listed.
const linkUser = "rmq-internal"

// linkSASL is for the node's own links, whatever clients are offered.
var linkSASL = auth.SASL{Mechanisms: []string{auth.Plain}}

// SASL returns the mechanisms' settings for this client, and whether it has a verified certificate.
func (s *Session) SASL() (sasl auth.SASL, certified bool) {
	if s.wire.IsInProcess() {
		return linkSASL, false
	}
	return s.hub.SASL, s.certificate() != nil
}

// certificate returns the client's, or nil unless it has been verified.
func (s *Session) certificate() *x509.Certificate {
	state := s.wire.TLS()
	if state == nil || len(state.VerifiedChains) == 0 {
		return nil
	}
	return state.VerifiedChains[0][0]
}

// LogIn finds out who the client is. With auth.External its certificate says,
// whatever name it claims. The error is for the log: a client must not learn the cause.
func (s *Session) LogIn(mechanism, user, password string) error {
	s.mechanism = mechanism
	// An address that is not IP parses as invalid, and so is not loopback.
	from, _ := netip.ParseAddrPort(s.wire.RemoteAddr().String())
	offered := auth.Credentials{User: user, Password: password, From: from.Addr()}

	var err error
	switch {
	case s.wire.IsInProcess():
		s.principal, err = s.logInLink(&offered)
	case mechanism == auth.External:
		s.principal, err = s.logInCertified(&offered)
	default:
		s.principal, err = s.hub.Logins.LogIn(s.hub.stopping, offered)
	}
	s.hub.Attempts.Note(s.protocol.Key, err)
	s.announceLogin(offered.User, err)
	if err != nil {
		return fmt.Errorf("login of %q refused: %w", offered.User, err)
	}
	return nil
}

// logInCertified puts the certificate's name into offered.
func (s *Session) logInCertified(offered *auth.Credentials) (*auth.Principal, error) {
	if !slices.Contains(s.hub.SASL.Mechanisms, auth.External) {
		return nil, errors.New("EXTERNAL is not among the mechanisms")
	}
	certificate := s.certificate()
	if certificate == nil {
		return nil, errors.New("EXTERNAL needs a verified client certificate")
	}
	var err error
	offered.User, err = auth.UserOf(certificate, s.hub.SASL.Identity)
	if err != nil {
		return nil, err
	}
	offered.Proved = true
	return s.hub.Logins.LogIn(s.hub.stopping, *offered)
}

// logInLink gives a link that names no user all rights, and one that names a user
// but no password that user's. Whoever defined the link answers for its vhost.
func (s *Session) logInLink(offered *auth.Credentials) (*auth.Principal, error) {
	if offered.User == "" {
		offered.User = linkUser
		return auth.Unrestricted(linkUser, auth.Impersonator), nil
	}
	offered.Proved = offered.Password == ""
	offered.From = netip.IPv6Loopback()
	return s.hub.Logins.LogIn(s.hub.stopping, *offered)
}

// rights is what the principal may do in the session's vhost, as of one version of its rights.
type rights struct {
	version uint64
	account *auth.User
	grant   *auth.Grant
}

// rights returns the principal's present ones.
func (s *Session) rights() *rights {
	version := s.principal.Version()
	if s.known.grant == nil || s.known.version != version {
		s.known = rights{version, s.principal.Account(), s.principal.Grant(s.vhost.Name())}
	}
	return &s.known
}
