package topology

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/persist/record"
)

// load restores the stored definitions. A single node goes on without those
// that it cannot read. They stay in the store, as do the messages of such a
// queue, for a salvage to find. A member must not differ from the others, so it fails.
func (t *Topology) load() error {
	isMember := t.options.Cluster != nil
	var leftOut problems
	t.isNew = true
	err := t.options.Stored(func(key string, value []byte) error {
		t.isNew = false
		if isMember {
			return t.restore(key, value)
		}
		t.restoreOrLeaveOut(key, value, &leftOut)
		return nil
	})
	if err != nil || isMember {
		return err
	}
	store := t.options.Queues.Store
	t.isIncomplete = leftOut.count > 0
	if t.isIncomplete {
		store.Report(record.Notice{Problem: fmt.Sprintf("definitions (%d) are left out, and the first is this: %v", leftOut.count, leftOut.first)})
	}
	t.passUsedQueueIDs()
	store.Mended(0, store.Damaged(0)) // the store has reported it, and there is no other copy
	return nil
}

// IsIncomplete reports whether stored definitions were left out at the start, as they could not be read.
func (t *Topology) IsIncomplete() bool { return t.isIncomplete }

type problems struct {
	count int
	first error
}

func (t *Topology) restoreOrLeaveOut(key string, value []byte, leftOut *problems) {
	ofVHost := t.replaceLostVHost(key)
	ofKey := t.restore(key, value)
	for _, err := range []error{ofVHost, ofKey} {
		if err == nil {
			continue
		}
		t.options.Log.Error().Err(err).Msg("a definition is left out")
		leftOut.count++
		leftOut.first = cmp.Or(leftOut.first, err)
	}
	if ofVHost != nil || ofKey != nil {
		t.denyTopics(key)
	}
}

// restore takes one stored definition, before anyone else has the topology.
func (t *Topology) restore(key string, value []byte) error {
	name, inner, isContent := splitContentKey(key)
	h := t.hosts[name]
	var err error
	switch {
	case !strings.HasPrefix(key, contentKind):
		err = t.restoreOfNode(key, value)
	case !isContent || h == nil:
		err = errors.New("its vhost is missing")
	case inner < permissionKind:
		return h.Restore(inner, value) // its error names the definition
	default:
		err = t.restoreOfVHost(name, inner, value)
	}
	if err != nil {
		return fmt.Errorf("cannot restore the definition %q: %w", key, err)
	}
	return nil
}

var errUnknownKind = errors.New("its kind is unknown")

func (t *Topology) restoreOfNode(key string, value []byte) error {
	switch kind, name := cutKind(key); kind {
	case countersKind:
		var last int64
		if err := counterFields(&last).Decode(value); err != nil {
			return err
		}
		t.lastQueueID.Store(last)
		t.storedQueueID = last
	case globalKind:
		return t.restoreParameter("", value)
	case placementKind:
		var p Placement
		if err := placementFields(&p).Decode(value); err != nil {
			return err
		}
		t.placements[name] = p
	case noteKind:
		note := LinkNote{Key: name}
		if err := noteFields(&note).Decode(value); err != nil {
			return err
		}
		t.notes[note.Key] = note
	case userKind:
		u := &auth.User{Password: auth.Password{Algorithm: auth.SHA256}}
		if err := userFields(u).Decode(value); err != nil {
			return err
		}
		t.users[u.Name] = u
	case vhostKind:
		var s VHostSettings
		if err := vhostFields(&s).Decode(value); err != nil {
			return err
		}
		t.setVHost(s, &outcome{})
	default:
		return errUnknownKind
	}
	return nil
}

// restoreOfVHost takes what this package keeps about a vhost.
func (t *Topology) restoreOfVHost(vhost, key string, value []byte) error {
	switch kind, _ := cutKind(key); kind {
	case permissionKind:
		p := auth.Permission{VHost: vhost}
		if err := permissionFields(&p).Decode(value); err != nil {
			return err
		}
		return SetPermission(p).apply(t, &outcome{})
	case topicPermissionKind:
		p := auth.TopicPermission{VHost: vhost}
		if err := topicPermissionFields(&p).Decode(value); err != nil {
			return err
		}
		return SetTopicPermission(p).apply(t, &outcome{})
	case parameterKind:
		return t.restoreParameter(vhost, value)
	}
	return errUnknownKind
}

// replaceLostVHost gives a vhost whose own definition is lost the default
// settings, so that what is in it can be restored.
func (t *Topology) replaceLostVHost(key string) error {
	name, _, isContent := splitContentKey(key)
	if !isContent || t.hosts[name] != nil {
		return nil
	}
	t.setVHost(VHostSettings{Name: name}, &outcome{})
	return fmt.Errorf("the settings of vhost %q are lost", name)
}

// denyTopics stands in for a topic permission, as leaving one out would allow every topic.
func (t *Topology) denyTopics(key string) {
	vhost, inner, _ := splitContentKey(key)
	kind, names := cutKind(inner)
	user, exchange, ok := cutCounted(names)
	if kind != topicPermissionKind || !ok {
		return
	}
	nothing := SetTopicPermission{VHost: vhost, User: user, Exchange: exchange, Write: noKey, Read: noKey}
	_ = nothing.apply(t, &outcome{}) // it fails only if the user is lost too
}

// noKey is a pattern that nothing matches.
const noKey = `[^\s\S]`

// passUsedQueueIDs keeps a new queue from another's messages, whatever has become of the counter.
func (t *Topology) passUsedQueueIDs() {
	last := max(t.lastQueueID.Load(), int64(t.options.Queues.Store.LastQueue()))
	for _, h := range t.hosts {
		for _, q := range h.Placed() {
			last = max(last, int64(q.ID()))
		}
	}
	t.lastQueueID.Store(last)
}
