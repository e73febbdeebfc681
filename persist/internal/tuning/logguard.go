package tuning

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/dbfiles"
)

// GuardLog calls fail, once armed, at the first failure to write the log in dir.
// Pebble reports that through Fatalf only to a commit that waits for its sync.
// Where it starts a new log, or takes a write that does not wait, it panics instead.
func GuardLog(files vfs.FS, dir string, fail func(error)) (guarded vfs.FS, arm func()) {
	g := &logGuard{FS: files, dir: dir, fail: fail}
	return g, g.arm
}

type logGuard struct {
	vfs.FS
	dir  string // a backup's logs are elsewhere, and their failure is only an error
	fail func(error)
	// armed is false while the database opens, which returns its errors.
	armed atomic.Bool

	// mu guards spared, and the change of armed.
	mu     sync.Mutex
	spared []string // see Remove
}

func (g *logGuard) arm() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.armed.Store(true)
	for _, name := range g.spared {
		_ = g.FS.Remove(name) // one that stays goes at the next start
	}
	g.spared = nil
}

// Remove spares the old logs until the database is open. Pebble may remove them before
// it has made the next, and a power cut would then leave what looks like a lost log.
func (g *logGuard) Remove(name string) error {
	g.mu.Lock()
	isSpared := !g.armed.Load() && g.isLog(name)
	if isSpared {
		g.spared = append(g.spared, name)
	}
	g.mu.Unlock()
	if isSpared {
		return nil
	}
	return g.FS.Remove(name)
}

func (g *logGuard) isLog(name string) bool {
	return strings.HasSuffix(name, ".log") && g.PathDir(name) == g.dir
}

func (g *logGuard) check(err error) error {
	if err != nil && g.armed.Load() {
		g.fail(fmt.Errorf("cannot write the log in %s: %w", g.dir, err))
	}
	return err
}

func (g *logGuard) guardLog(name string, f vfs.File, err error) (vfs.File, error) {
	if !g.isLog(name) {
		return f, err
	}
	if g.check(err) != nil {
		return nil, err
	}
	return guardedFile{f, g}, nil
}

func (g *logGuard) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	// Pebble makes a manifest and the marker that names it, and only then syncs
	// their folder. A power cut that kept the marker alone would leave a store
	// that does not open.
	if strings.HasPrefix(g.PathBase(name), "marker.manifest.") {
		if err := dbfiles.SyncDir(g, g.PathDir(name)); err != nil {
			return nil, err
		}
	}
	f, err := g.FS.Create(name, category)
	return g.guardLog(name, f, err)
}

func (g *logGuard) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := g.FS.ReuseForWrite(from, to, category)
	return g.guardLog(to, f, err)
}

// OpenDir guards the sync that makes a new log's name last.
func (g *logGuard) OpenDir(name string) (vfs.File, error) {
	f, err := g.FS.OpenDir(name)
	if err != nil || name != g.dir {
		return f, err
	}
	return guardedFile{f, g}, nil
}

func (g *logGuard) Unwrap() vfs.FS { return g.FS }

type guardedFile struct {
	vfs.File
	guard *logGuard
}

func (f guardedFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	return n, f.guard.check(err)
}

func (f guardedFile) Sync() error     { return f.guard.check(f.File.Sync()) }
func (f guardedFile) SyncData() error { return f.guard.check(f.File.SyncData()) }
func (f guardedFile) Close() error    { return f.guard.check(f.File.Close()) }

func (f guardedFile) SyncTo(length int64) (bool, error) {
	full, err := f.File.SyncTo(length)
	return full, f.guard.check(err)
}
