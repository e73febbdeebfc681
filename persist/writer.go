package persist

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// writer turns one commit's records into a Pebble batch. It implements
// record.Writer.
type writer struct {
	store *Store
	batch *pebble.Batch

	// Of the batch.
	lasting   bool // it holds something that must be synced
	hasNative bool // it holds a message that the first release cannot read
	// What the janitor is told of after its commit.
	purged    []span
	reclaimed []span
	cleared   [][]byte      // prefixes
	pinned    []record.Blob // by their release

	replaying  bool   // during Replay
	synced     bool   // since its committer last looked
	key, value []byte // scratch
}

func newWriter(s *Store) writer {
	return writer{store: s, batch: s.db.NewBatch(pebble.WithMaxRetainedSizeBytes(2 * commitBudget))}
}

func (w *writer) commit() {
	if w.batch.Empty() && len(w.reclaimed) == 0 {
		return
	}
	if w.store.committing != nil {
		committed := w.store.committing(w.batch.Len())
		defer committed()
	}
	if w.hasNative {
		w.store.RaiseFormat()
		w.hasNative = false
	}
	started := time.Now()
	w.store.must(w.batch.Commit(&pebble.WriteOptions{Sync: w.lasting}))
	if w.lasting {
		w.store.syncs.Observe(time.Since(started).Seconds())
		w.synced = true
	}
	w.store.noteWritten(w.batch.Len())
	w.batch.Reset()
	w.lasting = false
	w.tellJanitor()
}

// tellJanitor hands on what the commit has made garbage.
func (w *writer) tellJanitor() {
	for _, blob := range w.pinned {
		w.store.Unpin(blob)
	}
	for _, s := range slices.Concat(w.purged, w.reclaimed) {
		w.store.janitor.excise(s)
	}
	for _, prefix := range w.cleared {
		w.store.janitor.noteDeletedRange(prefix, prefixRange(prefix))
	}
	if len(w.purged)+len(w.cleared) > 0 {
		w.store.janitor.sweepBlobs()
	}
	w.pinned = nil
	w.purged = nil
	w.reclaimed = nil
	w.cleared = nil
}

// use takes a key built in the scratch buffer, and notes if it must be synced.
func (w *writer) use(key []byte) []byte {
	w.key = key
	w.lasting = w.lasting || key[0] == layout.PersistentSpace || key[0] == layout.DefinitionSpace
	return key
}

func (w *writer) set(key, value []byte) { w.store.must(w.batch.Set(w.use(key), value, nil)) }
func (w *writer) remove(key []byte)     { w.store.must(w.batch.Delete(w.use(key), nil)) }

// removeSized tells Pebble how much a compaction would free.
func (w *writer) removeSized(key []byte, size int) {
	w.store.must(w.batch.DeleteSized(w.use(key), uint32(size), nil))
}

func (w *writer) setOrRemove(key, value []byte) {
	if value == nil {
		w.remove(key)
	} else {
		w.set(key, value)
	}
}

func (w *writer) Append(lane record.Lane, r record.Run) {
	key := w.use(layout.RunKey(w.key[:0], lane, r.Last(), layout.EntriesPart))
	op := w.batch.SetDeferred(len(key), r.EntriesSize()) // so the run is encoded straight into the batch
	w.store.boundaries.noteAppend(lane, len(op.Value))
	copy(op.Key, key)
	r.AppendEntries(op.Value[:0])
	w.store.must(op.Finish())

	for _, e := range r.Entries {
		if e.Message == nil {
			continue
		}
		w.hasNative = w.hasNative || e.Message.HasNative()
		if blob := e.Message.Blob(); blob.ID != 0 {
			w.set(layout.RunKey(layout.ReferrerPrefix(w.key[:0], blob.ID), lane, r.Last(), layout.EntriesPart), nil)
		}
	}
	if slices.ContainsFunc(r.Slots, needsMark) {
		w.Mark(lane, r.Last(), r.Slots, r.Due)
	}
}

// needsMark is for a new run, whose settled entries are stored empty.
func needsMark(s record.Slot) bool {
	return s.State != record.Settled && (s.State.Dead() || s.Returns > 0)
}

func (w *writer) Mark(lane record.Lane, run record.Seq, slots []record.Slot, due int64) {
	w.value = record.AppendMarks(w.value[:0], slots, due)
	w.set(layout.RunKey(w.key[:0], lane, run, layout.MarksPart), w.value)
}

func (w *writer) Drop(lane record.Lane, run record.Seq, size int) {
	w.removeSized(layout.RunKey(w.key[:0], lane, run, layout.EntriesPart), size)
	marksKey := layout.RunKey(w.key[:0], lane, run, layout.MarksPart)
	w.remove(marksKey)
	bothParts := marksKey[:len(marksKey)-1]
	w.store.janitor.noteGarbage(marksKey[:layout.LanePrefixSize], bothParts, marksKey, int64(size))
	w.mayOrphan()
}

// mayOrphan is for a replica, which has no queue to say that a large body has lost its run.
func (w *writer) mayOrphan() {
	if w.replaying {
		w.store.sweepBlobsSoon()
	}
}

func (w *writer) Reclaim(lane record.Lane, from, to record.Seq) {
	w.reclaimed = append(w.reclaimed, span{lane, from, to})
}

func (w *writer) Piece(referrer record.Table, blob uint64, index uint32, piece []byte) {
	w.pin(blob)
	w.set(layout.PieceKey(blob, index), piece)
	// An entry of the table refers to the body, as a run would.
	anchor := layout.TableKey(nil, referrer, binary.BigEndian.AppendUint64(nil, blob))
	w.set(append(layout.ReferrerPrefix(w.key[:0], blob), anchor...), nil)
	w.set(anchor, nil)
}

// pin keeps a blob until the commit, after which the janitor looks at it.
func (w *writer) pin(blob uint64) {
	w.pinned = append(w.pinned, record.Blob{ID: blob})
	w.store.Pin(record.Blob{ID: blob})
}

func (w *writer) Index(lane record.Lane, run record.Seq, from, to int64) {
	if from != record.Never {
		w.remove(layout.DueKey(w.key[:0], lane, record.Due{At: from, Run: run}))
	}
	if to != record.Never {
		w.set(layout.DueKey(w.key[:0], lane, record.Due{At: to, Run: run}), nil)
	}
}

func (w *writer) Purge(lane record.Lane, from, to record.Seq) {
	s := span{lane, from, to}
	keys := s.keys()
	w.store.must(w.batch.DeleteRange(w.use(keys.Start), keys.End, nil))
	w.purged = append(w.purged, s)
}

func (w *writer) ClearIndex(lane record.Lane) {
	w.clear(layout.LanePrefix(nil, lane, layout.DueSection))
}
func (w *writer) Clear(t record.Table) { w.clear(layout.TableKey(nil, t, nil)) }

func (w *writer) clear(prefix []byte) {
	w.store.must(w.batch.DeleteRange(w.use(append(w.key[:0], prefix...)), layout.PrefixEnd(prefix), nil))
	w.cleared = append(w.cleared, prefix)
}

func (w *writer) Postpone(lane record.Lane, r record.Run) {
	place := record.Due{At: r.Due, Run: r.Last()}
	w.value = r.AppendWhole(w.value[:0])
	w.store.boundaries.noteAppend(lane, len(w.value))
	w.set(layout.DueKey(w.key[:0], lane, place), w.value)
	for _, e := range r.Entries {
		if e.Message == nil {
			continue
		}
		w.hasNative = w.hasNative || e.Message.HasNative()
		if blob := e.Message.Blob(); blob.ID != 0 {
			w.set(layout.DueKey(layout.ReferrerPrefix(w.key[:0], blob.ID), lane, place), nil)
		}
	}
}

func (w *writer) Release(lane record.Lane, place record.Due, size int) {
	key := layout.DueKey(w.key[:0], lane, place)
	w.removeSized(key, size)
	w.store.janitor.noteGarbage(key[:layout.LanePrefixSize], key, key, int64(size))
	w.mayOrphan()
}

func (w *writer) Put(t record.Table, key, value []byte) {
	w.setOrRemove(layout.TableKey(w.key[:0], t, key), value)
	if t.Name == record.ArrivingBlobs && len(key) == 8 {
		w.pin(binary.BigEndian.Uint64(key)) // the body may have lost its last referrer
	}
}

func (w *writer) SetLane(s record.LaneState) {
	w.value = s.Append(w.value[:0])
	w.set(layout.LanePrefix(w.key[:0], s.Lane, layout.LaneSection), w.value)
}

func (w *writer) DropLane(lane record.Lane) {
	w.remove(layout.LanePrefix(w.key[:0], lane, layout.LaneSection))
}

func (w *writer) Define(key string, value []byte) {
	w.setOrRemove(layout.DefinitionKey(w.key[:0], key), value)
}
