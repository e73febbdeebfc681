package stream

import (
	"time"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

const (
	trimReadSize = 1 << 20
	// maxTrimmed stops the trimming from outrunning the commits.
	maxTrimmed = 1024
	// reclaimStep is how much is dropped before the store is told where.
	reclaimStep = 16 << 20
	// The shortest wait lets a steady trickle of expiries share commits.
	minTimerMillis = 250
	maxTimerMillis = 60 * 60 * 1000
)

// Retention is exact, message by message. It goes by outlines of the first
// runs, which are read when they are needed.
type retentionState struct {
	outlines  []*outline
	outlining bool
	trimmed   []*outline // changed since the last collection
	// lost counts the numbers between head and next whose messages were damaged.
	lost int64

	vacated   int        // about the bytes that were dropped since the store was last told
	dropped   record.Seq // above the runs whose drop is collected
	reclaimed record.Seq // above those that the store has been told of

	timerAt     int64
	cancelTimer func() bool
}

// outline is a run without its messages. Its numbers have no gaps.
type outline struct {
	first   record.Seq
	slots   []record.Slot
	arrived []int64
	size    int
	blob    record.Blob
	dirty   bool
}

func (o *outline) end() record.Seq { return o.first + record.Seq(len(o.slots)) }

func outlineOf(r record.Run) *outline {
	o := &outline{first: r.Entries[0].Seq, slots: r.Slots, arrived: make([]int64, len(r.Entries)), size: r.EntriesSize()}
	for i, e := range r.Entries {
		o.arrived[i] = e.Arrived
	}
	if m := r.Entries[0].Message; m != nil {
		o.blob = m.Blob()
	}
	return o
}

// tooLong spares the newest message, however large.
func (s *Stream) tooLong() bool { return s.bytes > s.settings.MaxBytes && s.head+1 < s.next }

// trim drops from the head what is too old or too much, as far as it has outlines.
func (s *Stream) trim() {
	ages := s.settings.MessageTTL != queue.Unlimited
	if !ages && !s.tooLong() || s.mending {
		return
	}
	oldest := s.now() - s.settings.MessageTTL
	for len(s.outlines) > 0 && len(s.trimmed) < maxTrimmed {
		o := s.outlines[0]
		if s.head < o.first {
			s.skipLost(o.first)
		}
		i := s.head - o.first
		if o.arrived[i] >= oldest && !s.tooLong() {
			s.wakeIn(o.arrived[i] - oldest)
			return
		}
		reason := queue.OverLength
		if o.arrived[i] < oldest {
			reason = queue.Expired
		}
		s.dropFirst(o, &o.slots[i], reason)
	}
	if len(s.outlines) == 0 && s.head < s.safe && !s.outlining {
		s.outlining = true
		go s.update(s.readOutlines)
	}
}

// skipLost moves the head over numbers whose messages were damaged.
func (s *Stream) skipLost(to record.Seq) {
	s.lost -= int64(to - s.head)
	s.head = to
}

func (s *Stream) dropFirst(o *outline, slot *record.Slot, reason queue.Reason) {
	if slot.State == record.Settled {
		s.lost--
	} else {
		s.bytes -= int64(slot.BodySize)
		s.book(reason, 1)
	}
	slot.State = record.Settled
	s.head++
	if s.head == o.end() {
		s.outlines[0] = nil
		s.outlines = s.outlines[1:]
	}
	if !o.dirty {
		o.dirty = true
		s.trimmed = append(s.trimmed, o)
		s.schedule()
	}
}

// readOutlines releases the lock to read.
func (s *Stream) readOutlines() {
	// Until something has gone, this may be a first look at one that is not due for years.
	budget := min(s.vacated, trimReadSize)
	safe := s.safe
	runs, sound := s.read(s.head, budget)
	s.outlining = false
	if !sound {
		return
	}
	for _, r := range runs {
		if r.Last() < s.safe {
			s.outlines = append(s.outlines, outlineOf(r))
		}
	}
	if len(s.outlines) == 0 && s.running() {
		s.skipLost(safe)
	}
}

func (s *Stream) collectTrimmed(w record.Writer) (changed bool) {
	for _, o := range s.trimmed {
		o.dirty = false
		if s.head < o.end() {
			w.Mark(s.lane, o.end()-1, o.slots, record.Never)
			continue
		}
		if o.blob.ID != 0 {
			s.env.Store.Pin(o.blob) // its release has the store look for other referrers
			s.unpin = append(s.unpin, o.blob)
		}
		w.Drop(s.lane, o.end()-1, o.size)
		s.vacated += o.size
		s.dropped = o.end()
	}
	changed = len(s.trimmed) > 0
	s.trimmed = nil
	return changed
}

func (s *Stream) reclaim() {
	if s.vacated >= reclaimStep+trimReadSize && !s.deleted {
		s.env.Store.Reclaim(s.lane, s.reclaimed, s.dropped)
		s.vacated = trimReadSize // which keeps the reads of outlines at their full size
		s.reclaimed = s.dropped
	}
}

func (s *Stream) wakeIn(millis int64) {
	if s.settings.MessageTTL == queue.Unlimited {
		return
	}
	wait := max(min(millis, maxTimerMillis)+1, minTimerMillis)
	at := s.lastNow + wait
	if s.cancelTimer != nil && s.timerAt <= at {
		return
	}
	s.stopTimer()
	s.timerAt = at
	s.cancelTimer = s.env.Clock.AfterFunc(time.UnixMilli(s.lastNow), time.Duration(wait)*time.Millisecond, func() { s.wake(at) })
}

// wake takes the lock.
func (s *Stream) wake(at int64) {
	s.update(func() {
		if s.timerAt == at { // or else another timer has been set since
			s.stopTimer()
		}
	})
}

func (s *Stream) stopTimer() {
	if s.cancelTimer != nil {
		s.cancelTimer()
		s.cancelTimer = nil
	}
}
