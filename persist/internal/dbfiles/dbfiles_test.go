package dbfiles

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

func open(t *testing.T, fs vfs.FS, dir string) *pebble.DB {
	db, err := pebble.Open(dir, &pebble.Options{
		FS: fs, Logger: quiet{pebble.DefaultLogger}, FormatMajorVersion: pebble.FormatValueSeparation,
		MemTableSize: 256 << 10, MaxManifestFileSize: 1 << 10,
	})
	ok(t, err)
	return db
}

// crashable keeps a power cut out of ReuseForWrite, where the two deadlock.
type crashable struct {
	*vfs.MemFS
	mu sync.Mutex
}

func (c *crashable) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.MemFS.ReuseForWrite(from, to, category)
}

func (c *crashable) cutPower() *vfs.MemFS {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: rand.IntN(101), RNG: rand.New(rand.NewPCG(rand.Uint64(), 0))})
}

// pebbleOpens is false after a cut that keeps a new manifest's marker and not
// its name, as one sync of the folder covers both.
func pebbleOpens(fs vfs.FS) bool {
	db, err := pebble.Open("db", &pebble.Options{FS: fs, Logger: quiet{pebble.DefaultLogger}, ReadOnly: true})
	return err == nil && db.Close() == nil
}

// A false alarm would keep a healthy node from starting.
func TestNoPowerCutLooksLikeDamage(t *testing.T) {
	t.Parallel()
	disk := &crashable{MemFS: vfs.NewCrashableMem()}
	cuts := make(chan *vfs.MemFS)
	cutter := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			cuts <- disk.cutPower()
		}
		return nil
	}))
	done := make(chan struct{})
	go func() {
		defer close(done)
		for cut := range cuts {
			if _, err := cut.Stat("db"); err != nil {
				continue
			}
			if err := Verify(cut, "db"); err != nil && pebbleOpens(cut) {
				t.Errorf("%v\n%s", err, cut)
			}
		}
	}()
	for range 3 {
		db := open(t, cutter, "db")
		for i := range 100 {
			key := fmt.Appendf(nil, "%03d", i%20)
			ok(t, db.Set(key, bytes.Repeat(key, rand.IntN(8000)), &pebble.WriteOptions{Sync: i%3 == 0}))
			if i%40 == 39 {
				ok(t, db.Excise(context.Background(), pebble.KeyRange{Start: []byte("0"), End: key}))
			}
		}
		ok(t, db.Close())
	}
	close(cuts)
	<-done
}

// writeLog returns a sealed log's path and contents, and where its last write ends.
func writeLog(t *testing.T, dir string, size int) (path string, log []byte, sealed uint64, end int) {
	ok(t, open(t, vfs.Default, dir).Close()) // the first log is of an older kind
	db := open(t, vfs.Default, dir)
	for i := range 3 {
		ok(t, db.Set([]byte{byte(i)}, bytes.Repeat([]byte("value"), size), pebble.Sync))
	}
	sealed, err := Seal(db)
	ok(t, err)
	for range 5 {
		ok(t, db.Set([]byte("k"), []byte("later"), pebble.Sync))
	}
	ok(t, db.Close())
	logs, err := filepath.Glob(filepath.Join(dir, "*.log"))
	ok(t, err)
	path = logs[len(logs)-1]
	log, err = os.ReadFile(path)
	ok(t, err)
	return path, log, sealed, bytes.LastIndex(log, []byte("value")) + len("value")
}

func TestDamageAnywhereInASyncedLogIsFound(t *testing.T) {
	dir := t.TempDir()
	path, log, _, end := writeLog(t, dir, 2)
	for at := range end {
		for _, bit := range []byte{0x01, 0x80} {
			log[at] ^= bit
			ok(t, os.WriteFile(path, log, 0o600))
			log[at] ^= bit
			if err := Verify(vfs.Default, dir); err == nil || !strings.Contains(err.Error(), path) {
				t.Errorf("with byte %d changed by %#x: %v", at, bit, err)
			}
		}
	}
}

func TestTrimCheckpoint(t *testing.T) {
	for text, wantError := range map[string]bool{"later": false, "value": true} {
		dir := t.TempDir()
		path, log, sealed, _ := writeLog(t, dir, 5000)
		ok(t, os.WriteFile(path, bytes.Replace(log, []byte(text), []byte("stale"), 1), 0o600))
		if err := TrimCheckpoint(dir, sealed); (err != nil) != wantError {
			t.Errorf("with a break in %q: %v", text, err)
		} else if !wantError {
			ok(t, Verify(vfs.Default, dir))
		}
	}
}
