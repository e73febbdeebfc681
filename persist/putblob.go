package persist

import "github.com/leveret/leveret/persist/record"

// PutBlob implements record.Store.
func (s *Store) PutBlob(body []byte) record.Blob {
	blob, w := s.NewBlob(uint64(len(body)))
	w.Add(body)
	return blob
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

// PinnedBlobs returns how many blobs something in memory holds on to.
func (s *Store) PinnedBlobs() int {
	s.blobs.mu.Lock()
	defer s.blobs.mu.Unlock()
	return len(s.pins)
}
