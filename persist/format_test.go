package persist

import (
	"path/filepath"
	"reflect"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/record"
)

func wantFormat(t *testing.T, files vfs.FS, dir string, want int) {
	t.Helper()
	if got, err := readFormat(files, dir); err != nil || got != want {
		t.Errorf("%s is in format %d (%v), want %d", dir, got, err, want)
	}
}

func TestTheFormatRisesOnlyWhenAskedAndSurvivesAPowerCut(t *testing.T) {
	files := vfs.NewCrashableMem()
	s := openStore(t, files, "data")
	s.addBlob(10)
	wantFormat(t, files, "data", 1)
	s.RaiseFormat()
	afterCut := files.CrashClone(vfs.CrashCloneCfg{})
	openStore(t, afterCut, "data")
	wantFormat(t, afterCut, "data", 2)
}

func TestABackupHasTheFormatOfItsOriginal(t *testing.T) {
	s, copies := openStore(t, vfs.Default, t.TempDir()), t.TempDir()
	ok(t, s.Backup(filepath.Join(copies, "before")))
	s.RaiseFormat()
	ok(t, s.Backup(filepath.Join(copies, "after")))
	wantFormat(t, vfs.Default, filepath.Join(copies, "before"), 1)
	wantFormat(t, vfs.Default, filepath.Join(copies, "after"), 2)
}

func TestANativeFormRaisesTheFormatAndSurvivesAPowerCut(t *testing.T) {
	native := runOf(1, record.Content{Protocol: 7, Native: []byte("native"), Body: []byte("body"), TTL: record.Never})
	delayed := native
	delayed.Due = 5
	waiting := record.Lane{Queue: firstLane.Queue, Kind: record.Waiting}
	for way, write := range map[string]func(ReplicaWriter){
		"in a lane": func(w ReplicaWriter) { w.Append(firstLane, native) },
		"delayed":   func(w ReplicaWriter) { w.Postpone(waiting, delayed) },
		"on a replica": func(w ReplicaWriter) {
			var entry record.Batch
			entry.Append(firstLane, native)
			if err := w.Replay(firstLane.Queue, entry.Data); err != nil {
				t.Error(err)
			}
			w.Sync()
		},
	} {
		files := vfs.NewCrashableMem()
		s := openStore(t, files, "data")
		s.write(func(w record.Writer) { w.Append(record.Lane{Queue: 2}, runOf(1, bodyOf(1))) })
		wantFormat(t, files, "data", 1)
		s.Write(write)

		afterCut := files.CrashClone(vfs.CrashCloneCfg{})
		wantFormat(t, afterCut, "data", 2)
		s = openStore(t, afterCut, "data")
		runs := s.Runs(firstLane, 0, 1)
		delayedRuns, _ := s.WaitingRuns(firstLane.Queue, record.Due{}, record.Never, 1)
		for _, r := range delayedRuns {
			runs = append(runs, r.Run)
		}
		if len(runs) != 1 || !reflect.DeepEqual(runs[0].Entries, native.Entries) {
			t.Errorf("%s: the store has %+v", way, runs)
		}
	}
}
