package sim

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Disk is a file system of a fixed size that knows what is synced. Unlike
// Pebble's own, it copies only the changed bytes at a sync.
type Disk struct {
	// Changing, unless it is nil, is called before each write, sync or change
	// to a folder, with no lock held. It may take an image, and must not wait.
	Changing func()

	// mu also guards the inodes.
	mu           sync.Mutex
	root         *inode
	size         int64
	used, peak   int64
	foreign      int64
	ignoresSyncs bool
}

// NewDisk returns an empty disk of so many bytes.
func NewDisk(size int64) *Disk { return &Disk{root: newFolder(), size: size} }

// IgnoreSyncs has every later sync do nothing.
func (d *Disk) IgnoreSyncs() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ignoresSyncs = true
}

// Usage returns the bytes that the files take, and the most that they ever have.
func (d *Disk) Usage() (now, peak int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used, d.peak
}

// Crowd has another program take all that is free, but for so many bytes.
func (d *Disk) Crowd(left int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.foreign = max(d.size-d.used-left, 0)
}

// Uncrowd undoes Crowd.
func (d *Disk) Uncrowd() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.foreign = 0
}

// beforeChange must not have the lock.
func (d *Disk) beforeChange() {
	if d.Changing != nil {
		d.Changing()
	}
}

// allocate gives a file at least so many bytes. It needs the lock.
func (d *Disk) allocate(file *inode, size int64) error {
	more := size - file.allocated
	if more <= 0 || file.links == 0 {
		return nil
	}
	if d.used+d.foreign+more > d.size {
		return syscall.ENOSPC
	}
	file.allocated = size
	d.used += more
	d.peak = max(d.peak, d.used)
	return nil
}

// find returns nil if there is no such file or folder. It needs the lock.
func (d *Disk) find(name string) *inode {
	found := d.root
	for part := range strings.SplitSeq(path.Clean(name), "/") {
		if part != "" && part != "." && found != nil {
			found = found.children[part]
		}
	}
	return found
}

// link puts a file under a name, in place of any other. It needs the lock.
func (d *Disk) link(name string, file *inode) error {
	folder := d.find(path.Dir(name))
	if folder == nil {
		return notFound(name)
	}
	file.links++
	d.unlink(name)
	folder.children[path.Base(name)] = file
	return nil
}

// unlink needs the lock.
func (d *Disk) unlink(name string) {
	file := d.find(name)
	if file == nil {
		return
	}
	delete(d.find(path.Dir(name)).children, path.Base(name))
	file.links--
	if file.links == 0 {
		d.used -= file.allocated
	}
}

func notFound(name string) error { return &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist} }

// Create implements vfs.FS, as do the methods below.
func (d *Disk) Create(name string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	d.beforeChange()
	d.mu.Lock()
	defer d.mu.Unlock()
	file := new(inode)
	if err := d.link(name, file); err != nil {
		return nil, err
	}
	return &handle{disk: d, inode: file, name: name}, nil
}

func (d *Disk) Open(name string, _ ...vfs.OpenOption) (vfs.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	file := d.find(name)
	if file == nil {
		return nil, notFound(name)
	}
	return &handle{disk: d, inode: file, name: name}, nil
}

func (d *Disk) OpenDir(name string) (vfs.File, error) { return d.Open(name) }

func (d *Disk) OpenReadWrite(name string, category vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	if file, err := d.Open(name); err == nil {
		return file, nil
	}
	return d.Create(name, category)
}

func (d *Disk) ReuseForWrite(from, to string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	if err := d.Rename(from, to); err != nil {
		return nil, err
	}
	return d.Open(to)
}

func (d *Disk) Link(from, to string) error {
	d.beforeChange()
	d.mu.Lock()
	defer d.mu.Unlock()
	file := d.find(from)
	if file == nil {
		return notFound(from)
	}
	if d.find(to) != nil {
		return &fs.PathError{Op: "link", Path: to, Err: fs.ErrExist}
	}
	return d.link(to, file)
}

func (d *Disk) Rename(from, to string) error {
	d.beforeChange()
	d.mu.Lock()
	defer d.mu.Unlock()
	file := d.find(from)
	if file == nil {
		return notFound(from)
	}
	if err := d.link(to, file); err != nil {
		return err
	}
	d.unlink(from)
	return nil
}

func (d *Disk) Remove(name string) error {
	d.beforeChange()
	d.mu.Lock()
	defer d.mu.Unlock()
	file := d.find(name)
	if file == nil {
		return notFound(name)
	}
	if len(file.children) > 0 {
		return &fs.PathError{Op: "remove", Path: name, Err: syscall.ENOTEMPTY}
	}
	d.unlink(name)
	return nil
}

func (d *Disk) RemoveAll(name string) error {
	d.beforeChange()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unlinkAll(name)
	return nil
}

// unlinkAll needs the lock.
func (d *Disk) unlinkAll(name string) {
	if file := d.find(name); file != nil {
		for child := range file.children {
			d.unlinkAll(path.Join(name, child))
		}
		d.unlink(name)
	}
}

func (d *Disk) MkdirAll(name string, _ os.FileMode) error {
	d.beforeChange()
	d.mu.Lock()
	defer d.mu.Unlock()
	reached := "/"
	for part := range strings.SplitSeq(name, "/") {
		reached = path.Join(reached, part)
		if d.find(reached) != nil {
			continue
		}
		if err := d.link(reached, newFolder()); err != nil {
			return err
		}
	}
	return nil
}

// Lock excludes no one: each process has a Disk of its own.
func (d *Disk) Lock(name string) (io.Closer, error) {
	return d.OpenReadWrite(name, vfs.WriteCategoryUnspecified)
}

func (d *Disk) List(name string) ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	folder := d.find(name)
	if folder == nil {
		return nil, notFound(name)
	}
	return slices.Sorted(maps.Keys(folder.children)), nil
}

func (d *Disk) Stat(name string) (vfs.FileInfo, error) {
	file, err := d.Open(name)
	if err != nil {
		return nil, err
	}
	return file.Stat()
}

func (d *Disk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	used := min(d.used+d.foreign, d.size)
	return vfs.DiskUsage{AvailBytes: uint64(d.size - used), TotalBytes: uint64(d.size), UsedBytes: uint64(used)}, nil
}

func (*Disk) PathBase(name string) string     { return path.Base(name) }
func (*Disk) PathDir(name string) string      { return path.Dir(name) }
func (*Disk) PathJoin(parts ...string) string { return path.Join(parts...) }
func (*Disk) Unwrap() vfs.FS                  { return nil }
