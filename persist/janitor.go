package persist

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

const (
	// An excise may force a flush, so it is rare and kept for spans that are
	// worth one. Compactions take care of the rest.
	janitorPause   = 250 * time.Millisecond
	worthExcising  = 4 << 20
	excisesAtATime = 8

	// A sweep looks at every blob, so it waits for sweepRest times as long as the last one took.
	leastSweepPause = time.Second
	sweepRest       = 20
)

// span is the runs of a lane in [from, to).
type span struct {
	lane     record.Lane
	from, to record.Seq
}

func (s span) keys() pebble.KeyRange {
	return pebble.KeyRange{
		Start: layout.RunKey(nil, s.lane, s.from, layout.EntriesPart),
		End:   layout.RunKey(nil, s.lane, s.to, layout.EntriesPart),
	}
}

// janitor gives back the disk space of what is already deleted, outside the
// committer. Its to-do list is not stored: losing it costs only space and time.
type janitor struct {
	store *Store

	// mu guards the to-do list. It is taken last of all locks.
	mu                       sync.Mutex
	spans                    map[spanStart]record.Seq // to excise, each with its end
	blobs                    map[uint64]struct{}      // those that may have lost their last referrer
	allBlobs                 bool                     // any may have
	sweepTimer               *time.Timer              // nil unless sweepBlobsSoon waits
	sweepTook                time.Duration
	garbage                  garbage
	garbageSize, garbageSeen int64 // now, and at the last look

	work    chan struct{}
	ctx     context.Context
	cancel  func()
	stopped chan struct{}
}

// spanStart keys the spans, as a draining lane reports ever longer ones.
type spanStart struct {
	lane record.Lane
	from record.Seq
}

func newJanitor(s *Store) *janitor {
	j := &janitor{
		store: s, spans: map[spanStart]record.Seq{}, blobs: map[uint64]struct{}{},
		work: make(chan struct{}, 1), garbage: garbage{}, stopped: make(chan struct{}),
	}
	j.ctx, j.cancel = context.WithCancel(context.Background())
	go j.cleanLoop()
	return j
}

// Reclaim implements record.Store.
func (s *Store) Reclaim(lane record.Lane, from, to record.Seq) {
	s.janitor.excise(span{lane, from, to})
}

func (j *janitor) excise(s span) {
	start := spanStart{s.lane, s.from}
	j.add(func() { j.spans[start] = max(j.spans[start], s.to) })
}

func (j *janitor) checkBlob(id uint64) { j.add(func() { j.blobs[id] = struct{}{} }) }

// sweepBlobs is for when runs have gone without being read.
func (j *janitor) sweepBlobs() { j.add(func() { j.allBlobs = true }) }

// sweepBlobsSoon is for what may happen at every commit.
func (j *janitor) sweepBlobsSoon() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.sweepTimer == nil {
		j.sweepTimer = time.AfterFunc(max(leastSweepPause, sweepRest*j.sweepTook), j.endSweepPause)
	}
}

func (j *janitor) endSweepPause() {
	j.add(func() {
		j.sweepTimer = nil
		j.allBlobs = true
	})
}

// add takes the lock to change the to-do list, and wakes the janitor.
func (j *janitor) add(note func()) {
	j.mu.Lock()
	note()
	j.mu.Unlock()
	j.wake()
}

func (j *janitor) wake() { signal(j.work) }

func (j *janitor) stop() {
	j.cancel()
	<-j.stopped
}

func (j *janitor) running() bool { return j.ctx.Err() == nil }

func (j *janitor) cleanLoop() {
	defer close(j.stopped)
	for {
		select {
		case <-j.work:
		case <-j.ctx.Done():
			return
		}
		select {
		case <-time.After(janitorPause):
		case <-j.ctx.Done():
			return
		}
		j.cleanSpans()
		j.restoreReferrers()
		j.cleanBlobs()
		j.compactGarbage()
	}
}

func (j *janitor) cleanSpans() {
	for excised := 0; j.running(); {
		if excised == excisesAtATime {
			j.wake()
			return
		}
		s, ok := j.nextSpan()
		if !ok {
			return
		}
		keys := s.keys()
		if j.exciseIfLarge(keys) {
			excised++
		} else {
			j.noteDeletedRange(keys.Start[:layout.LanePrefixSize], keys)
		}
	}
}

func (j *janitor) nextSpan() (span, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for start, to := range j.spans {
		delete(j.spans, start)
		return span{start.lane, start.from, to}, true
	}
	return span{}, false
}

func (j *janitor) exciseIfLarge(keys pebble.KeyRange) bool {
	size, err := j.store.db.EstimateDiskUsage(keys.Start, keys.End)
	j.store.must(err)
	if size < worthExcising {
		return false
	}
	j.store.exciseMu.Lock()
	defer j.store.exciseMu.Unlock()
	j.store.must(j.store.excise(keys))
	return true
}

func (j *janitor) cleanBlobs() {
	j.mu.Lock()
	ids := j.blobs
	all := j.allBlobs
	j.blobs = map[uint64]struct{}{}
	j.allBlobs = false
	j.mu.Unlock()

	if all {
		j.sweep()
	}
	for id := range ids {
		if !j.running() {
			return
		}
		j.store.removeIfOrphaned(id)
	}
}

// sweep looks at every blob, in order of id.
func (j *janitor) sweep() {
	started := time.Now()
	id, found := j.store.blobFrom(0)
	for found && j.running() {
		j.store.removeIfOrphaned(id)
		id, found = j.store.blobFrom(id + 1)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sweepTook = time.Since(started)
}
