package persist

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/record"
)

// commitLog notes which sources each commit took, and their budgets.
type commitLog struct {
	commits [][]int
	budgets []int
	open    bool
	pending sync.WaitGroup
}

// source writes size bytes, whatever its budget.
func (l *commitLog) source(id, size int) record.Source {
	l.pending.Add(1)
	return testSource{
		collect: func(w record.Writer, budget int) {
			if !l.open {
				l.commits, l.open = append(l.commits, nil), true
			}
			l.commits[len(l.commits)-1] = append(l.commits[len(l.commits)-1], id)
			l.budgets = append(l.budgets, budget)
			w.Append(record.Lane{Queue: uint64(id)}, runOf(1, bodyOf(size)))
		},
		committed: func() {
			l.open = false
			l.pending.Done()
		},
	}
}

// whileBusy runs f while the committer is between two commits.
func (s *testStore) whileBusy(f func()) {
	busy, release := make(chan struct{}), make(chan struct{})
	s.Schedule(testSource{collect: func(record.Writer, int) {}, committed: func() { close(busy); <-release }})
	<-busy
	f()
	close(release)
}

func TestBudgetIsSharedFairly(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "/data")
	var log commitLog
	s.whileBusy(func() {
		for id := range 4 {
			s.Schedule(log.source(id, 10))
		}
	})
	log.pending.Wait()
	if want := slices.Repeat([]int{commitBudget / 4}, 4); !slices.Equal(log.budgets, want) || len(log.commits) != 1 {
		t.Errorf("the commits %v gave the budgets %v", log.commits, log.budgets)
	}
}

func TestSourcesLeftOutGoFirst(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "/data")
	var log commitLog
	first, late := log.source(0, commitBudget/2), log.source(9, 1)
	s.whileBusy(func() {
		s.Schedule(testSource{func(w record.Writer, budget int) { first.Collect(w, budget); s.Schedule(late) }, first.Committed})
		for id := 1; id < 4; id++ {
			s.Schedule(log.source(id, commitBudget/2))
		}
	})
	log.pending.Wait()
	if got := fmt.Sprint(log.commits); got != "[[0 1] [2 3] [9]]" {
		t.Errorf("the commits were %s", got)
	}
}

func TestUnitIsNeverSplit(t *testing.T) {
	s := openStore(t, vfs.NewMem(), "/data")
	var log commitLog
	const units, size = 20, 4
	var writers sync.WaitGroup
	for unit := range units {
		writers.Go(func() {
			s.Atomically(func() {
				for i := range size {
					s.Schedule(log.source(unit*size+i, commitBudget/2))
					s.Hurry()
				}
			})
		})
	}
	writers.Wait()
	log.pending.Wait()
	for _, commit := range log.commits {
		parts := map[int]int{}
		for _, id := range commit {
			parts[id/size]++
		}
		for unit, n := range parts {
			if n != size {
				t.Errorf("a commit has %d of the %d parts of unit %d", n, size, unit)
			}
		}
	}
}

func TestSyncCoversAllBeforeItAgainstAPowerCut(t *testing.T) {
	files := vfs.NewCrashableMem()
	s := openStore(t, files, "/data")
	var log commitLog
	const sources = 6
	for id := range sources {
		s.Schedule(log.source(id, commitBudget/2))
	}
	record.Sync(s)
	after := openStore(t, files.CrashClone(vfs.CrashCloneCfg{}), "/data")
	for id := range uint64(sources) {
		if len(after.Runs(record.Lane{Queue: id}, 0, 1)) != 1 {
			t.Errorf("the run of source %d is lost", id)
		}
	}
}

func TestCloseCommitsWhatIsScheduled(t *testing.T) {
	files := vfs.NewCrashableMem()
	s := openStore(t, files, "/data")
	s.Schedule(new(commitLog).source(1, 1))
	s.close()
	if len(openStore(t, files.CrashClone(vfs.CrashCloneCfg{}), "/data").Runs(firstLane, 0, 1)) != 1 {
		t.Error("the run is lost")
	}
}

// BenchmarkCommit appends a run of 1,000-byte messages and drops the one
// before, as with a consumer that keeps up, in one synced commit.
func BenchmarkCommit(b *testing.B) {
	for _, messages := range []int{1, 64} {
		b.Run(fmt.Sprintf("%d messages", messages), func(b *testing.B) {
			s := openStore(b, nil, b.TempDir())
			run, done := runOf(1, slices.Repeat([]record.Content{bodyOf(1000)}, messages)...), make(chan struct{})
			var source record.Source = testSource{
				collect: func(w record.Writer, _ int) {
					w.Drop(firstLane, run.Last(), 1000*messages)
					for i := range run.Entries {
						run.Entries[i].Seq += record.Seq(messages)
					}
					w.Append(firstLane, run)
					w.SetLane(record.LaneState{Lane: firstLane, End: run.Last() + 1})
				},
				committed: func() { done <- struct{}{} },
			}
			b.SetBytes(int64(1000 * messages))
			b.ReportAllocs()
			for b.Loop() {
				s.Schedule(source)
				s.Hurry()
				<-done
			}
		})
	}
}
