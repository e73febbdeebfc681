package persist

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist/internal/dbfiles"
	"github.com/leveret/leveret/persist/internal/tuning"
)

// openDatabase opens Pebble on the file system as the store wraps it.
func (s *Store) openDatabase(o Options, dir string) error {
	s.tables = dbfiles.TrackTables(o.FS)
	var files vfs.FS = spaceGuard{FS: tuning.FillLogs(tuning.BufferTables(s.tables), o.memTableSize()), space: &s.space}
	files, armLogGuard := tuning.GuardLog(files, dir, s.Fail)

	options := s.pebbleOptions(o, files)
	if err := compress(options, o.Compression); err != nil {
		return err
	}
	s.cache = tuning.NewBlockCache(o.memTableSize())
	options.Cache = s.cache.Cache
	releaseCompactions := tuning.HoldCompactions(options)
	db, err := pebble.Open(dir, options)
	if err != nil {
		return dbfiles.Explain(err, dir)
	}
	s.db = db
	s.opened.Store(true)
	releaseCompactions()
	armLogGuard()
	s.options = options.Clone()
	s.options.EnsureDefaults()
	return nil
}

func (s *Store) pebbleOptions(o Options, files vfs.FS) *pebble.Options {
	// A flush that fails is retried without pause, and would flood the log.
	fewErrors := zerolog.LevelSampler{ErrorSampler: &zerolog.BurstSampler{Burst: 2, Period: time.Second}}
	log := pebbleLog{log: o.Log.Sample(fewErrors), store: s}
	options := &pebble.Options{
		FS:            files,
		Lock:          s.lock,
		Logger:        log,
		EventListener: s.pebbleEvents(log),
		// The oldest format that tells a damaged log from a torn tail and can
		// later keep values apart from keys.
		FormatMajorVersion: pebble.FormatValueSeparation,
		MemTableSize:       uint64(o.memTableSize()),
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
	for level := range options.TargetFileSizes {
		options.TargetFileSizes[level] = int64(min(level+1, 2)) * tuning.MemTableSize // spaceGuard counts on small tables
	}
	return options
}

func (s *Store) pebbleEvents(l pebbleLog) *pebble.EventListener {
	return &pebble.EventListener{
		BackgroundError: func(err error) {
			cancelled := errors.Is(err, pebble.ErrCancelledCompaction) // by an excise, which is routine
			reported := pebble.ExtractDataCorruptionInfo(err) != nil   // by onCorruption
			if !cancelled && !reported {
				l.Errorf("background error: %s", err)
			}
		},
		DataCorruption: s.onCorruption,
		FlushBegin:     func(pebble.FlushInfo) { s.flushes.Begin() },
		FlushEnd: func(i pebble.FlushInfo) {
			s.flushes.End()
			l.log.Debug().Stringer("flush", i).Send()
			s.checkFlush(i.Err)
		},
		CompactionEnd:   func(i pebble.CompactionInfo) { l.log.Debug().Stringer("compaction", i).Send() },
		WriteStallBegin: func(i pebble.WriteStallBeginInfo) { l.log.Debug().Stringer("stall", i).Send() },
	}
}

// flushPatience lets a compaction give back the room that a flush lacks.
const flushPatience = 3 * time.Second

// emptyFlush is the error, not exported, of a flush that succeeds with no output.
const emptyFlush = "pebble: empty table"

// checkFlush stops a node that cannot flush. Pebble would try for ever, and
// every commit would wait with no word to anyone.
func (s *Store) checkFlush(err error) {
	since := &s.space.unflushedSince
	switch {
	case err == nil || err.Error() == emptyFlush:
		*since = time.Time{}
	case errors.Is(err, pebble.ErrCancelledCompaction):
		// An excise came between, and Pebble tries again. That says nothing of the disk.
	case since.IsZero():
		*since = time.Now()
	case time.Since(*since) > flushPatience:
		s.Fail(fmt.Errorf("cannot write a table: %w", err))
	}
}

// pebbleLog implements pebble.Logger.
type pebbleLog struct {
	log   zerolog.Logger
	store *Store
}

func (l pebbleLog) Infof(format string, args ...any) { l.log.Debug().Msgf(format, args...) }

func (l pebbleLog) Errorf(format string, args ...any) { l.log.Error().Msgf(format, args...) }

// Fatalf must not return: Pebble would report the failed commit as a success.
func (l pebbleLog) Fatalf(format string, args ...any) { l.store.Fail(fmt.Errorf(format, args...)) }
