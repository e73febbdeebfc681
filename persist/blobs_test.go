package persist

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

func (s *testStore) addBlob(size int) record.Blob {
	blob, w := s.NewBlob(uint64(size))
	w.Add(make([]byte, size))
	return blob
}

func (s *testStore) hasBlob(b record.Blob) bool { return s.holds(layout.BlobPrefix(nil, b.ID)) }

func blobRun(seq record.Seq, b record.Blob) record.Run {
	return runOf(seq, record.Content{Blob: b, TTL: record.Never})
}

// awaitSweep returns once the janitor has looked at every blob there is: it
// goes in order of id, and so comes last to a new orphan.
func (s *testStore) awaitSweep(t *testing.T) {
	t.Helper()
	canary := s.addBlob(1)
	s.blobs.mu.Lock()
	delete(s.pins, canary.ID)
	s.blobs.mu.Unlock()
	s.janitor.sweepBlobs()
	await(t, "the sweep ends", func() bool { return !s.hasBlob(canary) })
}

func TestBlobReadsBackHoweverItArrives(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "/data")
	for _, size := range []int{1, PieceSize, 2*PieceSize + 1} {
		for _, step := range []int{4088, PieceSize, 3 * PieceSize} {
			body := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(body)
			blob, w := s.NewBlob(uint64(size))
			for part := range slices.Chunk(body, step) {
				w.Add(part)
			}
			var got []byte
			for len(got) < size {
				var err error
				got, err = s.ReadBlob(got, blob, uint64(len(got)))
				ok(t, err)
			}
			if !bytes.Equal(got, body) {
				t.Errorf("%d bytes in steps of %d have changed", size, step)
			}
		}
	}
}

func TestBlobLastsUntilItsLastPinGoes(t *testing.T) {
	t.Parallel()
	s := openStore(t, vfs.NewMem(), "/data")
	blob := s.addBlob(10)
	s.Pin(blob)
	s.Unpin(blob)
	if s.awaitSweep(t); !s.hasBlob(blob) {
		t.Fatal("a pinned blob was swept")
	}
	s.Unpin(blob)
	await(t, "the blob goes", func() bool { return !s.hasBlob(blob) })
}

func TestSharedBlobLastsUntilItsLastRunGoes(t *testing.T) {
	t.Parallel()
	s := openStore(t, vfs.NewMem(), "/data")
	blob, second := s.addBlob(10), record.Lane{Queue: 2}
	s.write(func(w record.Writer) {
		w.Append(firstLane, blobRun(1, blob))
		w.Append(second, blobRun(1, blob))
	})
	s.write(func(w record.Writer) { w.Drop(firstLane, 1, 10) })
	s.Unpin(blob)
	if s.awaitSweep(t); !s.hasBlob(blob) {
		t.Fatal("a blob that a run names was swept")
	}
	s.write(func(w record.Writer) { w.Purge(second, 0, 2) })
	await(t, "the blob goes", func() bool { return !s.hasBlob(blob) })
}

func TestOrphansAreSweptAtOpen(t *testing.T) {
	t.Parallel()
	files := vfs.NewCrashableMem()
	s := openStore(t, files, "/data")
	named, unnamed, transient := s.addBlob(10), s.addBlob(10), s.addBlob(10)
	s.write(func(w record.Writer) {
		w.Append(firstLane, blobRun(1, named))
		w.Append(record.Lane{Queue: 1, Transient: true}, blobRun(2, transient))
	})
	s = openStore(t, files.CrashClone(vfs.CrashCloneCfg{}), "/data")
	if fresh := s.addBlob(1); fresh.ID <= transient.ID {
		t.Errorf("the id %d was given out again", fresh.ID)
	}
	await(t, "the orphans go", func() bool { return !s.hasBlob(unnamed) && !s.hasBlob(transient) })
	if !s.hasBlob(named) {
		t.Error("a blob that a run names was swept")
	}
}
