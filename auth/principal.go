// Package auth knows who a client is, and what it may do.
//
// A login goes through a Chain of Backends, and yields a Principal. Whoever
// serves the client keeps that, and asks it for rights. Nothing looks rights up
// by name, as a backend's users need not be in any table of this broker.
package auth

import "time"

// Principal is who a login has proved a client to be. It never changes.
type Principal struct {
	Name string
	// Ticket lets another member of the cluster act for the same principal.
	Ticket Ticket
	// Expiry is when the login runs out, or zero if it never does.
	Expiry time.Time
	Rights
}

// Rights is what a principal may do. Its backend answers, as things stand now.
// The methods are safe for concurrent use. They must answer from memory, as they
// are called under locks that all clients need.
type Rights interface {
	// Account returns the principal's tags and limits. It is never nil.
	Account() *User
	// Grant returns what the principal may do in a vhost. It is never nil.
	Grant(vhost string) *Grant
	// Version changes whenever Account or Grant may answer differently, so that
	// their answers can be kept. It is asked once for each batch of publishes.
	Version() uint64
	// IsWithdrawn reports whether the same login would now fail, as after a change of password.
	// That ends a login to the UI, but no connection.
	IsWithdrawn() bool
}

// Ticket names a principal among the members of a cluster. It proves nothing,
// and must be believed only on a connection from a member.
type Ticket struct {
	Backend string
	Data    string // what that backend needs to find the principal again
}

// HasExpired reports whether the login has run out.
func (p *Principal) HasExpired(now time.Time) bool {
	return !p.Expiry.IsZero() && !now.Before(p.Expiry)
}

// Unrestricted returns a principal that has every right in every vhost. It is
// for the broker's own links, and for the operator on the node's own socket.
func Unrestricted(name string, tags ...string) *Principal {
	rights := allRights{account: &User{Name: name, Tags: tags}, grant: fullGrant(name)}
	return &Principal{Name: name, Rights: rights}
}

type allRights struct {
	account *User
	grant   *Grant
}

func (r allRights) Account() *User      { return r.account }
func (r allRights) Grant(string) *Grant { return r.grant }
func (allRights) Version() uint64       { return 0 }
func (allRights) IsWithdrawn() bool     { return false }
