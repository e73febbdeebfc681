package topology

import (
	"cmp"
	"fmt"

	"github.com/leveret/leveret/internal/auth"
	"github.com/leveret/leveret/internal/definition"
	"github.com/leveret/leveret/vhost"
)

// A stored key starts with its kind, and a vhost sorts before its contents.
const (
	countersKind = "c"
	userKind     = "u" // then the name
	vhostKind    = "v" // then the name
	contentKind  = "w" // then the vhost's name after its length, then the vhost's own key
)

func (t *Topology) counters() definition.Fields {
	return definition.Fields{"last-queue-id": &t.lastQueueID}
}

func userFields(u *auth.User) definition.Fields {
	return definition.Fields{"name": &u.Name, "password-hash": &u.PasswordHash}
}

type storedVHost struct{ name, defaultQueueType string }

func (v *storedVHost) fields() definition.Fields {
	return definition.Fields{"name": &v.name, "default-queue-type": &v.defaultQueueType}
}

func (t *Topology) seed() error {
	guest, root := auth.NewUser(auth.Guest, auth.Guest), storedVHost{name: "/"}
	changes := []vhost.Change{
		{Key: countersKind, Value: t.counters().Encode()},
		{Key: userKind + guest.Name, Value: userFields(&guest).Encode()},
		{Key: vhostKind + root.name, Value: root.fields().Encode()},
	}
	for _, c := range changes {
		if err := t.restore(c.Key, c.Value); err != nil {
			return err
		}
	}
	t.store(changes)
	<-t.lastWrite.done
	return nil
}

// qualify puts a vhost's changes under its name. It adds the queue counter if
// that has moved, so that no stored queue's id is ever given out again.
func (t *Topology) qualify(v *vhost.VHost, changes []vhost.Change) []vhost.Change {
	prefix := contentKind + string([]byte{byte(len(v.Name()))}) + v.Name()
	qualified := make([]vhost.Change, len(changes), len(changes)+1)
	for i, c := range changes {
		qualified[i] = vhost.Change{Key: prefix + c.Key, Value: c.Value}
	}
	if t.storedQueueID != t.lastQueueID {
		t.storedQueueID = t.lastQueueID
		qualified = append(qualified, vhost.Change{Key: countersKind, Value: t.counters().Encode()})
	}
	return qualified
}

func (t *Topology) restore(key string, value []byte) (err error) {
	switch key[:min(len(key), 1)] {
	case countersKind:
		err = t.counters().Decode(value)
	case userKind:
		var u auth.User
		err = userFields(&u).Decode(value)
		t.users[u.Name] = u
	case vhostKind:
		var v storedVHost
		err = v.fields().Decode(value)
		t.vhosts[v.name] = vhost.New(&t.env, v.name, cmp.Or(vhost.QueueType(v.defaultQueueType), t.options.DefaultQueueType))
	case contentKind:
		if len(key) > 1 && len(key) > 2+int(key[1]) {
			if end := 2 + int(key[1]); t.vhosts[key[2:end]] != nil {
				return t.vhosts[key[2:end]].Restore(key[end:], value)
			}
		}
		err = fmt.Errorf("its vhost is missing")
	default:
		err = fmt.Errorf("its kind is unknown")
	}
	if err != nil {
		return fmt.Errorf("cannot restore the definition %q: %w", key, err)
	}
	return nil
}
