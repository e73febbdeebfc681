package broker

import (
	"bytes"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// lastBreath is how long the disk hangs before its power goes. A promise made
// ahead of its sync needs that time to reach the client.
const lastBreath = 2 * time.Millisecond

// crashDisk is a file system whose power can be cut just before a chosen
// write, sync or change to a folder. The cut leaves an image of what survives;
// the disk itself works on, so that the node on it can be closed.
type crashDisk struct {
	*vfs.MemFS
	image chan *vfs.MemFS

	// mu is held throughout each change, so an image never has half of one.
	mu      sync.Mutex
	cut     *powerCut
	dropped bool // syncs do nothing
}

type powerCut struct {
	after int // this many more changes go through
	// Until excisePatience ends, the count waits for an excise to begin.
	excisePatience time.Time
	survival       vfs.CrashCloneCfg
	before         func()
}

func newCrashDisk(files *vfs.MemFS) *crashDisk {
	return &crashDisk{MemFS: files, image: make(chan *vfs.MemFS, 1)}
}

// anySurvival keeps none, some or all of what is not synced.
func anySurvival(r *rand.Rand) vfs.CrashCloneCfg {
	percent := []int{0, 1 + r.IntN(99), 100}[r.IntN(3)]
	return vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rand.New(rand.NewPCG(r.Uint64(), 0))}
}

func (d *crashDisk) schedule(cut powerCut) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cut = &cut
}

func (d *crashDisk) dropSyncs() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropped = true
}

// cutNow brings a scheduled cut forward, if it is still to come.
func (d *crashDisk) cutNow() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.takeImage()
}

func (d *crashDisk) takeImage() {
	if cut := d.cut; cut != nil {
		if d.cut = nil; cut.before != nil {
			time.Sleep(lastBreath)
			cut.before()
		}
		d.image <- d.CrashClone(cut.survival)
	}
}

// change starts a change, and returns what ends it.
func (d *crashDisk) change() (done func()) {
	d.mu.Lock()
	switch cut := d.cut; {
	case cut == nil:
	case time.Now().Before(cut.excisePatience) && !bytes.Contains(debug.Stack(), []byte(").Excise(")):
	case cut.after > 0:
		cut.after, cut.excisePatience = cut.after-1, time.Time{}
	default:
		d.takeImage()
	}
	return d.mu.Unlock
}

func (d *crashDisk) wrap(f vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return crashFile{f, d}, nil
}

func (d *crashDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	defer d.change()()
	return d.wrap(d.MemFS.Create(name, category))
}

func (d *crashDisk) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	defer d.change()()
	return d.wrap(d.MemFS.ReuseForWrite(from, to, category))
}

func (d *crashDisk) OpenDir(name string) (vfs.File, error) { return d.wrap(d.MemFS.OpenDir(name)) }

func (d *crashDisk) Rename(from, to string) error {
	defer d.change()()
	return d.MemFS.Rename(from, to)
}

func (d *crashDisk) Remove(name string) error {
	defer d.change()()
	return d.MemFS.Remove(name)
}

type crashFile struct {
	vfs.File
	disk *crashDisk
}

func (f crashFile) Write(p []byte) (int, error) {
	defer f.disk.change()()
	return f.File.Write(p)
}

func (f crashFile) Sync() error {
	defer f.disk.change()()
	if f.disk.dropped {
		return nil
	}
	return f.File.Sync()
}

func (f crashFile) SyncData() error { return f.Sync() }
