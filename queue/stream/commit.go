package stream

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

type commitState struct {
	unwritten, committing []*chunk
	unwrittenBytes        int   // in memory
	unwrittenBodies       int64 // their part of the stream's bytes
	scheduled             bool
	relief                chan struct{}
	unpin                 []record.Blob // once the commit in progress has ended
}

// chunk is a run in memory. Once collected it never changes, so readers share it.
type chunk struct {
	entries  []record.Entry
	size     int
	bodies   int64
	hasBlob  bool // then it has one entry
	receipts []queue.Receipt
	// unchecked says that it came from the store, and its large body has not been read since.
	unchecked bool
}

func (c *chunk) end() record.Seq { return c.entries[len(c.entries)-1].Seq + 1 }

// Append is queue.Queue.Append. Every message lasts, and none is refused.
func (s *Stream) Append(messages []record.Message, receipt queue.Receipt) (queue.Appended, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.append(messages, receipt)
}

// Offer is Append for messages that stay elsewhere if they are refused. It refuses
// those that would take the stream over its size, and so push others out.
func (s *Stream) Offer(messages []record.Message) (queue.Appended, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var fitting []record.Message
	var refused []int
	room := s.settings.MaxBytes - s.bytes
	for i, m := range messages {
		if size := int64(m.BodySize()); size <= room {
			room -= size
			fitting = append(fitting, m)
		} else {
			refused = append(refused, i)
		}
	}
	result, err := s.append(fitting, nil)
	result.Refused = refused
	return result, err
}

func (s *Stream) append(messages []record.Message, receipt queue.Receipt) (result queue.Appended, err error) {
	if s.deleted {
		return result, queue.ErrDeleted
	}
	now := s.now()
	before := s.unwrittenBytes
	for i, m := range messages {
		s.add(m, now, len(messages)-i)
	}
	if receipt != nil && len(messages) > 0 {
		last := s.unwritten[len(s.unwritten)-1] // chunks are committed in order
		receipt.Hold()
		last.receipts = append(last.receipts, receipt)
	}
	s.env.Budget.Charge(s.unwrittenBytes - before)
	s.activity.Published += int64(len(messages))
	s.schedule()
	s.env.Journal.Hurry()
	s.parent.Changed()
	if s.congested() {
		if s.relief == nil {
			s.relief = make(chan struct{})
		}
		result.Congested = s.relief
	}
	return result, nil
}

// add puts m at the end. Up to coming messages are likely to follow.
func (s *Stream) add(m record.Message, now int64, coming int) {
	if m.TTL() != record.Never {
		m = m.WithTTL(record.Never) // a stored deadline needs a place in the due index
	}
	size := len(m) + entryOverhead
	body := int64(m.BodySize())
	c := s.chunkFor(m, coming)
	c.entries = append(c.entries, record.Entry{Seq: s.next, Arrived: now, Message: m})
	c.size += size
	c.bodies += body
	s.next++
	s.bytes += body
	s.unwrittenBytes += size
	s.unwrittenBodies += body
}

// chunkFor returns the last chunk, or a new one if that has no room for m.
func (s *Stream) chunkFor(m record.Message, coming int) *chunk {
	blob := m.Blob()
	if len(s.unwritten) > 0 && blob.ID == 0 {
		last := s.unwritten[len(s.unwritten)-1]
		if !last.hasBlob && last.size+len(m) <= maxRunSize {
			return last
		}
	}
	capacity := min(coming, maxRunSize/(len(m)+entryOverhead)+1)
	c := &chunk{entries: make([]record.Entry, 0, capacity), hasBlob: blob.ID != 0}
	if c.hasBlob {
		s.env.Store.Pin(blob)
	}
	s.unwritten = append(s.unwritten, c)
	return c
}

func (s *Stream) congested() bool {
	return s.running() && (s.unwrittenBytes > maxUnwrittenBytes || s.unwrittenBytes > 0 && s.env.Budget.Pressed())
}

func (s *Stream) schedule() {
	if !s.scheduled {
		s.scheduled = true
		s.env.Journal.Schedule((*source)(s))
	}
}

// stored counts what has been handed to the journal.
func (s *Stream) stored() record.Tally {
	return record.Tally{Live: int64(s.written-s.head) - s.lost, Bytes: s.bytes - s.unwrittenBodies}
}

func (s *Stream) state() record.LaneState {
	return record.LaneState{Lane: s.lane, Head: s.head, End: s.written, Tally: s.stored()}
}

// source is a Stream as its journal sees it.
type source Stream

func (src *source) Collect(w record.Writer, budget int) {
	s := (*Stream)(src)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduled = false
	s.collectMends(w)
	trimmed := s.collectTrimmed(w)
	before := s.written
	for len(s.unwritten) > 0 && (budget > 0 || s.deleted) {
		budget -= s.collectChunk(w)
	}
	if len(s.unwritten) > 0 {
		s.schedule()
		s.env.Journal.Hurry()
	}
	s.collectOffsets(w)
	switch {
	case s.deleted:
		w.Purge(s.lane, 0, s.written)
		w.DropLane(s.lane)
		w.Clear(s.offsetTable())
	case trimmed || s.written != before:
		w.SetLane(s.state())
	}
	s.advance()
}

// collectChunk takes the first that is unwritten. That of a deleted stream only waits for the commit.
func (s *Stream) collectChunk(w record.Writer) (size int) {
	c := s.unwritten[0]
	s.unwritten[0] = nil
	s.unwritten = s.unwritten[1:]
	s.unwrittenBytes -= c.size
	s.unwrittenBodies -= c.bodies
	s.env.Budget.Charge(-c.size)
	s.committing = append(s.committing, c)
	if !s.deleted {
		w.Append(s.lane, record.Run{Entries: c.entries, Due: record.Never})
		s.written = c.end()
		s.activity.Written += int64(len(c.entries))
	}
	if c.hasBlob {
		s.unpin = append(s.unpin, c.entries[0].Message.Blob())
	}
	return c.size
}

func (src *source) Committed() {
	s := (*Stream)(src)
	s.mu.Lock()
	committed := s.committing
	s.committing = nil
	s.offerToReaders(committed)
	s.safe = s.written
	s.reclaim()
	for _, blob := range s.unpin {
		s.env.Store.Unpin(blob)
	}
	s.unpin = nil
	s.advance()
	s.mu.Unlock()

	for _, c := range committed {
		for _, r := range c.receipts {
			r.Release()
		}
	}
}
