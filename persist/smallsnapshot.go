package persist

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// A small snapshot has the same bytes as any other, but no large body. It is held
// in memory, and installed by a commit, which many can share. Ingesting a table
// costs each group several syncs of its own.

const smallSnapshotBufferSize = 512

var errNotSmall = errors.New("the snapshot is not small")

// boundedBuffer fails when it is full.
type boundedBuffer struct {
	bytes.Buffer
	limit int
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.Len()+len(p) > b.limit {
		return 0, errNotSmall
	}
	return b.Buffer.Write(p)
}

// ExportSmall returns a group's data, and how far that is applied. It reports false
// if the data is over the limit, names a large body, or is damaged.
func (s *Store) ExportSmall(group uint64, limit int) (applied, data []byte, ok bool) {
	to := &boundedBuffer{limit: limit}
	begin := func(state []byte) error {
		applied = state
		return nil
	}
	err := s.Export(group, Exporting{Begin: begin, To: to, isSmall: true})
	return applied, to.Bytes(), err == nil
}

// ImportSmall takes what ExportSmall has returned. The result is for ReplicaWriter.Install.
func (s *Store) ImportSmall(group uint64, data []byte) (*Staged, error) {
	staged := &Staged{store: s, group: group, isSmall: true}
	prefix := dataPrefix(group)
	in := bufio.NewReaderSize(bytes.NewReader(data), smallSnapshotBufferSize)
	for {
		key, keyErr := readCounted(in, nil)
		value, valueErr := readCounted(in, nil)
		switch {
		case keyErr != nil || valueErr != nil:
			return nil, io.ErrUnexpectedEOF
		case len(key) == 0:
			return staged, nil
		case !bytes.HasPrefix(key, prefix):
			return nil, fmt.Errorf("the key %x is not of group %d", key, group)
		}
		staged.pairs = append(staged.pairs, pair{key: key, value: value})
	}
}

type pair struct{ key, value []byte }

// IsSmall reports whether the snapshot is installed by a ReplicaWriter, and not by its own Install.
func (t *Staged) IsSmall() bool { return t.isSmall }

func (w *writer) Install(small *Staged) {
	// A new replica has nothing, and thousands of range deletes would slow every read.
	if prefix := dataPrefix(small.group); w.store.hasKeys(prefix) {
		w.clear(prefix)
	}
	for _, p := range small.pairs {
		w.set(append(w.key[:0], p.key...), p.value)
	}
}
