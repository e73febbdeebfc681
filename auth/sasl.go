package auth

import (
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
)

// The SASL mechanisms by which a client can log in.
const (
	Plain     = "PLAIN"
	AMQPlain  = "AMQPLAIN"
	External  = "EXTERNAL"
	Anonymous = "ANONYMOUS"
)

// Mechanisms returns all that a node can offer.
func Mechanisms() []string { return []string{Plain, AMQPlain, External, Anonymous} }

// SASL says how clients may prove who they are.
type SASL struct {
	Mechanisms []string
	// Identity is for External.
	Identity Identity
	// Anonymous stands for this login.
	AnonymousUser, AnonymousPassword string
}

// Offered returns the mechanisms for one client. External is only for one with a verified certificate.
func Offered(s SASL, certified bool) []string {
	return slices.DeleteFunc(slices.Clone(s.Mechanisms), func(name string) bool { return name == External && !certified })
}

// ReadResponse returns the user and password in a client's SASL response. External has
// neither, as its certificate names the user. An error carries a reply code.
func ReadResponse(s SASL, mechanism, response string) (user, password string, err error) {
	if !slices.Contains(s.Mechanisms, mechanism) {
		return "", "", amqp.Errorf(amqp.CommandInvalid,
			"unknown authentication mechanism '%s': use %s", mechanism, strings.Join(s.Mechanisms, " or "))
	}
	switch mechanism {
	case External:
		return "", "", nil
	case Anonymous:
		return s.AnonymousUser, s.AnonymousPassword, nil
	case Plain:
		parts := strings.SplitN(response, "\x00", 3) // the first is a name to act as, which is ignored
		if len(parts) == 3 {
			return parts[1], parts[2], nil
		}
	case AMQPlain:
		table, _ := amqp.ParseTable([]byte(response)) // a damaged one has no fields
		login, _ := table.Get("LOGIN")
		secret, _ := table.Get("PASSWORD")
		user, hasUser := login.(string)
		password, hasPassword := secret.(string)
		if hasUser && hasPassword {
			return user, password, nil
		}
	}
	return "", "", amqp.Errorf(amqp.SyntaxError, "the %s response holds no user name and password", mechanism)
}
