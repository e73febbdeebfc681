// Package stream is a queue that keeps its messages, within a retention, for
// any number of readers to go through on their own. It is stored as one lane,
// and a message's offset is its number less one.
//
// Only what is committed is delivered, so an offset never names two messages.
// As in package queue, nothing waits under the lock.
package stream

import (
	"cmp"
	"sync"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

const (
	maxRunSize        = 64 << 10
	maxUnwrittenBytes = 4 << 20
	entryOverhead     = 40
)

// Stream is safe for concurrent use. Its unexported methods need mu, unless they say otherwise.
type Stream struct {
	env    *queue.Env
	parent queue.Parent
	lane   record.Lane

	// mu guards everything below, and all readers. Lock order: the journal's
	// Atomically, then mu, then a Receiver's own lock.
	mu       sync.Mutex
	idle     sync.Cond // tells of the end of a goroutine that reads
	working  int       // those goroutines
	settings queue.Settings
	lastNow  int64
	deleted  bool
	closed   bool
	activity queue.Activity

	// The messages are those in [head, next). Those below written have been
	// handed to the journal, and those below safe are committed.
	head, safe, written, next record.Seq
	bytes                     int64 // of their bodies

	commitState
	retentionState
	readerState
	offsetState
	damageState
}

// Open returns the stream with the given id. Of the settings it heeds
// MessageTTL and MaxBytes. It stays still until its first use or Start.
func Open(env *queue.Env, parent queue.Parent, id uint64, settings queue.Settings, stored []record.LaneState) *Stream {
	s := &Stream{env: env, parent: parent, lane: record.Lane{Queue: id}, settings: settings, head: 1, next: 1}
	s.idle.L = &s.mu
	for _, state := range stored {
		s.head = max(state.Head, 1)
		s.next = state.End
		s.bytes = state.Tally.Bytes
		s.lost = int64(s.next-s.head) - state.Tally.Live
		if state.Recounted {
			s.damage = queue.ErrRecounted
			s.missing = state.Missing
		}
	}
	s.safe = s.next
	s.written = s.next
	s.reclaimed = s.head
	return s
}

// Start lets the stream apply its retention.
func (s *Stream) Start() { s.update(func() {}) }

// Configure puts a new retention in force.
func (s *Stream) Configure(settings queue.Settings) { s.update(func() { s.settings = settings }) }

// update takes the lock for a change, and then does whatever that has made possible.
func (s *Stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.advance()
}

func (s *Stream) advance() {
	if s.running() {
		s.foundDamage(nil) // mends what Open has found
		s.trim()
		s.serveLine()
	}
	if s.relief != nil && !s.congested() {
		close(s.relief)
		s.relief = nil
	}
	s.parent.Changed()
}

func (s *Stream) running() bool { return !s.deleted && !s.closed }

// now never goes back, so that a time can be searched for.
func (s *Stream) now() int64 {
	s.lastNow = max(s.lastNow, s.env.Clock.Now().UnixMilli())
	return s.lastNow
}

// unlocked runs a read of the store, which Close waits for, with the lock released.
func (s *Stream) unlocked(read func()) {
	s.working++
	s.mu.Unlock()
	read()
	s.mu.Lock()
	s.working--
	s.idle.Broadcast()
}

// read releases the lock. The runs are always fit to look at, but only if sound
// do they show all that the stream counts.
func (s *Stream) read(from record.Seq, budget int) (runs []record.Run, sound bool) {
	if !s.running() {
		return nil, false
	}
	safe := s.safe
	mends := s.mendsEnded
	var damage error
	s.unlocked(func() {
		runs = s.env.Store.Runs(s.lane, from, budget)
		damage = s.env.Store.Damaged(s.lane.Queue)
	})
	if mends != s.mendsEnded {
		return runs, false
	}
	s.foundDamage(cmp.Or(damage, s.misfit(runs, from, safe)))
	return runs, s.damage == nil
}

// Delete discards the stream, cancels its readers, and returns how many messages it had.
func (s *Stream) Delete(only queue.Condition) (count int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count, err = s.deletable(only)
	if err != nil {
		return 0, err
	}
	s.book(queue.DeletedWithQueue, count)
	s.deleted = true
	s.schedule()
	for r := range s.readers {
		r.receiver.Cancelled()
	}
	s.stop()
	return count, nil
}

// Deletable returns what Delete would.
func (s *Stream) Deletable(only queue.Condition) (count int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deletable(only)
}

func (s *Stream) deletable(only queue.Condition) (count int64, err error) {
	count = s.count()
	switch {
	case !s.running():
		return 0, queue.ErrDeleted
	case only&queue.IfEmpty != 0 && count > 0:
		return 0, queue.ErrNotEmpty
	case only&queue.IfUnused != 0 && len(s.readers) > 0:
		return 0, queue.ErrInUse
	}
	return count, nil
}

// Stop is Close without the wait.
func (s *Stream) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.stop()
}

// Close returns when the stream has scheduled its last write and will read no more.
func (s *Stream) Close() {
	s.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.working > 0 {
		s.idle.Wait()
	}
}

func (s *Stream) stop() {
	s.stopTimer()
	for r := range s.readers {
		s.remove(r)
	}
	s.advance()
}

func (s *Stream) count() int64 { return int64(s.next-s.head) - s.lost }

func (s *Stream) book(reason queue.Reason, count int64) {
	s.activity.Book(s.parent, queue.Exit{Reason: reason}, count, s.lastNow)
}

// BookDuplicates is queue.Queue.BookDuplicates.
func (s *Stream) BookDuplicates(count int64) {
	s.update(func() { s.book(queue.Duplicate, count) })
}

// Peek returns the counts. All that is retained is ready, whoever holds it.
func (s *Stream) Peek() (queue.Status, queue.Activity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deleted {
		return queue.Status{}, s.activity.Clone()
	}
	status := queue.Status{Ready: s.count(), ReadyBytes: s.bytes, Consumers: len(s.readers), Memory: int64(s.unwrittenBytes)}
	return status, s.activity.Clone()
}

// DiskTallies says that all is on disk.
func (s *Stream) DiskTallies() queue.DiskTallies {
	s.mu.Lock()
	defer s.mu.Unlock()
	return queue.DiskTallies{Persistent: s.stored(), OnlyOnDisk: s.stored()}
}

// Oldest returns when the first message arrived, or queue.Unlimited.
func (s *Stream) Oldest() int64 {
	first, end, _ := s.Span()
	if seen, _ := s.Browse(first, end, 1); len(seen) > 0 {
		return seen[0].Arrived
	}
	return queue.Unlimited
}

// Span is queue.Queue.Span.
func (s *Stream) Span() (first, end record.Seq, count int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.head, s.safe, int64(s.safe-s.head) - s.lost
}

// Browse is queue.Queue.Browse.
func (s *Stream) Browse(from, to record.Seq, budget int) (seen []queue.Browsed, next record.Seq) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next = to
	runs, _ := s.read(max(from, s.head), budget)
	// Both ends may have moved during the read.
	first := max(from, s.head)
	end := min(to, s.safe)
	for _, r := range runs {
		for i, e := range r.Entries {
			if e.Seq >= first && e.Seq < end && r.Slots[i].State != record.Settled {
				seen = append(seen, queue.Browsed{Entry: e})
			}
		}
		next = min(to, r.Last()+1)
	}
	return seen, next
}
