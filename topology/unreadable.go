package topology

import (
	"fmt"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/persist/record"
)

// load restores the stored definitions. A single node goes on without those
// that it cannot read. They stay in the store, as do the messages of such a
// queue, for a salvage to find. A member must not differ from the others, so it fails.
func (t *Topology) load() error {
	var first error
	unreadable := 0
	t.isNew = true
	err := t.options.Stored(func(key string, value []byte) error {
		t.isNew = false
		if t.options.Cluster != nil {
			return t.restore(key, value)
		}
		for _, err := range []error{t.replaceLostVHost(key), t.restore(key, value)} {
			if err == nil {
				continue
			}
			t.options.Log.Error().Err(err).Msg("a definition is left out")
			if unreadable == 0 {
				first = err
			}
			unreadable++
			t.denyTopics(key)
		}
		return nil
	})
	if err != nil || t.options.Cluster != nil {
		return err
	}
	store := t.options.Queues.Store
	if unreadable > 0 {
		store.Report(record.Notice{Problem: fmt.Sprintf("definitions (%d) are left out, and the first is this: %v", unreadable, first)})
	}
	t.passUsedQueueIDs()
	store.Mended(0, store.Damaged(0)) // the store has reported it, and there is no other copy
	return nil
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
	names, found := strings.CutPrefix(inner, topicPermissionKind)
	if !found || names == "" || len(names) <= int(names[0]) {
		return
	}
	userEnd := 1 + int(names[0])
	nothing := SetTopicPermission(auth.TopicPermission{VHost: vhost, User: names[1:userEnd], Exchange: names[userEnd:], Write: noKey, Read: noKey})
	_ = nothing.apply(t, &outcome{}) // it fails only if the user is lost too
}

// noKey is a pattern that nothing matches.
const noKey = `[^\s\S]`

// passUsedQueueIDs keeps a new queue from another's messages, whatever has become of the counter.
func (t *Topology) passUsedQueueIDs() {
	t.lastQueueID = max(t.lastQueueID, int64(t.options.Queues.Store.LastQueue()))
	for _, h := range t.hosts {
		for _, q := range h.Placed() {
			t.lastQueueID = max(t.lastQueueID, int64(q.ID()))
		}
	}
}
