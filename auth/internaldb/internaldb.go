// Package internaldb is the login backend for the users that the broker stores
// itself. They log in by password, or by a certificate that names them.
package internaldb

import (
	"context"

	"github.com/leveret/leveret/auth"
)

// Directory is where the users and their permissions are kept.
type Directory interface {
	// User returns nil if there is none of that name.
	User(name string) *auth.User
	Grant(user, vhost string) *auth.Grant
	// Epoch moves with every change.
	Epoch() uint64
}

// Backend implements auth.Backend.
type Backend struct{ Directory Directory }

// Name implements auth.Backend.
func (Backend) Name() string { return auth.InternalBackend }

// LogIn implements auth.Backend.
func (b Backend) LogIn(_ context.Context, c auth.Credentials) (*auth.Principal, error) {
	user := b.Directory.User(c.User)
	// The hash is computed for an unknown user too, so that the time does not tell who exists.
	var stored auth.Password
	if user != nil {
		stored = user.Password
	}
	if !c.Proved && !stored.Matches(c.Password) {
		return nil, auth.ErrBadCredentials
	}
	return b.principalOf(user)
}

// Redeem implements auth.Backend. Every member has the same users, so a ticket is just the name.
func (b Backend) Redeem(name string) (*auth.Principal, error) {
	return b.principalOf(b.Directory.User(name))
}

func (b Backend) principalOf(user *auth.User) (*auth.Principal, error) {
	if user == nil {
		return nil, auth.ErrBadCredentials
	}
	return &auth.Principal{
		Name:   user.Name,
		Ticket: auth.Ticket{Backend: auth.InternalBackend, Data: user.Name},
		Rights: &rights{directory: b.Directory, name: user.Name, credential: user.Credential},
	}, nil
}

// rights follows the directory, so that a change of permission reaches open connections.
type rights struct {
	directory  Directory
	name       string
	credential uint64 // the user's at the login
}

func (r *rights) Account() *auth.User {
	if user := r.directory.User(r.name); user != nil {
		return user
	}
	return &auth.User{Name: r.name} // it was deleted, and its connections are about to end
}

func (r *rights) Grant(vhost string) *auth.Grant { return r.directory.Grant(r.name, vhost) }

func (r *rights) Version() uint64 { return r.directory.Epoch() }

func (r *rights) IsWithdrawn() bool {
	user := r.directory.User(r.name)
	return user == nil || user.Credential != r.credential
}
