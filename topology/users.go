package topology

import (
	"maps"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
)

// User returns a user, or nil.
func (t *Topology) User(name string) *auth.User {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.users[name]
}

// Users returns all users in order of name.
func (t *Topology) Users() []*auth.User {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.SortedFunc(maps.Values(t.users), func(a, b *auth.User) int { return strings.Compare(a.Name, b.Name) })
}

// user needs a command's turn or t.mu.
func (t *Topology) user(name string) (*auth.User, error) {
	if u := t.users[name]; u != nil {
		return u, nil
	}
	return nil, amqp.Errorf(amqp.NotFound, "no user '%s'", name)
}

// PutUser adds a user or changes one. A nil field stays as it is.
type PutUser struct {
	Name     string         `cbor:"Name"`
	Password *auth.Password `cbor:"Password"`
	Tags     *[]string      `cbor:"Tags"`
}

func (c PutUser) apply(t *Topology, out *outcome) error {
	if err := checkName("user", c.Name); err != nil {
		return err
	}
	u := auth.User{Name: c.Name, Password: auth.Password{Algorithm: auth.SHA256}}
	old := t.users[c.Name]
	assign(&u, old)
	assign(&u.Password, c.Password)
	assign(&u.Tags, c.Tags)
	out.Existed = old != nil
	switch {
	case old == nil:
		out.note("user.created", "name", u.Name)
	case u.Password == old.Password: // no event
	case u.Password.Hash == "":
		out.note("user.password.cleared", "name", u.Name)
	default:
		out.note("user.password.changed", "name", u.Name)
	}
	if old == nil || u.Password != old.Password {
		t.credentials++
		u.Credential = t.credentials
	}
	if c.Tags != nil {
		out.note("user.tags.set", "name", u.Name, "tags", textArray(u.Tags))
	}
	t.setUser(&u, out)
	return nil
}

func textArray(texts []string) []any {
	array := make([]any, len(texts))
	for i, text := range texts {
		array[i] = text
	}
	return array
}

// setUser takes a new value, as readers may have the old one. It needs a command's turn and t.mu.
func (t *Topology) setUser(u *auth.User, out *outcome) {
	t.users[u.Name] = u
	out.store(userKind+u.Name, userFields(u).Encode())
}

// DeleteUser removes a user and its permissions, if it is there.
type DeleteUser struct {
	Name string `cbor:"Name"`
}

func (c DeleteUser) apply(t *Topology, out *outcome) error {
	out.Existed = t.users[c.Name] != nil
	if !out.Existed {
		return nil
	}
	for _, h := range t.hosts {
		h.revoke(c.Name, out)
	}
	delete(t.users, c.Name)
	out.store(userKind+c.Name, nil)
	out.note("user.deleted", "name", c.Name)
	out.revoked = append(out.revoked, Revocation{User: c.Name})
	return nil
}

// SetUserLimits changes some of a user's limits. A nil value removes one.
type SetUserLimits struct {
	User   string            `cbor:"User"`
	Limits map[string]*int64 `cbor:"Limits"`
}

func (c SetUserLimits) apply(t *Topology, out *outcome) error {
	old, err := t.user(c.User)
	if err != nil {
		return err
	}
	u := *old
	u.Limits, err = changeLimits(u.Limits, c.Limits, auth.MaxConnections, auth.MaxChannels)
	if err != nil {
		return err
	}
	out.Existed = len(old.Limits) > 0
	t.setUser(&u, out)
	out.noteLimits("user", u.Limits, "name", u.Name)
	return nil
}

// Seed returns the commands that give a new node a vhost and a user who may
// enter it with p.
func Seed(p auth.Permission, password auth.Password, tags []string) []Command {
	return []Command{PutVHost{Name: p.VHost}, PutUser{Name: p.User, Password: &password, Tags: &tags}, SetPermission(p)}
}
