package auth

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/leveret/leveret/internal/pattern"
	"github.com/leveret/leveret/vhost"
)

// Permission lets a user into a vhost. Its patterns say which names of queues
// and exchanges each right covers; the empty one covers none.
type Permission struct {
	User, VHost            string
	Configure, Write, Read string
}

// TopicPermission narrows the routing keys with which a user may publish to a
// topic exchange, and bind to it. Its patterns may hold {username} and {vhost}.
type TopicPermission struct {
	User, VHost, Exchange string
	Write, Read           string
}

// Grant is all that one user may do in one vhost. It is replaced, never
// changed, and implements vhost.Actor.
type Grant struct {
	user       string
	permission *Permission
	rights     rights
	topics     map[string]topicGrant // by exchange
}

type rights [vhost.Read + 1]pattern.Matcher

type topicGrant struct {
	TopicPermission
	rights rights
}

// NoGrant permits nothing.
func NoGrant(user string) *Grant { return &Grant{user: user} }

func fullGrant(user string) *Grant {
	all := func(string) bool { return true }
	return &Grant{user: user, permission: &Permission{User: user, Configure: ".*", Write: ".*", Read: ".*"}, rights: rights{all, all, all}}
}

// Name returns the user's name.
func (g *Grant) Name() string { return g.user }

// May implements vhost.Actor.
func (g *Grant) May(right vhost.Right, name string) bool {
	return g.permission != nil && g.rights[right](name)
}

// TopicKeys implements vhost.Actor.
func (g *Grant) TopicKeys(right vhost.Right, exchange string) func(key string) bool {
	return g.topics[exchange].rights[right]
}

// Permission reports false if the user may not enter the vhost.
func (g *Grant) Permission() (Permission, bool) {
	if g.permission == nil {
		return Permission{}, false
	}
	return *g.permission, true
}

// TopicPermissions returns them in order of exchange.
func (g *Grant) TopicPermissions() (all []TopicPermission) {
	for _, exchange := range slices.Sorted(maps.Keys(g.topics)) {
		all = append(all, g.topics[exchange].TopicPermission)
	}
	return all
}

// With returns a copy of g that has p, or with nil no permission.
func (g Grant) With(p *Permission) (_ *Grant, err error) {
	g.permission = p
	if p != nil {
		g.rights, err = compileRights(p.Configure, p.Write, p.Read)
	}
	return &g, err
}

// WithTopic returns a copy of g that has p.
func (g Grant) WithTopic(p TopicPermission) (*Grant, error) {
	variables := strings.NewReplacer("{username}", regexp.QuoteMeta(p.User), "{vhost}", regexp.QuoteMeta(p.VHost))
	compiled, err := compileRights("", variables.Replace(p.Write), variables.Replace(p.Read))
	topics := map[string]topicGrant{}
	maps.Copy(topics, g.topics)
	topics[p.Exchange] = topicGrant{p, compiled}
	g.topics = topics
	return &g, err
}

// WithoutTopic returns a copy of g that has no topic permission for exchange.
func (g Grant) WithoutTopic(exchange string) *Grant {
	g.topics = maps.Clone(g.topics)
	delete(g.topics, exchange)
	return &g
}

func compileRights(patterns ...string) (r rights, err error) {
	for right, text := range patterns {
		if r[right], err = pattern.Compile(cmp.Or(text, "^$")); err != nil {
			return r, fmt.Errorf("the %s pattern %w", vhost.Right(right), err)
		}
	}
	return r, nil
}
