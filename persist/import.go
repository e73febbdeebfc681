package persist

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/internal/tuning"
	"github.com/leveret/leveret/persist/record"
)

const (
	incomingDir        = "incoming"
	maxSnapshotValue   = 1 << 28
	snapshotBufferSize = 256 << 10
)

// Staged is a snapshot that has come, and is not in force yet.
type Staged struct {
	store  *Store
	group  uint64
	paths  []string
	table  *sstable.Writer // the one being written
	size   int             // of that one
	pinned map[uint64]bool
	// named says that bodies were left for a request, and lacking has those that this node needs.
	named   bool
	lacking []uint64

	// A small one has pairs in place of all that.
	isSmall bool
	pairs   []pair
}

// Import reads what Export sends. Call Discard on the result, also after Install.
func (s *Store) Import(group uint64, from io.ReadWriter) (*Staged, error) {
	staged := &Staged{store: s, group: group, pinned: map[uint64]bool{}}
	in := bufio.NewReaderSize(from, snapshotBufferSize)
	err := errors.Join(staged.readPart(in), staged.endTable())
	if err == nil && staged.named {
		err = staged.requestBodies(from, in)
	}
	if err != nil {
		staged.Discard()
		return nil, err
	}
	return staged, nil
}

// readPart reads up to the next empty key.
func (t *Staged) readPart(in *bufio.Reader) (err error) {
	prefix := dataPrefix(t.group)
	var key, value []byte
	for {
		key, err = readCounted(in, key)
		if err != nil {
			return err
		}
		value, err = readCounted(in, value)
		if err != nil || len(key) == 0 {
			return err
		}
		switch {
		case layout.IsBlobPrefix(key):
			size, _ := binary.Uvarint(value)
			t.noteBody(record.Blob{ID: layout.ID(key), Size: size})
		case layout.IsBlobKey(key):
			t.storeBlobKey(key, value)
		case bytes.HasPrefix(key, prefix):
			if err := t.add(key, value); err != nil {
				return err
			}
		default:
			return fmt.Errorf("the key %x is not of group %d", key, t.group)
		}
	}
}

// storeBlobKey writes to the database at once. The blob is pinned until its runs are installed.
func (t *Staged) storeBlobKey(key, value []byte) {
	t.pin(layout.ID(key))
	t.store.setOfBlob(key, value, false)
}

func (t *Staged) pin(blob uint64) (isNew bool) {
	if t.pinned[blob] {
		return false
	}
	t.pinned[blob] = true
	t.store.Pin(record.Blob{ID: blob})
	return true
}

// noteBody reads a body that is here already, as the snapshot may be meant to replace a damaged one.
func (t *Staged) noteBody(blob record.Blob) {
	s := t.store
	t.named = true
	if !t.pin(blob.ID) {
		return
	}
	if !s.HasEveryPiece(blob) {
		t.lacking = append(t.lacking, blob.ID)
	}
}

// requestBodies asks for those that are lacking, and then says that it is done.
func (t *Staged) requestBodies(to io.Writer, in *bufio.Reader) error {
	for ids := range slices.Chunk(t.lacking, maxIDsAsked) {
		request := binary.BigEndian.AppendUint32(nil, uint32(len(ids)))
		for _, id := range ids {
			request = binary.BigEndian.AppendUint64(request, id)
		}
		if _, err := to.Write(request); err != nil {
			return err
		}
		if err := t.readPart(in); err != nil {
			return err
		}
	}
	return binary.Write(to, binary.BigEndian, uint32(0))
}

// readCounted reads a length and that many bytes, into buffer if it is large enough.
func readCounted(in *bufio.Reader, buffer []byte) ([]byte, error) {
	size, err := binary.ReadUvarint(in)
	if err == nil && size > maxSnapshotValue {
		err = fmt.Errorf("a value of %d bytes is too long", size)
	}
	if err != nil {
		return nil, err
	}
	buffer = slices.Grow(buffer[:0], int(size))[:size]
	_, err = io.ReadFull(in, buffer)
	return buffer, err
}

// add puts one of the group's own records in a table for Install.
func (t *Staged) add(key, value []byte) error {
	if t.table == nil {
		if err := t.startTable(); err != nil {
			return err
		}
	}
	if err := t.table.Set(key, value); err != nil {
		return err
	}
	t.size += len(key) + len(value)
	if t.size > 2*tuning.MemTableSize {
		return t.endTable()
	}
	return nil
}

func (t *Staged) startTable() error {
	table, path, err := t.store.createIncomingTable()
	if err != nil {
		return err
	}
	t.paths = append(t.paths, path)
	t.size = 0
	t.table = table
	return nil
}

// createIncomingTable starts one for Pebble to take in. A start removes those that it has not.
func (s *Store) createIncomingTable() (_ *sstable.Writer, path string, _ error) {
	files := s.space.files
	dir := files.PathJoin(s.space.dir, databaseDir, incomingDir)
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return nil, "", err
	}
	path = files.PathJoin(dir, fmt.Sprint(s.incoming.Add(1), ".sst"))
	f, err := files.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, "", err
	}
	return sstable.NewWriter(objstorageprovider.NewFileWritable(f), s.options.MakeWriterOptions(0, s.db.TableFormat())), path, nil
}

func (t *Staged) endTable() error {
	if t.table == nil {
		return nil
	}
	table := t.table
	t.table = nil
	return table.Close()
}

// Install replaces the group's data, wholly or after a crash not at all.
func (t *Staged) Install() {
	s := t.store
	s.must(s.db.LogData(nil, pebble.Sync)) // the large bodies first
	s.exciseMu.Lock()
	defer s.exciseMu.Unlock()
	keys := prefixRange(dataPrefix(t.group))
	s.prepareExcise(keys)
	_, err := s.db.IngestAndExcise(context.Background(), t.paths, nil, nil, keys)
	s.must(err)
	s.janitor.sweepBlobs()
}

// Discard removes what is not installed.
func (t *Staged) Discard() {
	for _, path := range t.paths {
		_ = t.store.space.files.Remove(path) // Install has moved it, or the next start removes it
	}
	for id := range t.pinned {
		t.store.Unpin(record.Blob{ID: id})
	}
	t.paths = nil
	t.pinned = nil
}
