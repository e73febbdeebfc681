package link

import (
	"sync"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/topology"
)

// notebook has what links remember. That is in the topology, except in a cluster
// at level 1, which may store nothing new: there each node keeps its own in memory.
type notebook struct {
	options *Options
	// changed is called when a note of buffers in memory has, which may start or end a clean-up.
	changed func()

	mu       sync.Mutex
	unstored map[string]topology.LinkNote
}

// stores reports whether notes outlast the node, and reach the others.
func (b *notebook) stores() bool {
	return b.options.Cluster == nil || b.options.Cluster.Level() >= mesh.SecondLevel
}

func (b *notebook) get(key string) topology.LinkNote {
	if n := b.options.Topology.LinkNote(key); n.Value != "" {
		return n
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.unstored[key]
}

// inMemory returns the notes of buffers that are not stored.
func (b *notebook) inMemory() (all []topology.LinkNote) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, n := range b.unstored {
		if n.Lingers {
			all = append(all, n)
		}
	}
	return all
}

// set replaces a note, or with an empty value deletes it. It fails if a stored
// one is no longer what the caller has read as old.
func (b *notebook) set(n topology.LinkNote, old string) error {
	if !b.stores() {
		b.setInMemory(n)
		return nil
	}
	n.Final = "" // that is the topology's to set
	b.mu.Lock()
	unstored, wasInMemory := b.unstored[n.Key]
	b.mu.Unlock()
	// What was read from memory, since the level has risen, is not in the topology yet.
	if wasInMemory && unstored.Value == old {
		old = b.options.Topology.LinkNote(n.Key).Value
	}
	if n.Value != old {
		b.options.RaiseFormat()
		if _, err := b.options.Topology.Do("", topology.SetLinkNote{Note: n, Old: old}); err != nil {
			return err
		}
	}
	if wasInMemory {
		n.Value = ""
		b.setInMemory(n)
	}
	return nil
}

func (b *notebook) setInMemory(n topology.LinkNote) {
	b.mu.Lock()
	if n.Value == "" {
		delete(b.unstored, n.Key)
	} else {
		b.unstored[n.Key] = n
	}
	b.mu.Unlock()
	if n.Lingers {
		b.changed()
	}
}

// Stores reports whether what the link remembers lasts. It is false in a
// cluster at level 1, and links start anew when that changes.
func (r *Run) Stores() bool { return r.worker.stores }

// Position returns what KeepPosition has noted, or "". Deleting the link's parameter deletes it.
func (r *Run) Position() string {
	n := r.worker.notes.get(r.worker.positionKey())
	// The topology does not delete a note in memory, so that counts only for the settings that made it.
	if n.Final != "" && n.Final != r.worker.Settings {
		return ""
	}
	return n.Value
}

// KeepPosition notes where the link is in its source, if old is still what is noted.
func (r *Run) KeepPosition(old, position string) error {
	n := r.worker.note(r.worker.positionKey())
	n.Value = position
	if !r.Stores() {
		n.Final = r.worker.Settings
	}
	return r.worker.notes.set(n, old)
}

func (id ID) positionKey() string { return "position " + id.key() }

func (id ID) note(key string) topology.LinkNote {
	return topology.LinkNote{Key: key, VHost: id.VHost, Component: id.Component(), Name: id.Name}
}
