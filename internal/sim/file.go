package sim

import (
	"io"
	"io/fs"
	"maps"
	"path"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// inode is a file or a folder, as it is now and as it was at its last sync.
type inode struct {
	children, syncedChildren map[string]*inode // nil in a file
	data, synced             []byte
	// Only the bytes from dirtyFrom up to dirtyTo were written since that sync.
	dirtyFrom, dirtyTo int
	links              int
	allocated          int64
}

func newFolder() *inode {
	return &inode{children: map[string]*inode{}, syncedChildren: map[string]*inode{}}
}

// put copies part into data at an offset, filling any gap with zeros.
func put(data, part []byte, offset int) []byte {
	if missing := offset + len(part) - len(data); missing > 0 {
		if len(data)+missing > cap(data) {
			data = append(make([]byte, 0, 2*len(data)+missing), data...)
		}
		data = data[:len(data)+missing]
	}
	copy(data[offset:], part)
	return data
}

// handle implements vfs.File.
type handle struct {
	disk   *Disk
	inode  *inode
	name   string
	offset int64
}

func (h *handle) Read(p []byte) (int, error) {
	n, err := h.ReadAt(p, h.offset)
	h.offset += int64(n)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (h *handle) ReadAt(p []byte, offset int64) (int, error) {
	h.disk.mu.Lock()
	defer h.disk.mu.Unlock()
	data := h.inode.data
	n := copy(p, data[min(int(offset), len(data)):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (h *handle) Write(p []byte) (int, error) {
	n, err := h.WriteAt(p, h.offset)
	h.offset += int64(n)
	return n, err
}

func (h *handle) WriteAt(p []byte, offset int64) (int, error) {
	h.disk.beforeChange()
	h.disk.mu.Lock()
	defer h.disk.mu.Unlock()
	file := h.inode
	end := int(offset) + len(p)
	if err := h.disk.allocate(file, int64(end)); err != nil {
		return 0, &fs.PathError{Op: "write", Path: h.name, Err: err}
	}
	file.data = put(file.data, p, int(offset))
	if file.dirtyFrom == file.dirtyTo {
		file.dirtyFrom = int(offset)
		file.dirtyTo = end
	}
	file.dirtyFrom = min(file.dirtyFrom, int(offset))
	file.dirtyTo = max(file.dirtyTo, end)
	return len(p), nil
}

func (h *handle) Preallocate(offset, length int64) error {
	h.disk.beforeChange()
	h.disk.mu.Lock()
	defer h.disk.mu.Unlock()
	return h.disk.allocate(h.inode, offset+length)
}

func (h *handle) Sync() error {
	h.disk.beforeChange()
	h.disk.mu.Lock()
	defer h.disk.mu.Unlock()
	if h.disk.ignoresSyncs {
		return nil
	}
	file := h.inode
	file.syncedChildren = maps.Clone(file.children)
	file.synced = put(file.synced, file.data[file.dirtyFrom:file.dirtyTo], file.dirtyFrom)
	file.dirtyFrom = 0
	file.dirtyTo = 0
	return nil
}

func (h *handle) Stat() (vfs.FileInfo, error) {
	h.disk.mu.Lock()
	defer h.disk.mu.Unlock()
	return fileInfo{path.Base(h.name), int64(len(h.inode.data)), h.inode.children != nil}, nil
}

func (h *handle) SyncData() error                       { return h.Sync() }
func (*handle) SyncTo(int64) (fullSync bool, err error) { return false, nil }
func (*handle) Prefetch(int64, int64) error             { return nil }
func (*handle) Fd() uintptr                             { return vfs.InvalidFd }
func (*handle) Close() error                            { return nil }

type fileInfo struct {
	name     string
	size     int64
	isFolder bool
}

func (i fileInfo) Name() string         { return i.name }
func (i fileInfo) Size() int64          { return i.size }
func (i fileInfo) IsDir() bool          { return i.isFolder }
func (fileInfo) ModTime() time.Time     { return time.Time{} }
func (fileInfo) Sys() any               { return nil }
func (fileInfo) DeviceID() vfs.DeviceID { return vfs.DeviceID{} }

func (i fileInfo) Mode() fs.FileMode {
	if i.isFolder {
		return fs.ModeDir | 0o700
	}
	return 0o600
}
