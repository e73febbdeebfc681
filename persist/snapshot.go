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
	incomingDir      = "incoming"
	maxSnapshotValue = 1 << 28
)

// Staged is a snapshot that has come, and is not in force yet.
type Staged struct {
	store  *Store
	group  uint64
	paths  []string
	table  *sstable.Writer // the one being written
	size   int
	pinned map[uint64]bool
	// named says that bodies were left for a request, and lacking has those that this node needs.
	named   bool
	lacking []uint64
}

// Import reads what Export sends. Call Discard on the result, also after Install.
func (s *Store) Import(group uint64, from io.ReadWriter) (*Staged, error) {
	staged := &Staged{store: s, group: group, pinned: map[uint64]bool{}}
	in := bufio.NewReaderSize(from, 256<<10)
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
	s, prefix := t.store, dataPrefix(t.group)
	var key, value []byte
	for err == nil {
		key, err = readCounted(in, key)
		if err == nil {
			value, err = readCounted(in, value)
		}
		switch {
		case err != nil, len(key) == 0:
			return err
		case layout.IsBlobPrefix(key):
			size, _ := binary.Uvarint(value)
			t.noteBody(record.Blob{ID: layout.ID(key), Size: size})
		case layout.IsBlobKey(key):
			t.pin(layout.ID(key))
			s.flushes.Admit(len(value))
			s.must(s.db.Set(key, value, pebble.NoSync))
		case !bytes.HasPrefix(key, prefix):
			err = fmt.Errorf("the key %x is not of group %d", key, t.group)
		default:
			err = t.add(key, value)
		}
	}
	return err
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

func readCounted(in *bufio.Reader, buffer []byte) ([]byte, error) {
	size, err := binary.ReadUvarint(in)
	if err == nil && size > maxSnapshotValue {
		err = fmt.Errorf("a value of %d bytes is too long", size)
	}
	if err != nil {
		return nil, err
	}
	buffer = append(buffer[:0], make([]byte, size)...)
	_, err = io.ReadFull(in, buffer)
	return buffer, err
}

func (t *Staged) add(key, value []byte) error {
	if s, files := t.store, t.store.space.files; t.table == nil {
		dir := files.PathJoin(s.space.dir, databaseDir, incomingDir)
		if err := files.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		path := files.PathJoin(dir, fmt.Sprint(s.incoming.Add(1), ".sst"))
		f, err := files.Create(path, vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		t.paths, t.size = append(t.paths, path), 0
		t.table = sstable.NewWriter(objstorageprovider.NewFileWritable(f), s.options.MakeWriterOptions(0, s.db.TableFormat()))
	}
	err := t.table.Set(key, value)
	if t.size += len(key) + len(value); t.size > 2*tuning.MemTableSize {
		err = errors.Join(err, t.endTable())
	}
	return err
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
	s, prefix := t.store, dataPrefix(t.group)
	s.must(s.db.LogData(nil, pebble.Sync)) // the large bodies first
	s.exciseMu.Lock()
	defer s.exciseMu.Unlock()
	keys := pebble.KeyRange{Start: prefix, End: layout.PrefixEnd(prefix)}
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
	t.paths, t.pinned = nil, nil
}
