package persist

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// blobs stores large bodies once, in pieces, however many queues they reach.
// A blob lasts while it is pinned in memory or a stored run names it, so there
// is no count on disk that a purge or a crash could leave wrong.
type blobs struct {
	store *Store
	exist atomic.Bool // there has been one since the start

	mu     sync.Mutex
	lastID uint64
	pins   map[uint64]pin
	// lookedAt is the blob whose referrers the janitor is looking for. A pin clears it.
	lookedAt uint64
}

type pin struct {
	count int
	whole bool // it has been seen to be, and cannot cease to be while it is pinned
}

func newBlobs(s *Store) *blobs {
	b := &blobs{store: s, pins: map[uint64]pin{}}
	s.scanPrefix([]byte{layout.BlobSpace}, func(it *cursor) {
		if it.Last() {
			b.lastID = layout.ID(it.Key())
			b.exist.Store(true)
		}
	})
	// A run may still name a body that damage has taken, so the highest stored id does not do.
	b.lastID = max(b.lastID, uint64(time.Now().UnixNano()))
	return b
}

// ScatterBlobIDs has ids go on from anywhere, as in a cluster a body keeps its own on every node.
func (b *blobs) ScatterBlobIDs() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastID = rand.Uint64() >> 1
}

// Pin implements record.Store.
func (b *blobs) Pin(blob record.Blob) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.pins[blob.ID]
	p.count++
	b.pins[blob.ID] = p
	b.exist.Store(true)
	if b.lookedAt == blob.ID {
		b.lookedAt = 0
	}
}

// Unpin implements record.Store.
func (b *blobs) Unpin(blob record.Blob) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.pins[blob.ID]
	p.count--
	b.pins[blob.ID] = p
	if p.count == 0 {
		delete(b.pins, blob.ID)
		b.store.janitor.checkBlob(blob.ID)
	}
}

// PeekBlob is ReadBlob for a blob that is not pinned, and so may be gone.
func (b *blobs) PeekBlob(dst []byte, blob record.Blob, offset uint64) (_ []byte, found bool) {
	b.store.lookUp(layout.PieceKey(blob.ID, uint32(offset/PieceSize)), func(piece []byte) {
		found = uint64(len(piece)) == min(PieceSize, blob.Size-offset)
		if found {
			dst = append(dst, piece...)
		}
	})
	return dst, found
}

// TryPin pins a blob if it is whole.
func (b *blobs) TryPin(blob record.Blob) bool {
	b.Pin(blob)
	whole := b.IsWhole(blob)
	if !whole {
		b.Unpin(blob)
	}
	return whole
}

// IsWhole is for a pinned blob. Pieces are written in order and removed all at
// once, so one that was removed while it arrived lacks its first.
func (b *blobs) IsWhole(blob record.Blob) bool {
	b.mu.Lock()
	known := b.pins[blob.ID].whole
	b.mu.Unlock()
	if known {
		return true
	}
	for _, offset := range []uint64{(blob.Size - 1) / PieceSize * PieceSize, 0} {
		if _, found := b.PeekBlob(nil, blob, offset); !found {
			return false
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if p, pinned := b.pins[blob.ID]; pinned {
		p.whole = true
		b.pins[blob.ID] = p
	}
	return true
}

// sweepBlobsSoon is for when something that may have named a blob has gone without being read.
func (b *blobs) sweepBlobsSoon() {
	if b.exist.Load() {
		b.store.janitor.sweepBlobsSoon()
	}
}

// WholeBlob returns all of a blob that is small enough for that, unless a piece is missing.
func (s *Store) WholeBlob(blob record.Blob) (body []byte, found bool) {
	body = make([]byte, 0, blob.Size)
	for uint64(len(body)) < blob.Size {
		body, found = s.PeekBlob(body, blob, uint64(len(body)))
		if !found {
			return nil, false
		}
	}
	return body, true
}
