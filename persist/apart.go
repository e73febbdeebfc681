package persist

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/leveret/leveret/persist/internal/tuning"
	"github.com/leveret/leveret/persist/record"
)

// Pebble commits one batch after another, so a large one would hold up the
// committer while it is logged and sorted, and again until it is flushed. Instead it
// is written as tables, which Pebble takes in all at once, or after a crash not at all.

// CommitApart implements record.Store.
func (s *Store) CommitApart(sources []record.Source) {
	w := newWriter(s)
	for _, source := range sources {
		source.Collect(&w, math.MaxInt)
	}
	isLarge := w.batch.Len() > commitBudget
	if !isLarge || !w.commitAsTables() {
		w.commit()
	}
	s.must(w.batch.Close())
	if w.synced {
		_, err := s.sealLog() // the committer does not know that there is something to seal
		s.must(err)
	}
	for _, source := range sources {
		source.Committed()
	}
}

// WriteApart is Write by way of CommitApart. The cluster uses it above 1,000 changes (largeWrite),
// as their size is not known yet. They are written as tables only above commitBudget, which is 1 MB.
func (s *Store) WriteApart(write func(ReplicaWriter)) {
	s.CommitApart([]record.Source{&replicaWrite{write: write, done: func() {}}})
}

// commitAsTables returns false, with nothing stored, if the batch must be committed as usual:
// when the disk is nearly full, during a backup, or if the ingestion meets damage.
func (w *writer) commitAsTables() bool {
	s := w.store
	if !s.space.hasRoomToIngest(w.batch.Len()) || !s.backupMu.TryLock() {
		return false
	}
	defer s.backupMu.Unlock()
	if s.committing != nil {
		committed := s.committing(w.batch.Len())
		defer committed()
	}
	if w.hasNative {
		s.RaiseFormat()
	}
	paths, err := s.writeTables(w.batch.Repr())
	s.must(err)
	if !s.ingest(paths) {
		return false
	}
	w.tellJanitor()
	return true
}

// ingest removes the files. It returns false, having taken in none, if it meets a
// bad block. Pebble reads the tables around the new ones, to choose their level.
func (s *Store) ingest(paths []string) bool {
	s.must(s.db.LogData(nil, pebble.Sync)) // the tables may bypass the log, and must not outlast what came before
	s.exciseMu.Lock()
	defer s.exciseMu.Unlock()
	err := s.db.Ingest(context.Background(), paths)
	if pebble.IsCorruptionError(err) {
		for _, path := range paths {
			s.must(s.space.files.Remove(path))
		}
		return false
	}
	s.must(err)
	// Until a flush, only the log may name the tables, and a backup goes by the manifest.
	s.must(s.db.Flush())
	return true
}

// operation is one in a batch.
type operation struct {
	key []byte
	// at is where it starts in the batch, so a later one has a higher number.
	at      uint32
	isRange bool
	// isVoid says that a later one has replaced it.
	isVoid bool
}

func (o operation) read(batch []byte) (kind pebble.InternalKeyKind, value []byte) {
	r := batchrepr.Reader(batch[o.at:])
	kind, _, value, _, _ = r.Next() // it has been read before
	return kind, value
}

// netOperations returns those of a batch in order of key, without the sets and deletes
// that later ones replace. A table needs that, as its entries are all of one age.
// Within a table, a range delete does not touch the other entries.
func netOperations(batch []byte) ([]operation, error) {
	header, _ := batchrepr.ReadHeader(batch)
	all := make([]operation, 0, header.Count)
	for r := batchrepr.Read(batch); len(r) > 0; {
		at := uint32(len(batch) - len(r)) // a batch is under 4 GB
		kind, key, _, _, err := r.Next()
		if err != nil {
			return nil, err
		}
		all = append(all, operation{key: key, at: at, isRange: kind == pebble.InternalKeyKindRangeDelete})
	}
	slices.SortFunc(all, func(a, b operation) int { return cmp.Or(bytes.Compare(a.key, b.key), cmp.Compare(b.at, a.at)) })

	// Of those with one key the latest is first, so all that an operation replaces come right after it.
	for i, o := range all {
		var end []byte
		if o.isRange {
			_, end = o.read(batch)
		}
		for j := i + 1; j < len(all) && !o.isVoid; j++ {
			other := &all[j]
			isReached := bytes.Equal(other.key, o.key) || bytes.Compare(other.key, end) < 0
			if !isReached {
				break
			}
			other.isVoid = other.isVoid || !other.isRange && other.at < o.at
		}
	}
	return slices.DeleteFunc(all, func(o operation) bool { return o.isVoid }), nil
}

// writeTables returns the paths of tables that do not overlap, and together have a batch's effect.
func (s *Store) writeTables(batch []byte) (paths []string, _ error) {
	operations, err := netOperations(batch)
	if err != nil {
		return nil, err
	}
	for len(operations) > 0 {
		table, path, err := s.createIncomingTable()
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
		operations, err = fillTable(table, batch, operations)
		if err := cmp.Or(err, table.Close()); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// fillTable returns the operations that are left. It keeps to one space of keys,
// as a table that spanned two would be compacted with all that lies between.
func fillTable(table *sstable.Writer, batch []byte, operations []operation) (left []operation, err error) {
	size := 0
	var deletedTo []byte // the end of the ranges so far
	for i, o := range operations {
		isInRange := bytes.Compare(o.key, deletedTo) < 0
		isFull := size > 2*tuning.MemTableSize || o.key[0] != operations[0].key[0]
		if isFull && !isInRange && !bytes.Equal(o.key, operations[i-1].key) {
			return operations[i:], nil
		}
		kind, value := o.read(batch)
		size += len(o.key) + len(value)
		switch kind {
		case pebble.InternalKeyKindSet:
			err = table.Set(o.key, value)
		case pebble.InternalKeyKindDelete, pebble.InternalKeyKindDeleteSized:
			err = table.Delete(o.key)
		case pebble.InternalKeyKindRangeDelete:
			start := o.key
			if isInRange {
				start = deletedTo // a table's ranges must not overlap
			}
			if bytes.Compare(start, value) < 0 {
				err = table.DeleteRange(start, value)
				deletedTo = value
			}
		default:
			err = fmt.Errorf("a table cannot take an operation of kind %v", kind)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}
