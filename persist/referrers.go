package persist

import (
	"bytes"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// A blob's referrers are the records that name it: runs, log entries and chunks.
// Each has a key under the blob, which is written with it and never removed by
// itself. So a referrer counts only while its own record still exists.
//
// Only the janitor calls the functions here.

// removeIfOrphaned deletes a blob that nothing pins or names. A blob gains an
// referrer only while pinned, so one that had no pin throughout the look and no
// referrer in one consistent view can never gain either.
func (b *blobs) removeIfOrphaned(id uint64) {
	s := b.store
	if !b.startLook(id) || s.hasReferrer(id) {
		return
	}
	// This comes after the look, which may itself have met the damage.
	if anyTouches(s.suspects.ofReferrers(), layout.ReferrerPrefix(nil, id)) {
		return
	}
	keys := pebble.KeyRange{Start: layout.BlobPrefix(nil, id), End: layout.BlobPrefix(nil, id+1)}
	if b.removeUnlessPinnedSince(id, keys) {
		s.janitor.noteDeletedRange([]byte{layout.BlobSpace}, keys)
	}
}

// startLook returns false if the blob is pinned.
func (b *blobs) startLook(id uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lookedAt = id
	return b.pins[id].count <= 0
}

// removeUnlessPinnedSince deletes under the lock, as another node may be about to send the same body again.
func (b *blobs) removeUnlessPinnedSince(id uint64, keys pebble.KeyRange) (removed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lookedAt != id {
		return false
	}
	b.store.must(b.store.db.DeleteRange(keys.Start, keys.End, pebble.NoSync))
	b.store.bodies.remove(id)
	return true
}

func (s *Store) hasReferrer(id uint64) (found bool) {
	prefix := layout.ReferrerPrefix(nil, id)
	s.scan(nil, nil, func(it *cursor) {
		var referrers [][]byte
		it.SetBounds(prefix, layout.PrefixEnd(prefix))
		for ok := it.First(); ok; ok = it.Next() {
			referrers = append(referrers, bytes.Clone(it.Key()[len(prefix):]))
		}
		s.must(it.Error())
		for _, referrer := range referrers {
			it.SetBounds(referrer, slices.Concat(referrer, []byte{0}))
			if s.seekExactly(it, referrer) {
				found = true
				return
			}
		}
	})
	return found
}

// blobFrom returns the first stored blob whose id is at least from.
func (s *Store) blobFrom(from uint64) (id uint64, found bool) {
	s.scan(layout.BlobPrefix(nil, from), []byte{layout.BlobSpace + 1}, func(it *cursor) {
		found = it.First()
		if found {
			id = layout.ID(it.Key())
		}
	})
	return id, found
}

// restoreReferrers writes anew the referrers' keys that damage may have taken. They
// share a block with the next body's first piece, so one bad block would
// otherwise cost two bodies. It reads every run and chunk to find them, and
// until it has, no blob that such a loss touches is removed.
func (j *janitor) restoreReferrers() {
	s := j.store
	losses := s.suspects.ofReferrers()
	if len(losses) == 0 {
		return
	}
	for _, space := range []byte{layout.PersistentSpace, layout.TransientSpace, layout.ChunkSpace} {
		s.scanPrefix([]byte{space}, func(it *cursor) {
			for ok := it.First(); ok && j.running(); ok = it.Next() {
				s.restoreReferrer(it.Key(), s.value(it), losses)
			}
		})
	}
	if !j.running() {
		return // the next start does it again
	}
	s.must(s.db.LogData(nil, pebble.Sync))
	s.suspects.referrersRestored(len(losses))
	j.sweepBlobs() // for those that were spared, and have no referrer after all
}

// restoreReferrer makes a record a referrer of each blob that it names and a loss touches.
func (s *Store) restoreReferrer(key, value []byte, losses []loss) {
	named := []record.Blob{blobNamed(key, value)}
	if layout.IsChunkKey(key) {
		chunk, _ := record.ParseChunk(value) // one that is damaged names none
		named = chunk.Blobs()
	}
	for _, blob := range named {
		if blob.ID == 0 {
			continue
		}
		prefix := layout.ReferrerPrefix(nil, blob.ID)
		if anyTouches(losses, prefix) {
			s.must(s.db.Set(append(prefix, key...), nil, pebble.NoSync))
		}
	}
}
