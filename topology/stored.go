package topology

import (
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

	// Package vhost has the kinds below "5". These two are of queues, and of what exchanges store.
	queueKind   = "3"
	storageKind = "0"

	permissionKind      = "5" // then the user
	topicPermissionKind = "6" // then the user after its length, then the exchange
	parameterKind       = "7" // then the component after its length, then the name
)

// counted puts a name after its length.
func counted(name string) string { return string([]byte{byte(len(name))}) + name }

// cutCounted undoes counted.
func cutCounted(s string) (name, rest string, ok bool) {
	if s == "" || len(s) <= int(s[0]) {
		return "", "", false
	}
	end := 1 + int(s[0])
	return s[1:end], s[end:], true
}

func cutKind(key string) (kind, rest string) {
	if key == "" {
		return "", ""
	}
	return key[:1], key[1:]
}

func contentKey(vhost, key string) string { return contentKind + counted(vhost) + key }

// splitContentKey undoes contentKey.
func splitContentKey(key string) (vhost, inner string, ok bool) {
	kind, rest := cutKind(key)
	vhost, inner, ok = cutCounted(rest)
	if kind != contentKind || !ok || inner == "" {
		return "", "", false
	}
	return vhost, inner, true
}

// NamesQueue reports whether a stored key is that of a queue.
func NamesQueue(key string) bool {
	_, inner, _ := splitContentKey(key)
	kind, _ := cutKind(inner)
	return kind == queueKind || kind == storageKind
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

func counterFields(lastQueueID *int64) definition.Fields {
	return definition.Fields{"last-queue-id": lastQueueID}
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
