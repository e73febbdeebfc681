package persist

import (
	"fmt"
	"maps"
	"sync"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

const maxKnownBodies = 1 << 14

// bodies remembers which large bodies are whole, so that one is read ahead of
// its delivery at most once, and not at all if it was written lately.
type bodies struct {
	mu    sync.Mutex
	known map[uint64]record.BodyState
}

func (b *bodies) note(blob record.Blob, state record.BodyState) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.known == nil || len(b.known) == maxKnownBodies {
		b.known = map[uint64]record.BodyState{}
	}
	b.known[blob.ID] = state
}

func (b *bodies) remove(id uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.known, id)
}

// forget has the whole bodies checked again, as any of them may have lost a piece.
func (b *bodies) forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.known, func(_ uint64, state record.BodyState) bool { return state == record.Whole })
}

// Body implements record.Store.
func (s *Store) Body(blob record.Blob) record.BodyState {
	s.bodies.mu.Lock()
	defer s.bodies.mu.Unlock()
	return s.bodies.known[blob.ID]
}

// CheckBody implements record.Store.
func (s *Store) CheckBody(blob record.Blob) (err error) {
	s.takeReadTurn()
	defer s.endReadTurn()
	s.scan(nil, nil, func(it *cursor) { err = s.readBody(it, blob) })
	if err != nil {
		s.bodies.note(blob, record.Broken)
		return err
	}
	s.bodies.note(blob, record.Whole)
	return nil
}

// HasEveryPiece is IsWhole for a body that may have lost one to damage. It reads a body that is not known to be whole.
func (s *Store) HasEveryPiece(blob record.Blob) bool {
	return s.IsWhole(blob) && (s.Body(blob) == record.Whole || s.CheckBody(blob) == nil)
}

// readBody returns an error if a piece is missing. It changes the cursor's bounds.
func (s *Store) readBody(it *cursor, blob record.Blob) error {
	it.SetBounds(layout.PieceKey(blob.ID, 0), layout.ReferrerPrefix(nil, blob.ID))
	for offset := uint64(0); offset < blob.Size; offset += PieceSize {
		found := s.seekExactly(it, layout.PieceKey(blob.ID, uint32(offset/PieceSize)))
		if !found || uint64(len(s.value(it))) != min(PieceSize, blob.Size-offset) {
			return missingPiece(blob, offset)
		}
	}
	return nil
}

func missingPiece(blob record.Blob, offset uint64) error {
	return fmt.Errorf("a body of %d bytes lacks its piece at byte %d", blob.Size, offset)
}

// ReadBlob appends the piece of a pinned blob that starts at offset, which is
// 0 or where the last piece ended. After an error the delivery must be broken
// off. A queue that has the message then sets it aside.
func (s *Store) ReadBlob(dst []byte, blob record.Blob, offset uint64) ([]byte, error) {
	dst, found := s.PeekBlob(dst, blob, offset)
	if found {
		return dst, nil
	}
	err := missingPiece(blob, offset)
	s.bodies.note(blob, record.Broken)
	s.Report(record.Notice{Problem: "a delivery was broken off, as " + err.Error()})
	return dst, err
}
