package persist

import (
	"errors"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist/internal/tuning"
)

// The reserve is disk space that is held while there is plenty, and given up
// when a node starts on a full disk. It covers turning the logs into tables
// and writing the acknowledgements that will free more.
const (
	reserveFile = "RESERVE"
	reserveSize = 6 * tuning.MemTableSize
)

// leastFreeToStayWide is well above any disk alarm that leaves too little for a wide memtable's table.
const leastFreeToStayWide = 1 << 30

// space is the store's view of its disk.
type space struct {
	files    vfs.FS
	dir      string
	log      zerolog.Logger
	reserved bool // keepReserve has tried
	short    atomic.Bool
	isWide   bool
	unjudged atomic.Int64 // bytes written since noteWritten last looked at the disk
	// unflushedSince is when flushes began to fail. They come one at a time.
	unflushedSince time.Time
}

// FreeDisk returns the bytes free on the store's disk, if the system tells.
func (s *Store) FreeDisk() (bytes int64, known bool) { return s.space.free() }

// SetDiskShort says whether space is short, in which case the store gives back
// what it can without waiting for a quiet moment. Calls must not overlap.
func (s *Store) SetDiskShort(short bool) {
	s.space.short.Store(short)
	if short {
		s.janitor.wake()
	} else if !s.space.reserved {
		s.space.keepReserve()
	}
}

// spaceGuard keeps a compaction from taking the room that logs and flushes
// need. It holds its input until its output is complete, and that can be
// hundreds of megabytes. Pebble drops the output and tries again.
type spaceGuard struct {
	vfs.FS
	space *space
}

const (
	leastFreeToCompact = 4 * tuning.MemTableSize
	// compactionPause spaces the attempts, which Pebble does not.
	compactionPause = 500 * time.Millisecond
)

func (g spaceGuard) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == "pebble-compaction" {
		if free, known := g.space.free(); known && free < leastFreeToCompact {
			time.Sleep(compactionPause)
			return nil, errors.New("too little disk is free for a compaction")
		}
	}
	return g.FS.Create(name, category)
}

func (g spaceGuard) Unwrap() vfs.FS { return g.FS }

func (s *space) free() (int64, bool) {
	usage, err := s.files.GetDiskUsage(s.dir)
	return int64(usage.AvailBytes), err == nil
}

// noteWritten keeps a wide memtable as small as any other while the disk is
// nearly full. So the margins for flushes and compactions hold for both.
func (s *Store) noteWritten(bytes int) {
	if !s.space.isWide || s.space.unjudged.Add(int64(bytes)) < tuning.MemTableSize {
		return
	}
	s.space.unjudged.Store(0)
	if free, known := s.space.free(); known && free < leastFreeToStayWide {
		_, err := s.db.AsyncFlush()
		s.must(err)
	}
}

// neededToStart is more for a wide store, as another program may fill the disk while its logs are long.
func (s *space) neededToStart() int64 {
	if s.isWide {
		return reserveSize + WideMemory
	}
	return reserveSize
}

// hasRoomToIngest reports whether a batch of that size surely fits as tables, which spend
// more on each short key. The ingestion also forces a flush, which needs what a start does.
func (s *space) hasRoomToIngest(batchBytes int) bool {
	free, known := s.free()
	return !known || free >= 2*int64(batchBytes)+s.neededToStart()
}

func (s *space) releaseReserveIfFull() error {
	if free, known := s.free(); !known || free >= s.neededToStart() {
		return nil
	}
	err := s.files.Remove(s.files.PathJoin(s.dir, reserveFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	s.log.Warn().Err(err).Msg("the disk is full: giving up the reserve, so that queues can be drained")
	return err
}

// keepReserve does without where the file system cannot allocate ahead.
func (s *space) keepReserve() {
	free, known := s.free()
	if !known || free < 3*reserveSize {
		return
	}
	size := s.neededToStart()
	if free < leastFreeToStayWide {
		size = reserveSize
	}
	s.reserved = true
	f, err := s.files.OpenReadWrite(s.files.PathJoin(s.dir, reserveFile), vfs.WriteCategoryUnspecified)
	if err == nil {
		err = errors.Join(f.Preallocate(0, size), f.Close())
	}
	if err != nil {
		s.log.Warn().Err(err).Msg("cannot set disk space aside for a start on a full disk")
	}
}
