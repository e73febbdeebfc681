// Package persist keeps a node's lasting state in one Pebble database. It owns
// the key layout, the group commit and the format version, and implements the
// journal and store interfaces of package record.
//
// A write or read that fails is never handed back as an error, because the
// queues' memory would no longer match the disk: the node stops instead. Data
// that can be read and is damaged stops nothing: it is set aside and reported.
package persist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist/internal/dbfiles"
	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/internal/tuning"
	"github.com/leveret/leveret/persist/record"
)

const concurrentReads = 4

// Options says where and how a Store is kept.
type Options struct {
	Dir string
	FS  vfs.FS // nil is the real file system
	Log zerolog.Logger
	// Claim is the lock on Dir, if the caller holds it.
	Claim *Claim
	// MaxOpenFiles is how many tables are kept open. Pebble needs at least 74.
	MaxOpenFiles int
	// Compression names the codec of new tables: none, snappy, minlz or zstd.
	Compression string
	// OnFailure is told why the store can go no further, and should end the
	// process. If it returns, the goroutine that met the failure blocks for
	// good, so nothing more is confirmed. Nil panics.
	OnFailure func(error)
	// Committing lets a test slow the disk down. It is called before each
	// commit, with its size, and what it returns after it.
	Committing func(bytes int) (committed func())
}

// Store is a node's database. It is safe for concurrent use.
type Store struct {
	*committer
	*blobs
	db         *pebble.DB
	options    *pebble.Options
	incoming   atomic.Uint64 // numbers the tables of snapshots
	lock       *pebble.Lock
	keepsLock  bool // it is a Claim's
	isCopy     bool
	cache      *tuning.BlockCache
	janitor    *janitor
	space      space
	boundaries boundaries
	allLanes   atomic.Pointer[map[uint64][]record.LaneState] // during Definitions
	readTurns  chan struct{}
	syncs      syncTimes
	flushes    tuning.FlushWatch
	// exciseMu keeps an excise, which bypasses the log, out of a checkpoint.
	exciseMu     sync.Mutex
	onFailure    func(error)
	sealing      sync.Mutex
	formatRaised sync.Once
	openedFormat int
	committing   func(bytes int) (committed func()) // nil outside tests

	opened   atomic.Bool // db is set
	blanking sync.Mutex  // is held while a damaged table is dealt with
	tables   *dbfiles.OpenTables
	suspects suspects
	troubles troubles
	bodies   bodies
}

// Open opens the store in o.Dir, making it if there is none, and drops the
// transient messages of the last run.
func Open(o Options) (*Store, error) {
	if o.FS == nil {
		o.FS = vfs.Default
	}
	if o.OnFailure == nil {
		o.OnFailure = func(err error) { panic(err) }
	}
	s := &Store{readTurns: make(chan struct{}, concurrentReads), onFailure: o.OnFailure, committing: o.Committing}
	s.space.files, s.space.dir, s.space.log = o.FS, o.Dir, o.Log
	if err := s.open(o); err != nil {
		return nil, fmt.Errorf("data folder %s: %w", o.Dir, err)
	}
	s.janitor = newJanitor(s)
	s.blobs = newBlobs(s)
	s.committer = startCommitter(s)
	s.janitor.sweepBlobs()
	s.suspects.start()
	return s, nil
}

func (s *Store) open(o Options) (err error) {
	if o.Claim != nil {
		s.lock, s.keepsLock = o.Claim.lock, true
	} else if s.lock, err = lockFolder(o.FS, o.Dir); err != nil {
		return err
	}
	dir := o.FS.PathJoin(o.Dir, databaseDir)
	defer func() {
		if err != nil {
			err = errors.Join(err, s.closeFiles())
		}
	}()
	if err := s.space.releaseReserveIfFull(); err != nil {
		return err
	}
	if err := dbfiles.Verify(o.FS, dir); err != nil {
		return fmt.Errorf("%w (see leveret check --help)", err)
	}
	isNew, err := startFormat(o.FS, o.Dir)
	if err != nil {
		return fmt.Errorf("not writable: %w", err)
	}
	if s.openedFormat, err = readFormat(o.FS, o.Dir); err != nil {
		return err
	}
	s.loadNotices()
	if err := s.suspects.load(s); err != nil {
		return err
	}
	s.tables = dbfiles.TrackTables(o.FS)
	var arm func()
	o.FS, arm = tuning.GuardLog(spaceGuard{tuning.BufferTables(s.tables), &s.space}, dir, s.Fail)
	options := s.pebbleOptions(o)
	if err := compress(options, o.Compression); err != nil {
		return err
	}
	s.cache = tuning.NewBlockCache()
	options.Cache = s.cache.Cache
	release := tuning.HoldCompactions(options)
	if s.db, err = pebble.Open(dir, options); err != nil {
		return dbfiles.Explain(err, dir)
	}
	s.opened.Store(true)
	release()
	arm()
	s.options = options.Clone()
	s.options.EnsureDefaults()
	if err := s.space.files.RemoveAll(o.FS.PathJoin(dir, incomingDir)); err != nil {
		return err
	}
	if isNew {
		// Leave the first log, whose older format cannot tell damage from a torn end.
		if err := s.db.Flush(); err != nil {
			return err
		}
	}
	if err := s.readCopyMark(); err != nil {
		return err
	}
	return s.dropTransient()
}

func (s *Store) pebbleOptions(o Options) *pebble.Options {
	options := &pebble.Options{
		FS:   o.FS,
		Lock: s.lock,
		// A flush that fails is retried without pause, and would flood the log.
		Logger: pebbleLog{o.Log.Sample(zerolog.LevelSampler{ErrorSampler: &zerolog.BurstSampler{Burst: 2, Period: time.Second}}), s},
		// The oldest format that tells a damaged log from a torn tail and can
		// later keep values apart from keys.
		FormatMajorVersion: pebble.FormatValueSeparation,
		MemTableSize:       tuning.MemTableSize,
		// A queue's keys ascend, so flushed tables seldom overlap. Waiting
		// lets most of them be deleted before they would be rewritten.
		L0CompactionThreshold: 8,
		L0StopWritesThreshold: 64,
		LBaseMaxBytes:         256 << 20,
		MaxOpenFiles:          cmp.Or(o.MaxOpenFiles, 512),
	}
	// What is read is about to be deleted, so reads are no reason to compact it.
	options.Experimental.ReadSamplingMultiplier = -1
	options.Experimental.SpanPolicyFunc = s.boundaries.next
	options.EventListener = &pebble.EventListener{
		BackgroundError: func(err error) {
			cancelled := errors.Is(err, pebble.ErrCancelledCompaction) // by an excise, which is routine
			reported := pebble.ExtractDataCorruptionInfo(err) != nil   // by onCorruption
			if !cancelled && !reported {
				options.Logger.Errorf("background error: %s", err)
			}
		},
		DataCorruption: s.onCorruption,
		FlushBegin:     func(pebble.FlushInfo) { s.flushes.Begin() },
		FlushEnd: func(i pebble.FlushInfo) {
			s.flushes.End()
			o.Log.Debug().Stringer("flush", i).Send()
			s.checkFlush(i.Err)
		},
		CompactionEnd:   func(i pebble.CompactionInfo) { o.Log.Debug().Stringer("compaction", i).Send() },
		WriteStallBegin: func(i pebble.WriteStallBeginInfo) { o.Log.Debug().Stringer("stall", i).Send() },
	}
	for level := range options.TargetFileSizes {
		options.TargetFileSizes[level] = int64(min(level+1, 2)) * tuning.MemTableSize // spaceGuard counts on small tables
	}
	return options
}

func (s *Store) dropTransient() error {
	all := pebble.KeyRange{Start: []byte{layout.TransientSpace}, End: []byte{layout.TransientSpace + 1}}
	found := false
	s.scan(all.Start, all.End, func(it *cursor) { found = it.First() })
	if !found {
		return nil
	}
	return s.excise(all)
}

func (s *Store) excise(keys pebble.KeyRange) error {
	s.prepareExcise(keys)
	return s.db.Excise(context.Background(), keys)
}

// Close commits what is scheduled and closes the files. Whatever uses the
// store must have stopped.
func (s *Store) Close() error {
	s.stopCommitting()
	s.janitor.stop()
	s.suspects.stop()
	for range concurrentReads {
		s.readTurns <- struct{}{} // a queue that was just deleted may still be reading
	}
	_, err := s.sealLog()
	return errors.Join(err, s.closeFiles())
}

// sealLog is dbfiles.Seal, one call at a time.
func (s *Store) sealLog() (seq uint64, err error) {
	s.sealing.Lock()
	defer s.sealing.Unlock()
	return dbfiles.Seal(s.db)
}

func (s *Store) closeFiles() (err error) {
	if s.db != nil {
		err = s.db.Close()
	}
	if s.cache != nil {
		s.cache.Close()
	}
	if s.keepsLock {
		return err
	}
	return errors.Join(err, s.lock.Close())
}

// Fail stops the node, and never returns.
func (s *Store) Fail(err error) {
	s.onFailure(err)
	select {}
}

func (s *Store) must(err error) {
	if err != nil {
		s.Fail(err)
	}
}

type pebbleLog struct {
	log   zerolog.Logger
	store *Store
}

func (l pebbleLog) Infof(format string, args ...any)  { l.log.Debug().Msgf(format, args...) }
func (l pebbleLog) Errorf(format string, args ...any) { l.log.Error().Msgf(format, args...) }

// Fatalf must not return: Pebble would report the failed commit as a success.
func (l pebbleLog) Fatalf(format string, args ...any) { l.store.Fail(fmt.Errorf(format, args...)) }
