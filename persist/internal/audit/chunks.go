package audit

import (
	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// auditChunks checks what committed transactions have yet to give their queues.
func (a *audit) auditChunks() {
	a.scan([]byte{layout.ChunkSpace}, func(it *cursor) {
		for ok := it.First(); ok; ok = it.Next() {
			c, err := record.ParseChunk(a.value(it))
			if err != nil || !a.chunkIsWhole(c) {
				a.report.problem("the part %x of a committed transaction is not whole", it.Key())
				continue
			}
			if a.keep == nil {
				continue
			}
			a.keep(it.Key(), a.value(it))
			for _, blob := range c.Blobs() {
				a.keep(chunkReferrerKey(c, blob), nil)
			}
		}
	})
}

func (a *audit) chunkIsWhole(c record.Chunk) bool {
	for _, blob := range c.Blobs() {
		if !a.hasReferrer(chunkReferrerKey(c, blob)) || !a.blobIsWhole(blob) {
			return false
		}
	}
	return true
}

func chunkReferrerKey(c record.Chunk, blob record.Blob) []byte {
	return layout.ChunkKey(layout.ReferrerPrefix(nil, blob.ID), c.Data.ID)
}
