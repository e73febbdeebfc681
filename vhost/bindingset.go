package vhost

import "encoding/binary"

// bindingSet has bindings by their ids. It keeps only the start of an id, unless
// another binding has taken that. The zero bindingSet is empty.
type bindingSet struct {
	byStart  map[uint64]*binding
	clashing map[bindingID]*binding
}

func (id bindingID) start() uint64 { return binary.BigEndian.Uint64(id[:]) }

func (s *bindingSet) len() int { return len(s.byStart) + len(s.clashing) }

// find returns nil for what is not there.
func (s *bindingSet) find(id bindingID) *binding {
	if b := s.byStart[id.start()]; b != nil && b.id() == id {
		return b
	}
	return s.clashing[id]
}

func (s *bindingSet) add(id bindingID, b *binding) {
	if s.byStart == nil {
		s.byStart = map[uint64]*binding{}
	}
	if s.byStart[id.start()] == nil {
		s.byStart[id.start()] = b
		return
	}
	if s.clashing == nil {
		s.clashing = map[bindingID]*binding{}
	}
	s.clashing[id] = b
}

func (s *bindingSet) remove(id bindingID, b *binding) {
	if s.byStart[id.start()] == b {
		delete(s.byStart, id.start())
	} else {
		delete(s.clashing, id)
	}
	if s.len() == 0 {
		*s = bindingSet{} // a map never shrinks
	}
}

// all yields them in no order. The one in hand may be removed.
func (s *bindingSet) all(yield func(*binding) bool) {
	for _, b := range s.byStart {
		if !yield(b) {
			return
		}
	}
	for _, b := range s.clashing {
		if !yield(b) {
			return
		}
	}
}
