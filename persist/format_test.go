package persist

import (
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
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
