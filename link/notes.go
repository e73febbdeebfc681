package link

import (
	"maps"
	"slices"
	"sync"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/topology"
)

// notebook has what links remember. That is in the topology, except in a cluster
// at level 1, which may store nothing new: there each node keeps its own in memory.
type notebook struct {
	options *Options
	// changed is called when a note in memory has.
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

func (b *notebook) inMemory() []topology.LinkNote {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.unstored))
}

// set fails if a stored note is no longer what the caller has read as old.
func (b *notebook) set(n topology.LinkNote, old string) error {
	stores := b.stores()
	b.mu.Lock()
	unstored, wasInMemory := b.unstored[n.Key]
	b.mu.Unlock()
	if stores {
		if wasInMemory && unstored.Value == old {
			old = b.options.Topology.LinkNote(n.Key).Value
		}
		if n.Value != old {
			b.options.RaiseFormat()
			if _, err := b.options.Topology.Do("", topology.SetLinkNote{Note: n, Old: old}); err != nil {
				return err
			}
		}
		if !wasInMemory {
			return nil
		}
	}
	b.mu.Lock()
	if stores || n.Value == "" {
		delete(b.unstored, n.Key)
	} else {
		b.unstored[n.Key] = n
	}
	b.mu.Unlock()
	b.changed()
	return nil
}

// Stores reports whether what the link remembers lasts. It is false in a
// cluster at level 1, and links start anew when that changes.
func (r *Run) Stores() bool { return r.worker.stores }

// Position returns what KeepPosition has stored, or "". Deleting the link's parameter deletes it.
func (r *Run) Position() string { return r.worker.notes.get(r.worker.positionKey()).Value }

// KeepPosition stores where the link is in its source, if old is still what is stored. It needs Stores.
func (r *Run) KeepPosition(old, position string) error {
	n := r.worker.note(r.worker.positionKey())
	n.Value = position
	return r.worker.notes.set(n, old)
}

func (id ID) positionKey() string { return "position " + id.key() }

func (id ID) note(key string) topology.LinkNote {
	return topology.LinkNote{Key: key, VHost: id.VHost, Component: id.Component(), Name: id.Name}
}
