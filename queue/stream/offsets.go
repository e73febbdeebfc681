package stream

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// MaxNames is how many places a stream keeps. They are all in memory.
const MaxNames = 10_000

// ErrTooManyNames refuses a new name beyond MaxNames.
var ErrTooManyNames = errors.New("the stream keeps too many offsets")

type offsetState struct {
	places map[string]*place // nil until they are loaded
	moved  []*place
}

// place is where the readers of one name go on.
type place struct {
	name      string
	next      record.Seq
	dirty     bool
	forgotten bool
}

func (s *Stream) offsetTable() record.Table {
	return record.Table{Queue: s.lane.Queue, Name: record.ConsumerOffsets}
}

func (s *Stream) loadOffsets() {
	if s.places != nil || !s.running() {
		return
	}
	places := map[string]*place{}
	var damaged []*place
	replaced := false
	s.unlocked(func() {
		s.env.Store.Scan(s.offsetTable(), nil, func(name, value []byte) bool {
			next, n := binary.Uvarint(value)
			p := &place{name: string(name), next: record.Seq(next)}
			places[p.name] = p
			if n != len(value) || n == 0 {
				damaged = append(damaged, p)
			}
			return true
		})
		replaced = len(damaged) > 0 && s.env.Replaced()
	})
	if replaced {
		s.closed = true
		s.stop()
	}
	if s.places != nil || !s.running() {
		return
	}
	s.places = places
	for _, p := range damaged {
		s.move(p, s.head) // better to read again than to miss a message
	}
	if len(damaged) > 0 {
		problem := fmt.Sprintf("kept offsets (%d) were unreadable, and are set to the first message; the first is that of %q", len(damaged), damaged[0].name)
		s.unlocked(func() {
			s.env.Store.Report(record.Notice{Queue: s.lane.Queue, Subject: s.owner.String(), Problem: problem})
		})
	}
}

// placeFor keeps a new name's start at once, so that it misses nothing if it
// goes away before its first message. It returns nil if there is no room.
func (s *Stream) placeFor(name string, start record.Seq) *place {
	if s.places[name] == nil && len(s.places) < MaxNames {
		s.places[name] = &place{name: name}
		s.move(s.places[name], start)
		s.env.Journal.Hurry()
	}
	return s.places[name]
}

func (s *Stream) move(p *place, to record.Seq) {
	if p.next = to; !p.dirty {
		p.dirty, s.moved = true, append(s.moved, p)
		s.schedule()
	}
}

// collectOffsets lets no place get ahead of the messages that it was put behind:
// after a crash, others would take their offsets and be passed over.
func (s *Stream) collectOffsets(w record.Writer) {
	moved := s.moved
	s.moved = nil
	for _, p := range moved {
		var value []byte
		if p.dirty = false; !p.forgotten {
			next := p.next
			if next > s.written && next <= s.next && !s.deleted {
				s.move(p, next)
				next = s.written
			}
			value = binary.AppendUvarint(nil, uint64(next))
		}
		w.Put(s.offsetTable(), []byte(p.name), value)
	}
}

// Settle changes no message. An Ack moves its reader's place, if that is kept.
// A reader goes back to what it has left Unseen.
func (s *Stream) Settle(handles []queue.Handle, outcome queue.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if outcome == queue.Unseen && s.running() {
		s.rewind(handles)
	}
	if outcome != queue.Ack || !s.running() {
		return
	}
	s.activity.Acked += int64(len(handles))
	for _, h := range handles {
		pass, after := h.Holder.(*pass), record.Seq(h.Number)+1
		if r := pass.reader; r.place != nil && r.pass == pass && !r.place.forgotten && after > r.place.next {
			s.move(r.place, after)
			s.keepUp(r)
		}
	}
	s.owner.Changed()
}

func (s *Stream) rewind(unseen []queue.Handle) {
	for _, h := range unseen {
		pass, seq := h.Holder.(*pass), record.Seq(h.Number)
		if r := pass.reader; r.pass == pass && !r.gone && seq < r.next {
			r.next = seq
			s.dropAhead(r)
			s.lineUp(r)
		}
	}
	s.serveLine()
}

// keepUp moves the place of a reader whose last delivery is acknowledged over
// what its filter has passed by since.
func (s *Stream) keepUp(r *reader) {
	if p := r.place; p != nil && !r.gone && r.wants != nil && p.next >= r.pass.delivered && p.next < r.next {
		s.move(p, r.next)
	}
}

// Offset is a kept place.
type Offset struct {
	Name string
	// Next is the offset of the next message, and Lag how many lie from there on.
	Next, Lag int64
	Readers   int
}

// Offsets returns the kept places, in no order.
func (s *Stream) Offsets() []Offset {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.loadOffsets()
	readers := map[*place]int{}
	for r := range s.readers {
		readers[r.place]++
	}
	offsets := make([]Offset, 0, len(s.places))
	for _, p := range s.places {
		offsets = append(offsets, Offset{p.name, int64(p.next - 1), int64(s.next - min(max(p.next, s.head), s.next)), readers[p]})
	}
	return offsets
}

// SetOffset moves a name's place, and its readers at once. What they hold no
// longer counts. It returns when that will last.
func (s *Stream) SetOffset(name string, to Start) (existed bool, err error) {
	s.update(func() {
		s.loadOffsets()
		start := s.find(to)
		if existed = s.places[name] != nil; !s.running() {
			err = queue.ErrDeleted
		} else if old := s.places[name]; old == nil && len(s.places) >= MaxNames {
			err = ErrTooManyNames
		} else {
			s.replace(name, old, start)
		}
	})
	record.Sync(s.env.Journal)
	return existed, err
}

// replace makes a new place, so that acknowledgements from readers that have
// gone cannot move it either.
func (s *Stream) replace(name string, old *place, start record.Seq) {
	if old != nil {
		old.forgotten = true
		delete(s.places, name)
	}
	p := s.placeFor(name, start)
	for r := range s.readers {
		if old != nil && r.place == old {
			r.place = p
			s.jump(r, start)
		}
	}
}

// ForgetOffset removes a name's place, unless it has a reader. It returns when that will last.
func (s *Stream) ForgetOffset(name string) (existed bool, err error) {
	s.update(func() {
		s.loadOffsets()
		p := s.places[name]
		if existed = p != nil && s.running(); !existed {
			return
		}
		for r := range s.readers {
			if r.place == p {
				err = queue.ErrInUse
				return
			}
		}
		p.forgotten = true
		delete(s.places, name)
		s.move(p, 0)
	})
	record.Sync(s.env.Journal)
	return existed, err
}
