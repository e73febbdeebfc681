package dbfiles

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// OpenTables is the file system through which a database reads. It lets a table
// be replaced while it is open, as Pebble cannot be told to open one again.
type OpenTables struct {
	vfs.FS
	mu   sync.Mutex
	open map[*openTable]struct{}
}

// TrackTables returns files, with the tables that are opened kept track of.
func TrackTables(files vfs.FS) *OpenTables {
	return &OpenTables{FS: files, open: map[*openTable]struct{}{}}
}

// Unwrap implements vfs.FS.
func (o *OpenTables) Unwrap() vfs.FS { return o.FS }

// Open implements vfs.FS.
func (o *OpenTables) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	if !strings.HasSuffix(path, tableSuffix) {
		return o.FS.Open(path, options...)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	f, err := o.FS.Open(path, options...)
	if err != nil {
		return nil, err
	}
	t := &openTable{File: f, tables: o, path: path}
	t.readFrom(f)
	o.open[t] = struct{}{}
	return t, nil
}

// replace gives a table's name to another file, and has its readers go on in that.
func (o *OpenTables) replace(path, with string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.Rename(with, path); err != nil {
		return err
	}
	if err := SyncDir(o.FS, o.PathDir(path)); err != nil {
		return err
	}
	for t := range o.open {
		if t.path != path {
			continue
		}
		f, err := o.FS.Open(path)
		if err != nil {
			return err
		}
		t.readFrom(f)
	}
	return nil
}

type openTable struct {
	vfs.File // as it was opened
	tables   *OpenTables
	path     string
	newest   atomic.Pointer[checkedTable]
	// files has all that it has read from, as a read may still be under way. It needs tables.mu.
	files []vfs.File
}

func (t *openTable) readFrom(f vfs.File) {
	t.files = append(t.files, f)
	t.newest.Store(&checkedTable{f})
}

func (t *openTable) ReadAt(p []byte, offset int64) (int, error) {
	return t.newest.Load().ReadAt(p, offset)
}

func (t *openTable) Close() (err error) {
	t.tables.mu.Lock()
	delete(t.tables.open, t)
	t.tables.mu.Unlock()
	for _, f := range t.files {
		err = errors.Join(err, f.Close())
	}
	return err
}
