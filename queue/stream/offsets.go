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

// readPlaces needs no lock. Those that are damaged are among all.
func (s *Stream) readPlaces() (all map[string]*place, damaged []*place) {
	all = map[string]*place{}
	s.env.Store.Scan(s.offsetTable(), nil, func(name, value []byte) bool {
		next, size := binary.Uvarint(value)
		p := &place{name: string(name), next: record.Seq(next)}
		all[p.name] = p
		if size != len(value) || size == 0 {
			damaged = append(damaged, p)
		}
		return true
	})
	return all, damaged
}

// loadOffsets releases the lock to read them, the first time.
func (s *Stream) loadOffsets() {
	if s.places != nil || !s.running() {
		return
	}
	var places map[string]*place
	var damaged []*place
	replaced := false
	s.unlocked(func() {
		places, damaged = s.readPlaces()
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
			s.env.Store.Report(record.Notice{Queue: s.lane.Queue, Subject: s.parent.String(), Problem: problem})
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
	p.next = to
	if !p.dirty {
		p.dirty = true
		s.moved = append(s.moved, p)
		s.schedule()
	}
}

// collectOffsets lets no place get ahead of the messages that it was put behind:
// after a crash, others would take their offsets and be passed over.
func (s *Stream) collectOffsets(w record.Writer) {
	moved := s.moved
	s.moved = nil
	for _, p := range moved {
		p.dirty = false
		var value []byte
		if !p.forgotten {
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
		pass := h.Holder.(*pass)
		r := pass.reader
		after := record.Seq(h.Number) + 1
		if r.place != nil && r.pass == pass && !r.place.forgotten && after > r.place.next {
			s.move(r.place, after)
			s.keepUp(r)
		}
	}
	s.parent.Changed()
}

func (s *Stream) rewind(unseen []queue.Handle) {
	for _, h := range unseen {
		pass := h.Holder.(*pass)
		r := pass.reader
		seq := record.Seq(h.Number)
		if r.pass == pass && !r.gone && seq < r.next {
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
		retained := min(max(p.next, s.head), s.next)
		offsets = append(offsets, Offset{Name: p.name, Next: int64(p.next - 1), Lag: int64(s.next - retained), Readers: readers[p]})
	}
	return offsets
}

// SetOffset moves a name's place, and its readers at once. What they hold no
// longer counts. It returns when that will last.
func (s *Stream) SetOffset(name string, to Start) (existed bool, err error) {
	s.update(func() { existed, err = s.setOffset(name, to) })
	record.Sync(s.env.Journal)
	return existed, err
}

func (s *Stream) setOffset(name string, to Start) (existed bool, err error) {
	s.loadOffsets()
	start := s.find(to)
	old := s.places[name]
	switch {
	case !s.running():
		return old != nil, queue.ErrDeleted
	case old == nil && len(s.places) >= MaxNames:
		return false, ErrTooManyNames
	}
	s.replace(name, old, start)
	return old != nil, nil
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
	s.update(func() { existed, err = s.forgetOffset(name) })
	record.Sync(s.env.Journal)
	return existed, err
}

func (s *Stream) forgetOffset(name string) (existed bool, err error) {
	s.loadOffsets()
	p := s.places[name]
	if p == nil || !s.running() {
		return false, nil
	}
	for r := range s.readers {
		if r.place == p {
			return true, queue.ErrInUse
		}
	}
	p.forgotten = true
	delete(s.places, name)
	s.move(p, 0) // which has the next commit remove it
	return true, nil
}
