package persist

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// namedQueues is a Catalog with no definitions.
type namedQueues map[uint64]string

func (q namedQueues) Restore(func(func(string, []byte) error) error, func(string)) (map[uint64]string, error) {
	return q, nil
}

func (q namedQueues) Adopt(id uint64) string   { q[id] = "adopted"; return q[id] }
func (namedQueues) Repairs() map[string][]byte { return nil }

// wantSalvage salvages dir, and checks that the copy agrees with itself.
func wantSalvage(t *testing.T, dir string, queues namedQueues) (Report, string) {
	t.Helper()
	to := t.TempDir()
	salvaged, err := Salvage(dir, to, queues, nil)
	ok(t, err)
	again, err := Check(to, queues, nil)
	if ok(t, err); len(again.Files)+len(again.Problems) > 0 || again.Messages != salvaged.Messages {
		t.Errorf("the salvage reports %+v, and a check of its copy %+v", salvaged, again)
	}
	return salvaged, to
}

func TestCheckFindsContradictions(t *testing.T) {
	const blobSize = PieceSize + 1
	timedKey, largeKey := layout.RunKey(nil, firstLane, 2, layout.EntriesPart), layout.RunKey(nil, firstLane, 3, layout.EntriesPart)
	stateKey, placeKey := layout.LanePrefix(nil, firstLane, layout.LaneSection), layout.DueKey(nil, firstLane, record.Due{At: 50, Run: 2})
	state := record.LaneState{Lane: firstLane, Head: 1, End: 4, Tally: record.Tally{Live: 3, Bytes: blobSize + 5}, Timed: true}
	changed := func(change func(*record.LaneState)) []byte {
		s := state
		change(&s)
		return s.Append(nil)
	}
	for _, tc := range []struct {
		says       string
		key, value []byte // a nil value removes the key
		kept       int64
	}{
		{"", []byte{layout.TransientSpace, 1}, []byte{}, 3},
		{"counts 3 messages", timedKey, nil, 1},
		{"cut short", timedKey, []byte{1}, 1},
		{"do not belong there", timedKey, runOf(7, bodyOf(1)).AppendEntries(nil), 1},
		{"marks do not fit", layout.RunKey(nil, firstLane, 2, layout.MarksPart), []byte{}, 3},
		{"marks and no messages", layout.RunKey(nil, firstLane, 1, layout.MarksPart), []byte{0, 0}, 3},
		{"counts are missing", stateKey, nil, 3},
		{"a lane's state", stateKey, []byte{9}, 3},
		{"outside the lane's bounds", stateKey, changed(func(s *record.LaneState) { s.Head = 3 }), 3},
		{"does not know that it has a due index", stateKey, changed(func(s *record.LaneState) { s.Timed = false }), 3},
		{"missing from the due index", placeKey, nil, 3},
		{"no run claims", layout.DueKey(nil, firstLane, record.Due{At: 9, Run: 3}), []byte{}, 3},
		{"due sooner", layout.RunKey(nil, firstLane, 2, layout.MarksPart), []byte{0, 0}, 3},
		{"is not whole", layout.PieceKey(1, 0), nil, 2},
		{"is not whole", layout.PieceKey(1, 1), nil, 2},
		{"is not whole", layout.PieceKey(1, 1), []byte("long"), 2},
		{"is not whole", append(layout.ReferrerPrefix(nil, 1), largeKey...), nil, 2},
		{"no definition", layout.RunKey(nil, record.Lane{Queue: 5}, 1, layout.EntriesPart), runOf(1, bodyOf(1)).AppendEntries(nil), 4},
		{"no known kind", []byte("zebra"), []byte{}, 3},
		{"no known kind", []byte{layout.PersistentSpace, 0}, []byte{}, 3},
	} {
		t.Run(tc.says, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			s := openStore(t, nil, dir)
			s.lastID = 0 // the table names the blob 1
			blob, timed := s.addBlob(blobSize), runOf(1, bodyOf(5), record.Content{TTL: 49})
			timed.Due = 50
			s.write(func(w record.Writer) {
				w.Append(firstLane, timed)
				w.Index(firstLane, 2, record.Never, 50)
				w.Append(firstLane, blobRun(3, blob))
				w.SetLane(state)
			})
			wantCheckAfterEdit(t, s, dir, tc.key, tc.value, tc.says)
			if salvaged, _ := wantSalvage(t, dir, namedQueues{1: "orders"}); salvaged.Messages != tc.kept {
				t.Errorf("the salvage kept %d messages, want %d", salvaged.Messages, tc.kept)
			}
		})
	}
}

// writeHistory leaves the runs from 21 to 100, less 60, in tables that have
// been compacted, excised and deleted from.
func writeHistory(t *testing.T) (dir string, left []record.Seq) {
	dir = t.TempDir()
	s := openStore(t, nil, dir)
	s.write(func(w record.Writer) {
		for seq := record.Seq(1); seq <= 100; seq++ {
			w.Append(firstLane, runOf(seq, record.Content{Body: fmt.Appendf(nil, "run-%03d%5000s", seq, ""), TTL: record.Never}))
			if seq > 20 && seq != 60 {
				left = append(left, seq)
			}
		}
	})
	ok(t, s.db.Compact(context.Background(), []byte{0}, []byte{0xFF}, false))
	s.write(func(w record.Writer) {
		w.Purge(firstLane, 0, 21)
		w.Purge(firstLane, 60, 61)
		w.SetLane(record.LaneState{Lane: firstLane, Head: 21, End: 101, Tally: record.Tally{Live: 79, Bytes: 79 * 5007}})
	})
	ok(t, s.db.Flush())
	ok(t, s.db.Excise(context.Background(), span{firstLane, 0, 21}.keys()))
	s.close()
	return dir, left
}

func flipText(t *testing.T, pattern string, texts ...string) {
	paths, err := filepath.Glob(pattern)
	ok(t, err)
	for _, path := range paths {
		b, err := os.ReadFile(path)
		ok(t, err)
		for _, text := range texts {
			b = bytes.Replace(b, []byte(text), bytes.ToUpper([]byte(text)), 1)
		}
		ok(t, os.WriteFile(path, b, 0o600))
	}
}

func TestSalvageGoesAroundEachDamagedBlock(t *testing.T) {
	dir, left := writeHistory(t)
	flipText(t, filepath.Join(dir, "store", "*.sst"), "run-001", "run-030", "run-031", "run-070", "run-100")
	report, to := wantSalvage(t, dir, namedQueues{1: "orders", 2: "quiet"})
	left = slices.DeleteFunc(left, func(seq record.Seq) bool { return slices.Contains([]record.Seq{30, 31, 70, 100}, seq) })
	if got := openStore(t, nil, to).lastSeqs(firstLane, 0, 1<<30); !slices.Equal(got, left) {
		t.Errorf("kept %v, want %v", got, left)
	}
	if want := []Loss{{Queue: "orders", Kept: 75, Lost: 4}}; !slices.Equal(report.Losses, want) || report.DefinitionsAtRisk {
		t.Errorf("the report is %+v", report)
	}
}

func TestSalvageWithoutAManifestKeepsDeletions(t *testing.T) {
	dir, left := writeHistory(t)
	flipText(t, filepath.Join(dir, "store", "MANIFEST-*"), "leveldb")
	report, to := wantSalvage(t, dir, namedQueues{1: "orders"})
	if got := openStore(t, nil, to).lastSeqs(firstLane, 0, 1<<30); !slices.Equal(got, left) || len(report.Files) != 1 {
		t.Errorf("kept %v, want %v; the report is %+v", got, left, report)
	}
}

func TestSalvageWithoutAManifestTakesATwiceStoredKeyOnce(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, nil, dir)
	blob := s.addBlob(2 * PieceSize)
	// Compacting two tables into one takes the numbers off their keys.
	for range 2 {
		s.write(func(w record.Writer) {
			w.Append(firstLane, blobRun(1, blob))
			w.SetLane(record.LaneState{Lane: firstLane, End: 2, Tally: record.Tally{Live: 1, Bytes: 2 * PieceSize}})
		})
		ok(t, s.db.Compact(context.Background(), []byte{0}, []byte{0xFF}, false))
	}
	s.close()
	tables, err := filepath.Glob(filepath.Join(dir, "store", "*.sst"))
	ok(t, err)
	for i, table := range tables {
		ok(t, os.Link(table, filepath.Join(dir, "store", fmt.Sprintf("90000%d.sst", i))))
	}
	flipText(t, filepath.Join(dir, "store", "MANIFEST-*"), "leveldb")
	if report, _ := wantSalvage(t, dir, namedQueues{1: "orders"}); report.Messages != 1 || len(report.Problems) > 0 {
		t.Errorf("the report is %+v", report)
	}
}

func TestCheckKnowsWaitingRunsAndTables(t *testing.T) {
	waiting := record.Lane{Queue: 1, Kind: record.Waiting}
	table := func(name record.TableName) record.Table { return record.Table{Queue: 1, Name: name} }
	entry := func(name record.TableName, key string) []byte { return layout.TableKey(nil, table(name), []byte(key)) }
	due := func(r record.Run, at int64) record.Run {
		r.Due, r.Slots = at, []record.Slot{{State: record.Released}}
		return r
	}
	const page = "\x00\x00\x00\x00\x00\x00\x00\x02"
	state := record.LaneState{Lane: waiting, Head: 50, End: 3, Tally: record.Tally{Live: 2, Bytes: PieceSize + 5}}
	late := state
	late.Head = 51
	smallKey, stateKey := layout.DueKey(nil, waiting, record.Due{At: 50, Run: 1}), layout.LanePrefix(nil, waiting, layout.LaneSection)
	for _, tc := range []struct {
		says          string
		key, value    []byte // a nil value removes the key
		kept, entries int
	}{
		{"", []byte{layout.TransientSpace, 1}, []byte{}, 2, 4},
		{"delayed messages: the lane counts 2 messages", smallKey, nil, 1, 4},
		{"delayed messages: run 1", smallKey, []byte{1}, 1, 4},
		{"do not belong there", smallKey, due(runOf(1, bodyOf(5)), 51).AppendWhole(nil), 1, 4},
		{"outside the lane's bounds", stateKey, late.Append(nil), 2, 4},
		{"counts are missing", stateKey, nil, 2, 4},
		{"is not whole", layout.PieceKey(1, 0), nil, 1, 4},
		{"no known kind", layout.RunKey(nil, waiting, 1, layout.EntriesPart), []byte{}, 2, 4},
		{"no known kind", entry(record.QueuedKeys+1, ""), []byte{1}, 2, 4},
		{"unreadable", entry(record.KeyCounts, ""), []byte{1, 1}, 2, 1},
		{"unreadable", entry(record.Keys, "Sa"), []byte{1, 0, 0x80}, 2, 3},
		{"unreadable", entry(record.KeyOrder, page), []byte{0, 3, 'S', 'a'}, 2, 3},
		{"unreadable", entry(record.KeyOrder, "short"), []byte{0}, 2, 4},
		{"unreadable", entry(record.ConsumerOffsets, "billing"), []byte{}, 2, 3},
	} {
		t.Run(tc.says, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			s := openStore(t, nil, dir)
			s.lastID = 0 // the table names the blob 1
			blob := s.addBlob(PieceSize)
			s.write(func(w record.Writer) {
				w.Postpone(waiting, due(runOf(1, bodyOf(5)), 50))
				w.Postpone(waiting, due(blobRun(2, blob), 60))
				w.SetLane(state)
				w.Put(table(record.KeyCounts), nil, []byte{1, 1, 2})
				w.Put(table(record.Keys), []byte("Sa"), []byte{1, 0, 1})
				w.Put(table(record.KeyOrder), []byte(page), []byte{0, 2, 'S', 'a'})
				w.Put(table(record.ConsumerOffsets), []byte("billing"), []byte{7})
			})
			wantCheckAfterEdit(t, s, dir, tc.key, tc.value, tc.says)
			_, to := wantSalvage(t, dir, namedQueues{1: "orders"})
			s, entries := openStore(t, nil, to), 0
			for name := range record.ConsumerOffsets + 1 {
				s.Scan(table(name), nil, func(_, _ []byte) bool { entries++; return true })
			}
			if runs, _ := s.WaitingRuns(1, record.Due{}, 100, 1<<30); len(runs) != tc.kept || entries != tc.entries {
				t.Errorf("the salvage kept %d runs and %d entries, want %d and %d", len(runs), entries, tc.kept, tc.entries)
			}
		})
	}
}

// wantCheckAfterEdit sets a key, or deletes it if value is nil, closes the store and checks it.
func wantCheckAfterEdit(t *testing.T, s *testStore, dir string, key, value []byte, says string) {
	t.Helper()
	if value == nil {
		ok(t, s.db.Delete(key, pebble.Sync))
	} else {
		ok(t, s.db.Set(key, value, pebble.Sync))
	}
	s.close()

	report, err := Check(dir, namedQueues{1: "orders"}, nil)
	ok(t, err)
	if said := strings.Join(report.Problems, "\n"); !strings.Contains(said, says) || says == "" && said != "" {
		t.Errorf("the check says %q", said)
	}
}
