package persist

import (
	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// piecesPerSync bounds what another client's sync may have to write first.
const piecesPerSync = 16

// PieceSize is the most memory that a BlobWriter holds.
const PieceSize = layout.PieceSize

// BlobWriter stores a body as it arrives, and holds one piece in memory.
type BlobWriter struct {
	store  *Store
	blob   record.Blob
	piece  []byte // what has come of the next one
	next   uint32
	parked bool // that is in the store instead
}

// NewBlob starts a body of the given size. The blob is pinned for the caller.
func (b *blobs) NewBlob(size uint64) (record.Blob, *BlobWriter) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastID++
	b.pins[b.lastID] = pin{count: 1}
	b.exist.Store(true)
	blob := record.Blob{ID: b.lastID, Size: size}
	return blob, &BlobWriter{store: b.store, blob: blob}
}

// PutBlob implements record.Store.
func (s *Store) PutBlob(body []byte) record.Blob {
	blob, w := s.NewBlob(uint64(len(body)))
	w.Add(body)
	return blob
}

// Add appends p to the body, which is stored once all its bytes have come. The
// last pieces need no sync: that of the run which names them covers the log before it.
func (w *BlobWriter) Add(p []byte) {
	if w.parked {
		w.unpark()
	}
	for len(p) > 0 {
		size := int(min(PieceSize, w.blob.Size-uint64(w.next)*PieceSize))
		n := min(len(p), size-len(w.piece))
		if n == size {
			w.storePiece(p[:n]) // it came whole, and needs no copy
		} else {
			w.piece = append(w.piece, p[:n]...)
			if len(w.piece) == size {
				w.storePiece(w.piece)
			}
		}
		p = p[n:]
	}
}

func (w *BlobWriter) storePiece(piece []byte) {
	s := w.store
	syncs := (w.next+1)%piecesPerSync == 0
	s.setOfBlob(layout.PieceKey(w.blob.ID, w.next), piece, syncs)
	w.piece = w.piece[:0]
	w.next++
	if uint64(w.next)*PieceSize >= w.blob.Size {
		s.bodies.note(w.blob, record.Whole)
	}
}

// Park moves an unfinished piece from memory to the store, until the next Add.
func (w *BlobWriter) Park() {
	if len(w.piece) > 0 {
		w.store.must(w.store.db.Set(layout.PieceKey(w.blob.ID, w.next), w.piece, pebble.NoSync))
		w.store.noteWritten(len(w.piece))
		w.parked = true
	}
	w.piece = nil
}

func (w *BlobWriter) unpark() {
	piece, closer, err := w.store.db.Get(layout.PieceKey(w.blob.ID, w.next))
	w.store.must(err)
	w.piece = append(w.piece, piece...)
	w.parked = false
	w.store.must(closer.Close())
}

// PutPiece stores a piece of a pinned blob that comes from another node, after all before it.
func (b *blobs) PutPiece(blob record.Blob, index uint32, piece []byte) {
	b.store.setOfBlob(layout.PieceKey(blob.ID, index), piece, false)
	if uint64(index+1)*PieceSize >= blob.Size {
		b.store.bodies.note(blob, record.Whole)
	}
}

// setOfBlob writes beside the committer, and gives way to a flush.
func (s *Store) setOfBlob(key, value []byte, syncs bool) {
	s.flushes.Admit(len(value))
	s.must(s.db.Set(key, value, &pebble.WriteOptions{Sync: syncs}))
	s.noteWritten(len(value))
}
