package persist

import (
	"bytes"
	"math"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// A group is a queue, by its id, or the topology. Its log and its own state
// are this node's; how far it is applied is stored with its data.

// TopologyGroup is the group whose data is the definitions.
const TopologyGroup = 0

// ClusterKind starts the names of the definitions that only a cluster reads.
// By itself it names how far they are applied.
const ClusterKind = layout.ClusterKind

// maxPointDeletes keeps range deletes, which slow every read, for long stretches.
const maxPointDeletes = 256

// ReplicaWriter is the writer that a Store gives to a source.
type ReplicaWriter interface {
	record.Writer
	// Replay applies a record.Batch. Like SetApplied, SetLog and DropLog, it asks for no sync.
	// After an error, some of it is applied.
	Replay(group uint64, data []byte) error
	SetApplied(group uint64, state []byte)
	// SetLog stores a group's own state; nil removes it.
	SetLog(group uint64, state []byte)
	// PutLog stores an entry as its kind and its data. The pinned blobs last as long as it does.
	PutLog(group, index uint64, kind byte, data []byte, blobs []record.Blob)
	// DropLog removes the entries in [from, to), of about size bytes.
	DropLog(group, from, to uint64, size int64)
	// Install replaces a group's data with a small snapshot.
	Install(small *Staged)
	// Wipe removes all of a group.
	Wipe(group uint64)
	// SetIdentity stores who the node is in its cluster; nil removes it.
	SetIdentity(identity []byte)
	// Sync has the commit synced.
	Sync()
	// Unsynced keeps what write writes from asking for a sync. The next one covers it.
	Unsynced(write func())
}

func dataPrefix(group uint64) []byte {
	if group == TopologyGroup {
		return []byte{layout.DefinitionSpace}
	}
	return layout.QueuePrefix(nil, group, false)
}

func identityKey() []byte { return []byte{layout.ReplicaSpace} }

func appliedKey(group uint64) []byte {
	if group == TopologyGroup {
		return layout.DefinitionKey(nil, ClusterKind)
	}
	return append(dataPrefix(group), layout.AppliedSection)
}

func (w *writer) Sync() { w.lasting = true }

func (w *writer) Unsynced(write func()) {
	was := w.lasting
	write()
	w.lasting = was
}

func (w *writer) Replay(group uint64, data []byte) (err error) {
	w.replaying = true
	w.Unsynced(func() { err = record.Replay(data, group, w) })
	w.replaying = false
	return err
}

func (w *writer) SetApplied(group uint64, state []byte) {
	w.Unsynced(func() { w.setOrRemove(appliedKey(group), state) })
}

func (w *writer) SetLog(group uint64, state []byte) {
	w.setOrRemove(layout.LogPrefix(w.key[:0], group), state)
}

func (w *writer) PutLog(group, index uint64, kind byte, data []byte, blobs []record.Blob) {
	key := w.use(layout.LogKey(w.key[:0], group, index))
	op := w.batch.SetDeferred(len(key), 1+len(data))
	copy(op.Key, key)
	op.Value[0] = kind
	copy(op.Value[1:], data)
	w.store.must(op.Finish())
	for _, blob := range blobs {
		w.set(layout.LogKey(layout.ReferrerPrefix(w.key[:0], blob.ID), group, index), nil)
	}
	w.Sync()
}

func (w *writer) DropLog(group, from, to uint64, size int64) {
	first := layout.LogKey(nil, group, from)
	end := layout.LogKey(nil, group, to)
	if to-from > maxPointDeletes {
		w.store.must(w.batch.DeleteRange(first, end, nil))
	} else {
		for index := from; index < to; index++ {
			w.remove(layout.LogKey(w.key[:0], group, index))
		}
	}
	w.store.janitor.noteGarbage(first[:layout.IDPrefixSize], first, end, size)
	w.store.sweepBlobsSoon()
}

func (w *writer) Wipe(group uint64) {
	w.clear(dataPrefix(group))
	w.clear(layout.LogPrefix(nil, group))
}

func (w *writer) SetIdentity(identity []byte) {
	w.setOrRemove(identityKey(), identity)
	w.Sync()
}

// Write returns when what write wrote is committed.
func (s *Store) Write(write func(ReplicaWriter)) {
	done := make(chan struct{})
	s.WriteLater(write, func() { close(done) })
	<-done
}

// WriteLater calls write, and after the commit done, on the committer's goroutine.
func (s *Store) WriteLater(write func(ReplicaWriter), done func()) {
	s.Schedule(&replicaWrite{write: write, done: done})
	s.Hurry()
}

type replicaWrite struct {
	write func(ReplicaWriter)
	done  func()
}

func (r *replicaWrite) Collect(w record.Writer, _ int) { r.write(w.(*writer)) }
func (r *replicaWrite) Committed()                     { r.done() }

// Identity returns what SetIdentity stored, or nil.
func (s *Store) Identity() []byte { return s.get(identityKey()) }

// IsMember reports whether the store is that of a node in a cluster, even if its identity is lost.
func (s *Store) IsMember() bool {
	return s.Identity() != nil || len(s.Logs()) > 0 || s.hasKeys(layout.DefinitionKey(nil, ClusterKind))
}

// Applied returns what SetApplied stored, or nil.
func (s *Store) Applied(group uint64) []byte { return s.get(appliedKey(group)) }

// GroupSize returns about how much of the tables a group's data and log take.
func (s *Store) GroupSize(group uint64) (bytes int64) {
	for _, prefix := range [][]byte{dataPrefix(group), layout.LogPrefix(nil, group)} {
		size, err := s.db.EstimateDiskUsage(prefix, layout.PrefixEnd(prefix))
		s.must(err)
		bytes += int64(size)
	}
	return bytes
}

// Logs returns what SetLog stored, by group.
func (s *Store) Logs() map[uint64][]byte {
	states := map[uint64][]byte{}
	s.scan(layout.LogPrefix(nil, 0), []byte{layout.ReplicaSpace + 1}, func(it *cursor) {
		for ok := it.First(); ok; {
			group := layout.ID(it.Key())
			if len(it.Key()) == layout.IDPrefixSize {
				states[group] = bytes.Clone(s.value(it))
			}
			ok = group < math.MaxUint64 && it.SeekGE(layout.LogPrefix(nil, group+1))
		}
	})
	return states
}

// ReadLog returns about budget bytes of the entries in [from, to), up to the first that is missing.
func (s *Store) ReadLog(group, from, to uint64, budget int) (entries [][]byte) {
	s.scan(layout.LogKey(nil, group, from), layout.LogKey(nil, group, to), func(it *cursor) {
		for ok := it.First(); ok && (budget > 0 || entries == nil); ok = it.Next() {
			next := from + uint64(len(entries))
			if !bytes.Equal(it.Key(), layout.LogKey(nil, group, next)) {
				return
			}
			entry := bytes.Clone(s.value(it))
			entries = append(entries, entry)
			budget -= len(entry)
		}
	})
	return entries
}
