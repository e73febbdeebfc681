package auth

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/leveret/leveret/internal/clock"
)

// The reasons for which a login fails. Only the log tells them apart.
var (
	ErrBadCredentials = errors.New("wrong user name or password")
	ErrNotLoopback    = errors.New("this user may connect from loopback only")
	errCutShort       = errors.New("the node is stopping")
)

// InternalBackend is the name of the backend whose users the broker stores itself.
const InternalBackend = "internal"

// Credentials is what a client offers at a login.
type Credentials struct {
	User, Password string
	// Proved says that the name needs no password, as a verified certificate gave it.
	Proved bool
	From   netip.Addr
}

// Backend is one place where users are known. Each has a package under this one.
type Backend interface {
	// Name is RabbitMQ's for it, in auth_backends.
	Name() string
	// LogIn returns ErrBadCredentials unless it knows the user, and the password is right or
	// the name is Proved. It is never given an empty password otherwise. It returns soon after ctx ends.
	LogIn(ctx context.Context, c Credentials) (*Principal, error)
	// Redeem returns the principal of a Ticket's Data, which this backend wrote on any member.
	Redeem(data string) (*Principal, error)
}

// Chain takes the logins of all protocols, and holds the rules that are the same for every backend.
type Chain struct {
	// Backends are asked in order, until one lets the client in.
	Backends []Backend
	// LoopbackUsers may log in only from this machine.
	LoopbackUsers []string

	throttle throttle
}

// LogIn is slow to answer after a wrong password. If ctx ends during that wait it
// refuses any password, so that guessing is no quicker while a node stops.
func (c *Chain) LogIn(ctx context.Context, offered Credentials) (*Principal, error) {
	principal, err := c.askBackends(ctx, offered)
	if !offered.Proved {
		delay := c.throttle.delay(offered.User, offered.From, err != nil, time.Now())
		if delay > 0 && !clock.Sleep(ctx, delay) {
			return nil, errCutShort
		}
	}
	if err != nil {
		return nil, err
	}
	if !c.AllowsFrom(principal, offered.From) {
		return nil, ErrNotLoopback
	}
	return principal, nil
}

// askBackends prefers the error of a backend that failed to that of one that only said no.
func (c *Chain) askBackends(ctx context.Context, offered Credentials) (*Principal, error) {
	refusal := ErrBadCredentials
	if offered.Password == "" && !offered.Proved {
		return nil, refusal // a directory might take it for an anonymous login
	}
	for _, backend := range c.Backends {
		principal, err := backend.LogIn(ctx, offered)
		if err == nil {
			return principal, nil
		}
		if !errors.Is(err, ErrBadCredentials) {
			refusal = err
		}
	}
	return nil, refusal
}

// AllowsFrom reports whether a principal may connect from an address.
func (c *Chain) AllowsFrom(p *Principal, from netip.Addr) bool {
	return from.Unmap().IsLoopback() || !slices.Contains(c.LoopbackUsers, p.Name)
}

// Redeem returns the principal for whom another member has passed a request on.
func (c *Chain) Redeem(t Ticket) (*Principal, error) {
	for _, backend := range c.Backends {
		if backend.Name() == t.Backend {
			return backend.Redeem(t.Data)
		}
	}
	return nil, ErrBadCredentials
}
