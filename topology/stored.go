package topology

import (
	"errors"
	"fmt"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/persist/definition"
)

// A stored key starts with its kind, and sorts after all that it needs.
const (
	countersKind  = "c"
	globalKind    = "g" // then the name
	placementKind = "l" // then the link
	noteKind      = "n" // then the note's key
	userKind      = "u" // then the name
	vhostKind     = "v" // then the name
	contentKind   = "w" // then the vhost's name after its length, then one of these or of the vhost's own kinds

	permissionKind      = "5" // then the user
	topicPermissionKind = "6" // then the user after its length, then the exchange
	parameterKind       = "7" // then the component after its length, then the name
)

func counted(name string) string { return string([]byte{byte(len(name))}) + name }

func contentKey(vhost, key string) string { return contentKind + counted(vhost) + key }

// splitContentKey undoes contentKey.
func splitContentKey(key string) (vhost, inner string, ok bool) {
	if len(key) < 2 || key[:1] != contentKind || len(key) <= 2+int(key[1]) {
		return "", "", false
	}
	return key[2 : 2+int(key[1])], key[2+int(key[1]):], true
}

func permissionKey(vhost, user string) string { return contentKey(vhost, permissionKind+user) }

func topicPermissionKey(p auth.TopicPermission) string {
	return contentKey(p.VHost, topicPermissionKind+counted(p.User)+p.Exchange)
}

func (n parameterName) key(vhost string) string {
	if vhost == "" {
		return globalKind + n.name
	}
	return contentKey(vhost, parameterKind+counted(n.component)+n.name)
}

func (t *Topology) counters() definition.Fields {
	return definition.Fields{"last-queue-id": &t.lastQueueID}
}

func userFields(u *auth.User) definition.Fields {
	return definition.Fields{
		"name": &u.Name, "password-hash": &u.Password.Hash, "hashing-algorithm": (*string)(&u.Password.Algorithm),
		"tags": &u.Tags, "limits": (*map[string]int64)(&u.Limits),
	}
}

func vhostFields(s *VHostSettings) definition.Fields {
	return definition.Fields{
		"name": &s.Name, "description": &s.Description, "tags": &s.Tags, "default-queue-type": (*string)(&s.DefaultQueueType),
		"tracing": &s.Tracing, "protected": &s.Protected, "limits": (*map[string]int64)(&s.Limits),
	}
}

func permissionFields(p *auth.Permission) definition.Fields {
	return definition.Fields{"user": &p.User, "configure": &p.Configure, "write": &p.Write, "read": &p.Read}
}

func topicPermissionFields(p *auth.TopicPermission) definition.Fields {
	return definition.Fields{"user": &p.User, "exchange": &p.Exchange, "write": &p.Write, "read": &p.Read}
}

func parameterFields(p *Parameter) definition.Fields {
	return definition.Fields{"component": &p.Component, "name": &p.Name, "value": &p.Value, "paused": &p.Paused, "left": &p.Left}
}

func (t *Topology) restore(key string, value []byte) (err error) {
	decoded := func(fields definition.Fields) bool {
		err = fields.Decode(value)
		return err == nil
	}
	switch key[:min(len(key), 1)] {
	case countersKind:
		if decoded(t.counters()) {
			t.storedQueueID = t.lastQueueID
		}
	case globalKind:
		err = t.restoreParameter("", value)
	case placementKind:
		if p := (Placement{}); decoded(placementFields(&p)) {
			t.placements[key[1:]] = p
		}
	case noteKind:
		if n := (LinkNote{Key: key[1:]}); decoded(noteFields(&n)) {
			t.notes[n.Key] = n
		}
	case userKind:
		if u := (auth.User{Password: auth.Password{Algorithm: auth.SHA256}}); decoded(userFields(&u)) {
			t.users[u.Name] = &u
		}
	case vhostKind:
		if s := (VHostSettings{}); decoded(vhostFields(&s)) {
			t.setVHost(s, &outcome{})
		}
	case contentKind:
		name, inner, ok := splitContentKey(key)
		switch h := t.hosts[name]; {
		case !ok || h == nil:
			err = errors.New("its vhost is missing")
		case inner[:1] < permissionKind:
			return h.Restore(inner, value)
		default:
			err = t.restoreContent(name, inner[:1], value)
		}
	default:
		err = errUnknownKind
	}
	if err != nil {
		return fmt.Errorf("cannot restore the definition %q: %w", key, err)
	}
	return nil
}

var errUnknownKind = errors.New("its kind is unknown")

func (t *Topology) restoreContent(vhost, kind string, value []byte) error {
	var c Command
	var fields definition.Fields
	switch kind {
	case permissionKind:
		p := &auth.Permission{VHost: vhost}
		c, fields = (*SetPermission)(p), permissionFields(p)
	case topicPermissionKind:
		p := &auth.TopicPermission{VHost: vhost}
		c, fields = (*SetTopicPermission)(p), topicPermissionFields(p)
	case parameterKind:
		return t.restoreParameter(vhost, value)
	default:
		return errUnknownKind
	}
	if err := fields.Decode(value); err != nil {
		return err
	}
	return c.apply(t, &outcome{})
}
