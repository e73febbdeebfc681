package persist

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/internal/tuning"
	"github.com/leveret/leveret/persist/record"
)

// A snapshot is keys and values, each after its length, and then an empty key:
// a group's data in order, with the large bodies that it names in between.
const (
	incomingDir      = "incoming"
	maxSnapshotValue = 1 << 28
)

// Export calls begin with how far a group is applied, and unless that fails
// writes its data, as of that same moment, to out.
func (s *Store) Export(group uint64, begin func(applied []byte) error, out io.Writer) (err error) {
	// An iterator keeps its view through an excise, which a Pebble snapshot does not.
	s.scan(nil, nil, func(it *cursor) {
		var applied []byte
		if s.seekExactly(it, appliedKey(group)) {
			applied = bytes.Clone(s.value(it))
		}
		if err = begin(applied); err != nil {
			return
		}
		blobs, cloneErr := it.Clone(pebble.CloneOptions{})
		s.must(cloneErr)
		defer func() { s.must(blobs.Close()) }()
		w, prefix := pairWriter{Writer: bufio.NewWriterSize(out, 256<<10)}, dataPrefix(group)
		it.SetBounds(prefix, layout.PrefixEnd(prefix))
		for ok := it.First(); ok && w.err == nil; ok = it.Next() {
			for _, id := range s.blobsNamed(it.Key(), s.value(it)) {
				blobs.SetBounds(layout.PieceKey(id, 0), layout.OwnerPrefix(nil, id))
				for ok := blobs.First(); ok && w.err == nil; ok = blobs.Next() {
					w.pair(blobs.Key(), s.value(blobs))
				}
				s.must(blobs.Error())
				w.pair(append(layout.OwnerPrefix(nil, id), it.Key()...), nil)
			}
			w.pair(it.Key(), s.value(it))
		}
		s.must(it.Error())
		if err = s.Damaged(group); err != nil {
			return // records may be missing, so the receiver must not see the end
		}
		w.pair(nil, nil)
		err = w.Flush()
	})
	return err
}

// blobsNamed relies on a run with a large body having no other message.
func (s *Store) blobsNamed(key, value []byte) []uint64 {
	if key[0] != layout.PersistentSpace || !layout.IsLaneKey(key) {
		return nil
	}
	parse := record.ParseRun
	switch section := layout.Section(key); {
	case section == layout.TableSection:
		if name, entry := layout.TableOf(key); name == record.ArrivingBlobs {
			return []uint64{binary.BigEndian.Uint64(entry)}
		}
		return nil
	case section == layout.DueSection && layout.LaneOf(key).Kind == record.Waiting:
		parse = record.ParseWholeRun
	case section != layout.RunSection || key[len(key)-1] != layout.EntriesPart:
		return nil
	}
	run, err := parse(value)
	// A run that is unreadable is copied as it is, for its queue to set aside.
	if err != nil || run.Entries[0].Message == nil || run.Entries[0].Message.Blob().ID == 0 {
		return nil
	}
	return []uint64{run.Entries[0].Message.Blob().ID}
}

type pairWriter struct {
	*bufio.Writer
	err error
}

func (w *pairWriter) pair(key, value []byte) {
	for _, b := range [][]byte{key, value} {
		_, _ = w.Write(binary.AppendUvarint(w.AvailableBuffer(), uint64(len(b)))) // the next write has the error too
		_, w.err = w.Write(b)
	}
}

// Staged is a snapshot that has come, and is not in force yet.
type Staged struct {
	store  *Store
	group  uint64
	paths  []string
	table  *sstable.Writer // the one being written
	size   int
	pinned map[uint64]bool
}

// Import reads what Export wrote. Call Discard on the result, also after Install.
func (s *Store) Import(group uint64, from io.Reader) (_ *Staged, err error) {
	staged := &Staged{store: s, group: group, pinned: map[uint64]bool{}}
	defer func() {
		if err = errors.Join(err, staged.endTable()); err != nil {
			staged.Discard()
		}
	}()
	in, prefix := bufio.NewReaderSize(from, 256<<10), dataPrefix(group)
	var key, value []byte
	for {
		if key, err = readCounted(in, key); err == nil {
			value, err = readCounted(in, value)
		}
		switch {
		case err != nil:
			return nil, err
		case len(key) == 0:
			return staged, nil
		case layout.IsBlobKey(key):
			if id := layout.Owner(key); !staged.pinned[id] {
				staged.pinned[id] = true
				s.Pin(record.Blob{ID: id})
			}
			s.flushes.Admit(len(value))
			s.must(s.db.Set(key, value, pebble.NoSync))
		case !bytes.HasPrefix(key, prefix):
			return nil, fmt.Errorf("the key %x is not of group %d", key, group)
		default:
			if err := staged.add(key, value); err != nil {
				return nil, err
			}
		}
	}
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
	s.must(s.whileExcising(keys, func() error {
		_, err := s.db.IngestAndExcise(context.Background(), t.paths, nil, nil, keys)
		return err
	}))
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
