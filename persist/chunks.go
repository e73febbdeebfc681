package persist

import (
	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// KeepChunks has the next commit store the records of a transaction's chunks,
// all or none. Their blobs must stay pinned. Call RaiseFormat first.
func (s *Store) KeepChunks(chunks []record.Chunk) { s.Schedule(&keptChunks{s, chunks}) }

// DropChunks has the next commit remove the records, and then unpins the chunks' blobs.
func (s *Store) DropChunks(chunks []record.Chunk) { s.Schedule(&droppedChunks{s, chunks}) }

// Chunks returns those that have a record, in order, and pins their blobs. It
// passes over records that are damaged, and counts them.
func (s *Store) Chunks() (chunks []record.Chunk, damaged int) {
	s.scanPrefix([]byte{layout.ChunkSpace}, func(it *cursor) {
		for ok := it.First(); ok; ok = it.Next() {
			c, err := record.ParseChunk(s.value(it))
			if err != nil {
				damaged++
				continue
			}
			for _, blob := range c.Blobs() {
				s.Pin(blob)
			}
			chunks = append(chunks, c)
		}
	})
	return chunks, damaged
}

// UnpinChunks lets go of the chunks' blobs.
func (s *Store) UnpinChunks(chunks []record.Chunk) {
	for _, c := range chunks {
		for _, blob := range c.Blobs() {
			s.Unpin(blob)
		}
	}
}

// These sources use the committer's own writer, as no replica ever has a chunk.
type keptChunks struct {
	store  *Store
	chunks []record.Chunk
}

type droppedChunks keptChunks

func (k *keptChunks) Collect(record.Writer, int) {
	w := &k.store.writer
	w.lasting = true
	for _, c := range k.chunks {
		w.set(layout.ChunkKey(nil, c.Data.ID), c.Append(nil))
		for _, blob := range c.Blobs() {
			w.set(layout.ChunkKey(layout.ReferrerPrefix(nil, blob.ID), c.Data.ID), nil)
		}
	}
}

func (k *keptChunks) Committed() {}

func (d *droppedChunks) Collect(record.Writer, int) {
	w := &d.store.writer
	w.lasting = true
	for _, c := range d.chunks {
		w.remove(layout.ChunkKey(nil, c.Data.ID))
	}
}

func (d *droppedChunks) Committed() { d.store.UnpinChunks(d.chunks) }
