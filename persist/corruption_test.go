package persist

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/leveret/leveret/persist/internal/dbfiles"
	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

const runsPerQueue = 10

// randomBody does not compress, so it can be found in a table, where it fills a block.
func randomBody(queue uint64, seq record.Seq) []byte {
	body := make([]byte, 6000)
	_, _ = rand.NewChaCha8([32]byte{byte(queue), byte(seq)}).Read(body)
	return body
}

// writeQueues makes a table of three queues, and leaves the store closed.
func writeQueues(t *testing.T) vfs.FS {
	files := vfs.NewMem()
	s := openStore(t, files, "data")
	s.write(func(w record.Writer) {
		for queue := uint64(1); queue <= 3; queue++ {
			lane := record.Lane{Queue: queue}
			for seq := record.Seq(1); seq <= runsPerQueue; seq++ {
				c := record.Content{Body: randomBody(queue, seq), TTL: record.Never}
				w.Append(lane, record.Run{Entries: []record.Entry{{Seq: seq, Message: c.Append(nil)}}, Due: record.Never})
			}
			w.SetLane(record.LaneState{Lane: lane, Head: 1, End: runsPerQueue + 1, Tally: record.Tally{Live: runsPerQueue, Bytes: runsPerQueue * 6000}})
		}
	})
	ok(t, s.db.Flush())
	s.close()
	return files
}

func flipInTable(t *testing.T, files vfs.FS, text []byte) (name string) {
	return flipInFolder(t, files, "data", text)
}

func flipInFolder(t testing.TB, files vfs.FS, dir string, text []byte) (name string) {
	names, err := files.List(dir + "/store")
	ok(t, err)
	for _, name := range names {
		f, err := files.OpenReadWrite(dir+"/store/"+name, vfs.WriteCategoryUnspecified)
		ok(t, err)
		data, _ := io.ReadAll(f)
		at := bytes.Index(data, text[100:140])
		found := at >= 0 && strings.HasSuffix(name, ".sst")
		if found {
			_, err = f.WriteAt([]byte{^data[at]}, int64(at))
		}
		ok(t, errors.Join(err, f.Close()))
		if found {
			return name
		}
	}
	t.Fatal("no table has the text")
	return ""
}

// wantRuns requires every run of the three queues, whole, but for one.
func (s *testStore) wantRuns(lostQueue uint64, lostSeq record.Seq) {
	s.t.Helper()
	for queue := uint64(1); queue <= 3; queue++ {
		var got, want []record.Seq
		for seq := record.Seq(1); seq <= runsPerQueue; seq++ {
			if queue != lostQueue || seq != lostSeq {
				want = append(want, seq)
			}
		}
		for _, r := range s.Runs(record.Lane{Queue: queue}, 0, math.MaxInt) {
			if r.Damage == nil && bytes.HasSuffix(r.Entries[0].Message, randomBody(queue, r.Last())) {
				got = append(got, r.Last())
			}
		}
		if !slices.Equal(got, want) {
			s.t.Errorf("queue %d has the runs %v, want %v", queue, got, want)
		}
	}
}

func (s *testStore) compactAll() error {
	s.write(func(w record.Writer) { // so that the table is not simply moved
		w.Define("a", []byte{1})
		w.Put(record.Table{Queue: 4}, nil, []byte{1})
	})
	return s.db.Compact(context.Background(), []byte{0}, []byte{0xFF}, false)
}

func TestDamagedBlockCostsOnlyItsRecords(t *testing.T) {
	for _, lost := range []struct {
		queue uint64
		seq   record.Seq
	}{{1, 1}, {2, 5}, {3, runsPerQueue}} {
		t.Run(fmt.Sprint(lost), func(t *testing.T) {
			files := writeQueues(t)
			table := flipInTable(t, files, randomBody(lost.queue, lost.seq))
			s := openStore(t, files, "data")
			s.wantRuns(lost.queue, lost.seq)
			ok(t, s.compactAll())
			s.close()

			s = openStore(t, files, "data")
			s.wantRuns(lost.queue, lost.seq)
			if notices := s.Trouble().Notices; len(notices) != 1 || notices[0].File != "damaged/"+table {
				t.Errorf("the notices are %+v", notices)
			}
			if groups := s.OnDamage(nil); !slices.Equal(groups, []uint64{lost.queue}) {
				t.Errorf("the groups %v are in doubt", groups)
			}
			if l := s.Lanes(lost.queue)[0]; !l.Recounted || l.Tally.Live != runsPerQueue-1 || l.End < runsPerQueue+1 {
				t.Errorf("the lane is %+v", l)
			}
			if err := s.Verify(lost.queue); !errors.As(err, new(*DamageError)) {
				t.Errorf("Verify returns %v", err)
			}
			ok(t, s.Verify(lost.queue%3+1))

			s.Mended(lost.queue, s.Damaged(lost.queue))
			ok(t, files.RemoveAll("data/damaged"))
			if len(s.Trouble().Notices) > 0 {
				t.Error("the notices outlast their folder")
			}
			s.close()
			ok(t, openStore(t, files, "data").Damaged(lost.queue))
		})
	}
}

func TestCompactionTellsOfDamageAndThenSucceeds(t *testing.T) {
	files := writeQueues(t)
	flipInTable(t, files, randomBody(2, 5))
	s := openStore(t, files, "data")
	told := make(chan []uint64, 1)
	s.OnDamage(func(groups []uint64) { told <- groups })
	if err := s.compactAll(); !pebble.IsCorruptionError(err) {
		t.Fatalf("the first compaction returns %v", err)
	}
	if groups := <-told; !slices.Equal(groups, []uint64{2}) {
		t.Errorf("told of the groups %v", groups)
	}
	ok(t, s.compactAll())
	s.wantRuns(2, 5)
}

func TestExciseBesideADamagedBlockKeepsTheRestOfTheTable(t *testing.T) {
	files := writeQueues(t)
	flipInTable(t, files, randomBody(2, runsPerQueue))
	s := openStore(t, files, "data")
	gap := layout.RunKey(nil, record.Lane{Queue: 2}, runsPerQueue+1, 0)
	ok(t, s.excise(pebble.KeyRange{Start: gap, End: append(slices.Clone(gap), 0)}))
	s.wantRuns(2, runsPerQueue)
}

func TestBlanksOfTwoTablesCanBeCompactedTogether(t *testing.T) {
	files := vfs.NewMem()
	s := openStore(t, files, "data")
	for version := range record.Seq(2) {
		s.write(func(w record.Writer) { w.Define("same", randomBody(1, version)) })
		ok(t, s.db.Flush())
	}
	s.close()
	flipInTable(t, files, randomBody(1, 0))
	flipInTable(t, files, randomBody(1, 1))
	s = openStore(t, files, "data")
	if s.holds(layout.DefinitionKey(nil, "same")) || s.Damaged(TopologyGroup) == nil {
		t.Error("the definition is there, or its loss is not known")
	}
	ok(t, s.compactAll())
}

// runGap lies between a queue's last run and the next queue.
func runGap(queue uint64) pebble.KeyRange {
	gap := layout.RunKey(nil, record.Lane{Queue: queue}, runsPerQueue+1, 0)
	return pebble.KeyRange{Start: gap, End: append(slices.Clone(gap), 0)}
}

func TestDamageMetDuringAnExciseStopsNothing(t *testing.T) {
	files := writeQueues(t)
	flipInTable(t, files, randomBody(2, 5))
	var armed atomic.Bool
	cutting, resume := make(chan struct{}), make(chan struct{})
	s := openStore(t, errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt && calledByExcise() && armed.CompareAndSwap(true, false) {
			close(cutting)
			<-resume
		}
		return nil
	})), "data")
	s.holds(layout.RunKey(nil, record.Lane{Queue: 3}, 5, 0)) // so that no read waits for the excise to open the table
	armed.Store(true)
	cut := make(chan error)
	go func() { cut <- s.excise(runGap(1)) }()
	select {
	case <-cutting:
	case err := <-cut:
		t.Fatalf("the excise read nothing, and returns %v", err)
	}
	s.lookUp(layout.RunKey(nil, record.Lane{Queue: 2}, 5, 0), func([]byte) { t.Error("the damaged run is read") })
	close(resume)
	ok(t, <-cut)
	s.wantRuns(2, 5)
}

func TestExciseBesideDamageThatIsDeletedStopsNothing(t *testing.T) {
	files := writeQueues(t)
	flipInTable(t, files, randomBody(2, runsPerQueue))
	s := openStore(t, files, "data")
	gap := runGap(2)
	ok(t, s.db.DeleteRange(layout.RunKey(nil, record.Lane{Queue: 2}, runsPerQueue-1, 0xFF), gap.End, pebble.Sync))
	ok(t, s.excise(gap))
	ok(t, s.db.Flush())
	s.wantRuns(2, runsPerQueue)
}

func TestExciseThatItselfMeetsDamageStopsBeforeItCuts(t *testing.T) {
	files := writeQueues(t)
	flipInTable(t, files, randomBody(2, runsPerQueue))
	result := make(chan error, 1)
	s, err := Open(Options{Dir: "data", FS: files, OnFailure: func(err error) { result <- err }})
	ok(t, err)
	go func() { result <- s.db.Excise(context.Background(), runGap(2)) }()
	if err := <-result; err == nil || !strings.Contains(err.Error(), "being cut") {
		t.Errorf("it ends with %v", err)
	}
}

func TestBlankingLeavesALinkedTableAsItWas(t *testing.T) {
	files := writeQueues(t)
	table := flipInTable(t, files, randomBody(2, 5))
	ok(t, files.Link("data/store/"+table, "data/linked"))
	s := openStore(t, files, "data")
	before, err := s.readFile("linked")
	ok(t, err)
	s.wantRuns(2, 5)
	after, err := s.readFile("linked")
	ok(t, err)
	if !bytes.Equal(before, after) {
		t.Error("the link has changed")
	}
}

func TestDamagedChunkIsReportedAndBlamesNoGroup(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "data")
	const blob = 7
	chunk := layout.ChunkKey(nil, blob)
	piece := layout.PieceKey(blob, 0)
	ok(t, s.db.Set(chunk, nil, pebble.Sync))
	ok(t, s.db.Set(layout.ChunkKey(layout.ReferrerPrefix(nil, blob), blob), nil, pebble.Sync))
	if groups := s.groupsTouched([]loss{{First: piece, Last: piece}, {First: chunk, Last: chunk}}); len(groups) > 0 {
		t.Errorf("it blames %v", groups)
	}
	if notices := s.Trouble().Notices; len(notices) != 1 || !strings.Contains(notices[0].Problem, "transactions") {
		t.Errorf("the notices are %+v", notices)
	}
}

func TestLargeDamagedBlockIsCaughtBeforePebbleSearchesIt(t *testing.T) {
	files := vfs.NewMem()
	s := openStore(t, files, "data")
	large := make([]byte, PieceSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	s.write(func(w record.Writer) { w.Put(record.Table{Queue: 4}, nil, large) })
	ok(t, s.db.Flush())
	s.close()
	path := "data/store/" + flipInTable(t, files, large[PieceSize/2:])
	key := layout.TableKey(nil, record.Table{Queue: 4}, nil)
	offline := dbfiles.ReadEdges(files, path, pebble.KeyRange{Start: key, End: key})
	_, _, running := openStore(t, files, "data").db.Get(key)
	for _, err := range []error{offline, running} {
		if !pebble.IsCorruptionError(err) || !strings.Contains(err.Error(), "in the block at byte") {
			t.Errorf("the read returns %v", err)
		}
	}
}

func TestALossOfABodysReferrersMakesAllOfAMembersReplicasSuspect(t *testing.T) {
	for name, tc := range map[string]struct {
		first, last []byte
		blamed      []uint64
	}{
		"pieces alone":       {layout.PieceKey(7, 1), layout.PieceKey(7, 2), nil},
		"up to the next one": {layout.PieceKey(7, 2), layout.PieceKey(8, 0), []uint64{5}},
		"referrers alone":    {layout.ReferrerPrefix(nil, 7), append(layout.ReferrerPrefix(nil, 7), 0xFF), []uint64{5}},
	} {
		s := openStore(t, vfs.NewMem(), "data")
		s.Write(func(w ReplicaWriter) { w.SetIdentity([]byte{1}) })
		s.suspects.add([]loss{{First: tc.first, Last: tc.last}})
		if blamed := s.ClaimGroups([]uint64{5}); !slices.Equal(blamed, tc.blamed) {
			t.Errorf("%s: the groups %v are blamed, want %v", name, blamed, tc.blamed)
		}
	}
}

func TestCheckOfABackupTellsOfALossThatIsNotMadeGood(t *testing.T) {
	marker := randomBody(1, 1)
	for name, write := range map[string]func(ReplicaWriter){
		"of a definition":  func(w ReplicaWriter) { w.Define("g", marker) },
		"of the identity":  func(w ReplicaWriter) { w.SetIdentity(marker) },
		"of a queue's log": func(w ReplicaWriter) { w.PutLog(1, 1, 0, marker, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			dir, backup, queues := t.TempDir(), t.TempDir(), namedQueues{1: "q"}
			s := openStore(t, vfs.Default, dir)
			s.Write(func(w ReplicaWriter) {
				w.SetIdentity([]byte{1})
				w.SetLog(TopologyGroup, []byte{1})
			})
			ok(t, s.db.Flush())
			s.Write(write)
			ok(t, s.db.Flush())
			tables, err := filepath.Glob(filepath.Join(dir, databaseDir, "*.sst"))
			ok(t, err)
			newest := tables[len(tables)-1]
			data, err := os.ReadFile(newest)
			ok(t, err)
			data[bytes.Index(data, marker[100:140])] ^= 1
			ok(t, os.WriteFile(newest, data, 0o600))
			s.CheckTables()
			ok(t, s.Backup(backup))

			report, err := Check(backup, queues, nil)
			ok(t, err)
			if len(report.Files) > 0 || len(report.Problems) == 0 {
				t.Errorf("the report is %+v", report)
			}
			wantSalvage(t, backup, queues)
		})
	}
}

func TestWhatIsMendedStaysSoAfterAPowerCut(t *testing.T) {
	files := vfs.NewCrashableMem()
	s := openStore(t, files, "data")
	s.Write(func(w ReplicaWriter) { w.Define("g", []byte{1}) })
	s.suspects.add([]loss{{Last: []byte{0xFF}}})
	s.Mended(TopologyGroup, s.Damaged(TopologyGroup))
	ok(t, openStore(t, files.CrashClone(vfs.CrashCloneCfg{}), "data").Damaged(TopologyGroup))
}

func TestABackupKnowsOfALossThatIsMadeGoodWhileItIsTaken(t *testing.T) {
	for when, foundBefore := range map[string]bool{"found before": true, "found meanwhile": false} {
		t.Run(when, func(t *testing.T) {
			backup := filepath.Join(t.TempDir(), "backup")
			var s *testStore
			lose := func() { s.suspects.add([]loss{{First: dataPrefix(1), Last: dataPrefix(1)}}) }
			var mended atomic.Bool
			duringCheckpoint := errorfs.InjectorFunc(func(op errorfs.Op) error {
				if strings.HasPrefix(op.Path, backup) && mended.CompareAndSwap(false, true) {
					if !foundBefore {
						lose()
					}
					s.Mended(1, s.Damaged(1))
				}
				return nil
			})
			s = openStore(t, errorfs.Wrap(vfs.Default, duringCheckpoint), t.TempDir())
			s.write(func(w record.Writer) { w.Append(firstLane, runOf(1, bodyOf(10))) })
			if foundBefore {
				lose()
			}
			ok(t, s.Backup(backup))
			if !mended.Load() || s.Damaged(1) != nil {
				t.Fatal("the original is not mended")
			}
			if openStore(t, vfs.Default, backup).Damaged(1) == nil {
				t.Error("the backup takes the queue for whole")
			}
		})
	}
}
