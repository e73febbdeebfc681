package tuning

import (
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A fill is as long as the log is already, within these bounds. So a quiet node writes few zeros.
const (
	leastFill = 64 << 10
	mostFill  = 1 << 20
)

var zeros [mostFill]byte

// FillLogs writes zeros ahead of each log's end. A sync that makes a file longer
// must also wait for the file system's own journal, and so for whatever other
// files have put there. One that overwrites does not. Pebble reuses its logs for
// that reason, but has none of full length until it has written several.
func FillLogs(files vfs.FS, memTableSize int64) vfs.FS { return logFiller{files, memTableSize} }

type logFiller struct {
	vfs.FS
	memTableSize int64
}

func (l logFiller) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := l.FS.Create(name, category)
	isLog := strings.HasSuffix(name, ".log") && category == "pebble-wal" // a backup's copy is not
	if err != nil || !isLog {
		return f, err
	}
	return &filledLog{File: f, fullSize: l.memTableSize}, nil
}

func (l logFiller) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	info, err := l.Stat(from)
	if err != nil {
		return nil, err
	}
	f, err := l.FS.ReuseForWrite(from, to, category)
	if err != nil {
		return nil, err
	}
	return &filledLog{File: f, size: info.Size(), fullSize: l.memTableSize}, nil
}

func (l logFiller) Unwrap() vfs.FS { return l.FS }

// filledLog is written in order and synced, by one goroutine at a time.
type filledLog struct {
	vfs.File
	written  int64
	synced   int64
	size     int64 // of the file, at the last sync
	fullSize int64 // about where Pebble begins the next log
}

func (f *filledLog) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.written += int64(n)
	return n, err
}

// SyncData fills only after a small commit. For large ones, writing all twice would cost more than it saves.
func (f *filledLog) SyncData() error {
	hasGrown := f.written > f.size
	if hasGrown && f.written-f.synced < leastFill {
		f.fill()
	}
	f.synced = f.written
	f.size = max(f.size, f.written)
	return f.File.SyncData()
}

func (f *filledLog) fill() {
	length := min(max(f.written, leastFill), mostFill, max(f.fullSize-f.written, 0))
	// The log is whole without it. If the disk is full, the next write will say so.
	n, _ := f.WriteAt(zeros[:length], f.written)
	f.size = f.written + int64(n)
}

// Preallocate takes no more for a wide memtable, which a small disk never lets fill.
func (f *filledLog) Preallocate(offset, length int64) error {
	return f.File.Preallocate(offset, min(length, MemTableSize*11/10))
}
