package topology

import (
	"maps"
	"slices"

	"github.com/leveret/leveret/auth"
)

// Grant returns what a user may do in a vhost, which is nothing if either is missing.
func (t *Topology) Grant(user, vhost string) *auth.Grant {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if h := t.hosts[vhost]; h != nil {
		return h.grant(user)
	}
	return auth.NoGrant(user)
}

// Epoch moves whenever a user, a grant or a vhost's settings may have changed.
// What was looked up after it was read holds until then.
func (t *Topology) Epoch() uint64 { return t.epoch.Load() }

// Permissions returns all of both kinds, in order of vhost and user.
func (t *Topology) Permissions() (all []auth.Permission, topics []auth.TopicPermission) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, name := range slices.Sorted(maps.Keys(t.hosts)) {
		grants := t.hosts[name].grants
		for _, user := range slices.Sorted(maps.Keys(grants)) {
			if p, has := grants[user].Permission(); has {
				all = append(all, p)
			}
			topics = append(topics, grants[user].TopicPermissions()...)
		}
	}
	return all, topics
}

func (h *host) grant(user string) *auth.Grant {
	if g := h.grants[user]; g != nil {
		return g
	}
	return auth.NoGrant(user)
}

// hostFor checks that both ends of a permission exist.
func (t *Topology) hostFor(user, vhost string) (*host, error) {
	if _, err := t.user(user); err != nil {
		return nil, err
	}
	return t.host(vhost)
}

// SetPermission adds or replaces a permission.
type SetPermission auth.Permission

func (c SetPermission) apply(t *Topology, out *outcome) error {
	h, err := t.hostFor(c.User, c.VHost)
	if err != nil {
		return err
	}
	p := auth.Permission(c)
	old := h.grant(c.User)
	g, err := old.With(&p)
	if err != nil {
		return invalid("%v", err)
	}
	_, out.Existed = old.Permission()
	h.grants[c.User] = g
	out.store(permissionKey(c.VHost, c.User), permissionFields(&p).Encode())
	out.note("permission.created", "user", c.User, "vhost", c.VHost, "configure", c.Configure, "write", c.Write, "read", c.Read)
	return nil
}

// ClearPermission removes a permission, if it is there.
type ClearPermission struct {
	User  string `cbor:"User"`
	VHost string `cbor:"VHost"`
}

func (c ClearPermission) apply(t *Topology, out *outcome) error {
	h, err := t.hostFor(c.User, c.VHost)
	if err != nil {
		return err
	}
	out.Existed = h.clearPermission(c.User, out)
	return nil
}

func (h *host) clearPermission(user string, out *outcome) bool {
	_, has := h.grant(user).Permission()
	if has {
		h.grants[user], _ = h.grant(user).With(nil) // there is no pattern to refuse
		out.store(permissionKey(h.Name(), user), nil)
		out.note("permission.deleted", "user", user, "vhost", h.Name())
	}
	return has
}

// SetTopicPermission adds or replaces a topic permission.
type SetTopicPermission auth.TopicPermission

func (c SetTopicPermission) apply(t *Topology, out *outcome) error {
	h, err := t.hostFor(c.User, c.VHost)
	if err != nil {
		return err
	}
	p := auth.TopicPermission(c)
	old := h.grant(c.User)
	g, err := old.WithTopic(p)
	if err != nil {
		return invalid("%v", err)
	}
	out.Existed = len(old.TopicPermissions()) > 0 // RabbitMQ's answer goes by any exchange
	h.grants[c.User] = g
	out.store(topicPermissionKey(p), topicPermissionFields(&p).Encode())
	out.note("topic.permission.created", "user", c.User, "vhost", c.VHost, "exchange", c.Exchange, "write", c.Write, "read", c.Read)
	return nil
}

// ClearTopicPermissions removes a user's topic permission for an exchange, or
// with a nil Exchange all of them.
type ClearTopicPermissions struct {
	User     string  `cbor:"User"`
	VHost    string  `cbor:"VHost"`
	Exchange *string `cbor:"Exchange"`
}

func (c ClearTopicPermissions) apply(t *Topology, out *outcome) error {
	h, err := t.hostFor(c.User, c.VHost)
	if err != nil {
		return err
	}
	out.Existed = h.clearTopics(c.User, c.Exchange, out)
	return nil
}

func (h *host) clearTopics(user string, exchange *string, out *outcome) (found bool) {
	for _, p := range h.grant(user).TopicPermissions() {
		if exchange == nil || *exchange == p.Exchange {
			found = true
			h.grants[user] = h.grants[user].WithoutTopic(p.Exchange)
			out.store(topicPermissionKey(p), nil)
			out.note("topic.permission.deleted", "user", user, "vhost", p.VHost, "exchange", p.Exchange)
		}
	}
	return found
}

// revoke removes all of a user's permissions.
func (h *host) revoke(user string, out *outcome) {
	h.clearPermission(user, out)
	h.clearTopics(user, nil, out)
	delete(h.grants, user)
}
