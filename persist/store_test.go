package persist

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

var firstLane = record.Lane{Queue: 1}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// testStore is closed when its test ends, if not before.
type testStore struct {
	*Store
	t      testing.TB
	closed bool
}

func openStore(t testing.TB, files vfs.FS, dir string) *testStore {
	t.Helper()
	store, err := Open(Options{Dir: dir, FS: files, Log: zerolog.Nop()})
	ok(t, err)
	s := &testStore{Store: store, t: t}
	t.Cleanup(s.close)
	return s
}

func (s *testStore) close() {
	if !s.closed {
		s.closed = true
		ok(s.t, s.Close())
	}
}

// write commits the records that change writes.
func (s *testStore) write(change func(record.Writer)) {
	s.Schedule(testSource{collect: func(w record.Writer, _ int) { change(w) }})
	record.Sync(s)
}

func (s *testStore) holds(prefix []byte) (found bool) {
	s.scan(prefix, layout.PrefixEnd(prefix), func(it *cursor) { found = it.First() })
	return found
}

func (s *testStore) lastSeqs(lane record.Lane, from record.Seq, budget int) (seqs []record.Seq) {
	for _, r := range s.Runs(lane, from, budget) {
		seqs = append(seqs, r.Last())
	}
	return seqs
}

type testSource struct {
	collect   func(w record.Writer, budget int)
	committed func()
}

func (s testSource) Collect(w record.Writer, budget int) { s.collect(w, budget) }

func (s testSource) Committed() {
	if s.committed != nil {
		s.committed()
	}
}

func runOf(first record.Seq, contents ...record.Content) record.Run {
	r := record.Run{Due: record.Never}
	for i, c := range contents {
		r.Entries = append(r.Entries, record.Entry{Seq: first + record.Seq(i), Message: c.Append(nil)})
		r.Slots = append(r.Slots, record.Slot{BodySize: uint32(c.BodySize())})
	}
	return r
}

func bodyOf(size int) record.Content {
	return record.Content{Body: bytes.Repeat([]byte{'b'}, size), TTL: record.Never}
}

func TestGoldenKeys(t *testing.T) {
	lane := record.Lane{Queue: 0x102, Priority: 9}
	for want, got := range map[string][]byte{
		"70 0000000000000102 00 09 00":                                   layout.LanePrefix(nil, lane, layout.LaneSection),
		"70 0000000000000102 01 09 00 0000000000000007 00":               layout.RunKey(nil, lane, 7, layout.EntriesPart),
		"74 0000000000000001 01 00 01 0000000000000007 01":               layout.RunKey(nil, record.Lane{Queue: 1, Kind: record.Retried, Transient: true}, 7, layout.MarksPart),
		"70 0000000000000102 02 09 00 0000000000000100 0000000000000007": layout.DueKey(nil, lane, record.Due{At: 256, Run: 7}),
		"70 0000000000000102 03 01 6b":                                   layout.TableKey(nil, record.Table{Queue: 0x102, Name: record.Keys}, []byte("k")),
		"62 0000000000000003 00 00000002":                                layout.PieceKey(3, 2),
		"62 0000000000000003 01":                                         layout.ReferrerPrefix(nil, 3),
		"64 63":                                                          layout.DefinitionKey(nil, "c"),
	} {
		if hex.EncodeToString(got) != strings.ReplaceAll(want, " ", "") {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func TestRecordsReadBack(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "/data")
	state := record.LaneState{Lane: firstLane, Head: 1, End: 9, Tally: record.Tally{Live: 7}}
	marks := []record.Slot{{BodySize: 100, State: record.Settled}, {BodySize: 100, Returns: 2}}
	s.write(func(w record.Writer) {
		for first := record.Seq(1); first < 9; first += 2 {
			w.Append(firstLane, runOf(first, bodyOf(100), bodyOf(100)))
		}
		w.Append(record.Lane{Queue: 1, Priority: 1}, runOf(9, bodyOf(1)))
		w.Mark(firstLane, 4, marks, 50)
		w.Index(firstLane, 4, record.Never, 50)
		w.Index(firstLane, 6, record.Never, 70)
		w.SetLane(state)
	})
	if got := s.Lanes(1); !slices.Equal(got, []record.LaneState{state}) {
		t.Errorf("the lanes are %+v", got)
	}
	if got := s.lastSeqs(firstLane, 3, 300); !slices.Equal(got, []record.Seq{4, 6}) {
		t.Errorf("300 bytes from message 3 on are the runs %v", got)
	}
	due, next := s.DueRuns(firstLane, record.Due{}, 60, 1<<20)
	if len(due) != 1 || !slices.Equal(due[0].Slots, marks) || next != (record.Due{At: 70, Run: 6}) {
		t.Errorf("due are %+v, and next %+v", due, next)
	}
	s.write(func(w record.Writer) {
		w.Drop(firstLane, 2, 200)
		w.Purge(firstLane, 3, 7)
		w.ClearIndex(firstLane)
	})
	if got := s.lastSeqs(firstLane, 0, 1<<20); !slices.Equal(got, []record.Seq{8}) || s.holds(layout.LanePrefix(nil, firstLane, layout.DueSection)) {
		t.Errorf("the runs %v are left, or the index is", got)
	}
}

// After a failover thousands of queues read at once, and each has its own iterator.
func TestAQueuesReadsTakeTurns(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "data")
	turns, handed := s.readTurns, make(chan struct{})
	s.readTurns = handed
	defer func() { s.readTurns = turns }()
	for name, read := range map[string]func(){
		"Lanes": func() { s.Lanes(1) },
		"Runs":  func() { s.Runs(record.Lane{Queue: 1}, 0, 1) },
		"Find":  func() { s.Find(record.Table{Queue: 1}, nil, nil) },
		"Scan":  func() { s.Scan(record.Table{Queue: 1}, nil, nil) },
	} {
		done := make(chan struct{})
		go func() {
			defer close(done)
			read()
		}()
		select {
		case <-handed:
			handed <- struct{}{}
			<-done
		case <-done:
			t.Errorf("%s took no turn", name)
		}
	}
}

func TestTransientDataIsDroppedAtOpen(t *testing.T) {
	files, transient := vfs.NewMem(), record.Lane{Queue: 1, Transient: true}
	s := openStore(t, files, "/data")
	s.write(func(w record.Writer) {
		w.Append(firstLane, runOf(1, bodyOf(1)))
		w.Append(transient, runOf(2, bodyOf(1)))
		w.Index(transient, 2, record.Never, 5)
	})
	if !s.holds([]byte{layout.TransientSpace}) {
		t.Fatal("nothing transient was stored")
	}
	s.close()
	if s = openStore(t, files, "/data"); s.holds([]byte{layout.TransientSpace}) || len(s.Runs(firstLane, 0, 1)) != 1 {
		t.Error("the transient run is kept, or the persistent one is not")
	}
}
