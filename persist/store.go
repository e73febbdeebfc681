// Package persist keeps a node's lasting state in one Pebble database. It owns
// the key layout, the group commit and the format version, and implements the
// journal and store interfaces of package record.
//
// A write or read that fails is never handed back as an error, because the
// queues' memory would no longer match the disk: the node stops instead. Data
// that can be read and is damaged stops nothing: it is set aside and reported.
package persist

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"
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
	// Wide gives Pebble WideMemory more, which spares a cluster's member most of its table writes.
	Wide bool
	// OnFailure is told why the store can go no further, and should end the
	// process. If it returns, the goroutine that met the failure blocks for
	// good, so nothing more is confirmed. Nil panics.
	OnFailure func(error)
	// Committing lets a test slow the disk down. It is called before each
	// commit, with its size, and what it returns after it.
	Committing func(bytes int) (committed func())
}

// WideMemory is what Options.Wide costs.
const WideMemory = 2 * (tuning.WideMemTableSize - tuning.MemTableSize)

func (o Options) memTableSize() int64 {
	if o.Wide {
		return tuning.WideMemTableSize
	}
	return tuning.MemTableSize
}

// Store is a node's database. It is safe for concurrent use.
type Store struct {
	*committer
	*blobs
	janitor *janitor

	db        *pebble.DB
	opened    atomic.Bool     // db is set
	options   *pebble.Options // as in force, for the tables of snapshots
	lock      *pebble.Lock
	keepsLock bool // it is a Claim's
	isCopy    bool

	openedFormat int
	formatRaised sync.Once

	space      space
	cache      *tuning.BlockCache
	flushes    tuning.FlushWatch
	boundaries boundaries
	syncs      prometheus.Histogram
	readTurns  chan struct{}                                 // see takeReadTurn
	allLanes   atomic.Pointer[map[uint64][]record.LaneState] // during Definitions
	incoming   atomic.Uint64                                 // numbers the tables of snapshots

	// backupMu is held during a backup, and by a commit that is written as tables. That only
	// tries it, and so never waits for a backup at exciseMu. Lock order: backupMu, then exciseMu.
	backupMu sync.Mutex
	// exciseMu keeps an excise or an ingestion, which may bypass the log, out of a checkpoint.
	exciseMu sync.Mutex
	sealMu   sync.Mutex // see sealLog
	blankMu  sync.Mutex // is held while a damaged table is dealt with

	// What is known of damage.
	tables   *dbfiles.OpenTables
	suspects suspects
	troubles troubles
	bodies   bodies

	onFailure  func(error)
	committing func(bytes int) (committed func()) // nil outside tests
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
	s := &Store{syncs: newSyncTimes(), readTurns: make(chan struct{}, concurrentReads), onFailure: o.OnFailure, committing: o.Committing}
	s.space.files = o.FS
	s.space.dir = o.Dir
	s.space.log = o.Log
	s.space.isWide = o.Wide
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

// open leaves nothing open if it fails.
func (s *Store) open(o Options) (err error) {
	if o.Claim != nil {
		s.lock = o.Claim.lock
		s.keepsLock = true
	} else {
		s.lock, err = lockFolder(o.FS, o.Dir)
		if err != nil {
			return err
		}
	}
	if err := s.openLocked(o); err != nil {
		return errors.Join(err, s.closeFiles())
	}
	return nil
}

// openLocked needs the folder's lock.
func (s *Store) openLocked(o Options) error {
	dir := s.path(databaseDir)
	// These tables may be what has filled the disk. Pebble needs none of them: it
	// links a table into its own folder, and syncs that, before it logs the ingestion.
	if err := o.FS.RemoveAll(o.FS.PathJoin(dir, incomingDir)); err != nil {
		return fmt.Errorf("not writable: %w", err)
	}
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
	s.openedFormat, err = readFormat(o.FS, o.Dir)
	if err != nil {
		return err
	}
	// Opening the database may already meet damage, which adds to these two.
	s.loadNotices()
	if err := s.suspects.load(s); err != nil {
		return err
	}
	if err := s.openDatabase(o, dir); err != nil {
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

func (s *Store) dropTransient() error {
	all := []byte{layout.TransientSpace}
	if !s.hasKeys(all) {
		return nil
	}
	return s.excise(prefixRange(all))
}

// excise removes keys from the tables at once. On an open store it needs s.exciseMu.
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
	s.sealMu.Lock()
	defer s.sealMu.Unlock()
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
