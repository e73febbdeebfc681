package persist

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/leveret/leveret/internal/sim"
	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// Few keys, so that sets, deletes and ranges replace each other in every order.
func TestACommitApartLeavesWhatAUsualOneDoes(t *testing.T) {
	usual, apart := openStore(t, vfs.NewMem(), "usual"), openStore(t, vfs.NewMem(), "apart")
	for seed := range uint64(30) {
		change := func(to record.Writer) { writeAtRandom(t, to.(*writer), seed) }
		usual.write(change)
		apart.CommitApart([]record.Source{testSource{collect: func(w record.Writer, _ int) { change(w) }}})
		if got, want := apart.scratchKeys(), usual.scratchKeys(); !maps.Equal(got, want) {
			t.Fatalf("seed %d: the store has %v, want %v", seed, got, want)
		}
	}
	if ingests := apart.db.Metrics().Ingest.Count; ingests < 10 || ingests > 29 {
		t.Errorf("%d of 30 commits were written as tables, want the large ones", ingests)
	}
}

// writeAtRandom keeps to keys that start with y or z, which the store does not use.
func writeAtRandom(t *testing.T, w *writer, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	key := func() []byte { return fmt.Appendf(nil, "%c%02d", "yz"[random.IntN(2)], random.IntN(30)) }
	size := []int{10, 50 << 10, 50 << 10, 50 << 10, 1 << 20}[seed%5] // the last fills several tables
	for i := range 80 {
		switch k, end := key(), key(); random.IntN(12) {
		case 0:
			if bytes.Compare(k, end) < 0 {
				ok(t, w.batch.DeleteRange(k, end, nil))
			}
		case 1, 2:
			w.remove(k)
		case 3:
			w.removeSized(k, size)
		default:
			w.set(k, append(fmt.Appendf(nil, "%03d.%03d", seed, i), make([]byte, size)...))
		}
	}
}

// scratchKeys returns what writeAtRandom has left, with the start of each value.
func (s *testStore) scratchKeys() map[string]string {
	all := map[string]string{}
	s.scan([]byte("y"), []byte("{"), func(it *cursor) {
		for ok := it.First(); ok; ok = it.Next() {
			all[string(it.Key())] = string(s.value(it)[:7])
		}
	})
	return all
}

// For a moment only the log names the new tables, and a check must follow it there.
func TestACheckPassesWhereverACommitApartIsCutOff(t *testing.T) {
	disk := sim.NewDisk(1 << 30)
	var mu sync.Mutex
	var images []*sim.Disk
	var isCutting atomic.Bool
	disk.Changing = func() {
		if isCutting.Load() {
			mu.Lock()
			defer mu.Unlock()
			images = append(images, disk.Copy())
		}
	}
	s := openStore(t, disk, "data")
	s.write(func(w record.Writer) { w.Define("l", []byte("in the memtable")) })
	isCutting.Store(true)
	s.WriteApart(func(w ReplicaWriter) {
		w.Define("k", make([]byte, commitBudget))
		w.Define("m", []byte("last"))
	})
	isCutting.Store(false)
	s.close()

	counts := map[int]bool{}
	for _, image := range images {
		dir := t.TempDir()
		_, err := vfs.Clone(image, vfs.Default, "data", dir)
		ok(t, err)
		var catalog countingCatalog
		report, err := Check(dir, &catalog, nil)
		ok(t, err)
		if len(report.Files) > 0 {
			t.Fatalf("the check finds %v", report.Files)
		}
		counts[catalog.count] = true
	}
	if want := map[int]bool{1: true, 3: true}; !maps.Equal(counts, want) {
		t.Errorf("the checks have seen %v definitions, want %v", counts, want)
	}
}

type countingCatalog struct {
	namedQueues
	count int
}

func (c *countingCatalog) Restore(stored func(func(string, []byte) error) error, _ func(string)) (map[uint64]string, error) {
	return nil, stored(func(string, []byte) error {
		c.count++
		return nil
	})
}

// noise does not compress.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// defineLarge is a write that is large enough for tables.
func defineLarge(w ReplicaWriter) { w.Define("large", noise(commitBudget)) }

func (s *testStore) wantLargeDefined() {
	s.t.Helper()
	if !s.holds(layout.DefinitionKey(nil, "large")) {
		s.t.Error("the large write is not stored")
	}
}

func TestAStoreOpensOnADiskThatIncomingTablesHaveFilled(t *testing.T) {
	disk := sim.NewDisk(1 << 30)
	s := openStore(t, disk, "data")
	s.Write(defineLarge)
	table, _, err := s.createIncomingTable()
	ok(t, err)
	ok(t, errors.Join(table.Set([]byte("k"), noise(reserveSize)), table.Close()))
	s.close()
	disk.Crowd(0)
	openStore(t, disk, "data").wantLargeDefined()
}

func TestACommitApartNeedsNoMoreRoomThanAUsualOne(t *testing.T) {
	for _, write := range []func(*Store, func(ReplicaWriter)){(*Store).Write, (*Store).WriteApart} {
		disk := sim.NewDisk(1 << 30)
		s := openStore(t, disk, "data")
		for range 5 { // until the memtable has its full size
			s.Write(defineLarge)
			ok(t, s.db.Flush())
		}
		s.Write(func(w ReplicaWriter) { w.Define("unflushed", noise(commitBudget)) })
		disk.Crowd(commitBudget / 2) // the log has its room already
		write(s.Store, func(w ReplicaWriter) { w.Define("last", noise(commitBudget)) })
		if !s.holds(layout.DefinitionKey(nil, "last")) {
			t.Error("the write is not stored")
		}
		disk.Uncrowd()
	}
}

// A failure is a hang.
func TestACommitApartDoesNotWaitForABackup(t *testing.T) {
	to := filepath.Join(t.TempDir(), "backup")
	copying, goOn := make(chan struct{}), make(chan struct{})
	holdUp := sync.OnceFunc(func() {
		close(copying)
		<-goOn
	})
	files := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasPrefix(op.Path, to) {
			holdUp()
		}
		return nil
	}))
	s := openStore(t, files, t.TempDir())
	done := make(chan error)
	go func() { done <- s.Backup(to) }()
	<-copying
	s.WriteApart(defineLarge)
	close(goOn)
	ok(t, <-done)
	s.wantLargeDefined()
}

// Pebble meets the block at once, or in a flush if the memtable has keys among the new ones.
func TestACommitApartIsStoredBesideADamagedBlock(t *testing.T) {
	for _, overlapsMemTable := range []bool{false, true} {
		files := writeQueues(t)
		flipInTable(t, files, randomBody(2, 5))
		s := openStore(t, files, "data")
		key := layout.RunKey(nil, record.Lane{Queue: 2}, 5, layout.EntriesPart)
		if overlapsMemTable {
			s.write(func(w record.Writer) { w.(*writer).remove(key) })
		}
		value := noise(commitBudget)
		s.CommitApart([]record.Source{testSource{collect: func(w record.Writer, _ int) { w.(*writer).set(key, value) }}})

		if !s.suspects.hasAny.Load() {
			t.Error("the damage was not met")
		}
		got, closer, err := s.db.Get(key)
		ok(t, err)
		if !bytes.Equal(got, value) {
			t.Error("the write is not stored")
		}
		ok(t, closer.Close())
		left, err := files.List("data/store/" + incomingDir)
		if len(left) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the tables %v are left (%v)", left, err)
		}
	}
}
