package tuning

import (
	"bufio"
	"errors"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// BufferTables gathers the writes to new tables. Pebble's own buffer is 4 kB,
// and with small runs that system call is most of what a flush costs.
func BufferTables(files vfs.FS) vfs.FS { return tableBuffers{files} }

type tableBuffers struct{ vfs.FS }

const tableBufferSize = 128 << 10

var tableBufferPool = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, tableBufferSize) }}

func (t tableBuffers) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := t.FS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return f, err
	}
	buffer := tableBufferPool.Get().(*bufio.Writer)
	buffer.Reset(f)
	return &bufferedTable{f, buffer}, nil
}

func (t tableBuffers) Unwrap() vfs.FS { return t.FS }

// bufferedTable is only written, in order, then synced and closed.
type bufferedTable struct {
	vfs.File
	buffer *bufio.Writer
}

func (f *bufferedTable) Write(p []byte) (int, error) { return f.buffer.Write(p) }
func (f *bufferedTable) Sync() error                 { return errors.Join(f.buffer.Flush(), f.File.Sync()) }
func (f *bufferedTable) SyncData() error             { return errors.Join(f.buffer.Flush(), f.File.SyncData()) }

func (f *bufferedTable) SyncTo(length int64) (bool, error) {
	if err := f.buffer.Flush(); err != nil {
		return false, err
	}
	return f.File.SyncTo(length)
}

func (f *bufferedTable) Close() (err error) {
	if f.buffer != nil {
		err = f.buffer.Flush()
		f.buffer.Reset(nil)
		tableBufferPool.Put(f.buffer)
		f.buffer = nil
	}
	return errors.Join(err, f.File.Close())
}
