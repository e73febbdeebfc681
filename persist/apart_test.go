package persist

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/internal/sim"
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
		report, err := Check(dir, &catalog)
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
