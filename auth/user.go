package auth

import (
	"slices"
)

// Guest is the user that a new node has unless told otherwise, and its password.
const Guest = "guest"

// The tags that mean something. Any other is kept and ignored.
const (
	Management    = "management"
	Policymaker   = "policymaker"
	Monitoring    = "monitoring"
	Administrator = "administrator"
	// Impersonator may publish with another's user-id.
	Impersonator = "impersonator"
)

// User is someone who may log in. It is replaced, never changed.
type User struct {
	Name     string
	Password Password
	Tags     []string
	Limits   Limits
	// Credential differs, while the node runs, after each change of password and
	// from that of any earlier user of the name. See Rights.IsWithdrawn.
	Credential uint64
}

// Is reports whether u has a role. An administrator has all of those of the
// HTTP API, and each of them includes Management.
func (u *User) Is(role string) bool {
	return slices.ContainsFunc(u.Tags, func(tag string) bool { return includes(tag, role) })
}

func includes(tag, role string) bool {
	switch tag {
	case role:
		return true
	case Administrator:
		return role != Impersonator
	case Policymaker, Monitoring:
		return role == Management
	}
	return false
}

// Limits are a user's or a vhost's, by name. They are replaced, never changed.
type Limits map[string]int64

// Users take the first two, and vhosts the first and last.
const (
	MaxConnections = "max-connections"
	MaxChannels    = "max-channels"
	MaxQueues      = "max-queues"
)

// Reached reports whether count leaves no room for one more. A negative limit is none.
func (l Limits) Reached(name string, count int) bool {
	limit, set := l[name]
	return set && limit >= 0 && int64(count) >= limit
}
