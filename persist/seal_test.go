package persist

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/dbfiles"
	"github.com/leveret/leveret/persist/record"
)

// sealedDefinition is a source with one record.
type sealedDefinition string

func (d sealedDefinition) Collect(w record.Writer, _ int) { w.Define("key", []byte(d)) }
func (sealedDefinition) Committed()                       {}

func TestDamageToTheLastCommitBeforeAPauseIsFoundAfterACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewCrashableMem()
		s, err := Open(Options{Dir: "data", FS: disk})
		ok(t, err)
		const last = "the last commit"
		s.Schedule(sealedDefinition(last))
		time.Sleep(2 * sealDelay) // simulated
		crashed := disk.CrashClone(vfs.CrashCloneCfg{})
		ok(t, s.Close())

		ok(t, dbfiles.Verify(crashed, "data/store"))
		names, err := crashed.List("data/store")
		ok(t, err)
		for _, name := range names {
			f, err := crashed.OpenReadWrite("data/store/"+name, vfs.WriteCategoryUnspecified)
			ok(t, err)
			data, err := io.ReadAll(f)
			ok(t, err)
			if at := bytes.Index(data, []byte(last)); at >= 0 {
				_, err = f.WriteAt([]byte{data[at] ^ 1}, int64(at))
				ok(t, err)
			}
			ok(t, f.Close())
		}
		if err := dbfiles.Verify(crashed, "data/store"); err == nil || !strings.Contains(err.Error(), ".log") {
			t.Errorf("with a bit flipped, the check says %v", err)
		}
	})
}
