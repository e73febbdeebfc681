// Package ordered has a set that keeps its members in order of arrival.
package ordered

import "slices"

// Up to this many members, a search is quicker than a map.
const smallSet = 16

// Set keeps its memory when it is reset. The zero Set is empty.
type Set[T comparable] struct {
	members []T
	index   map[T]int // empty while the set is small
}

// Members returns them in order. The slice is the set's own, and lasts until the next change.
func (s *Set[T]) Members() []T { return s.members }

// Len returns how many members there are.
func (s *Set[T]) Len() int { return len(s.members) }

// Has reports whether member is one.
func (s *Set[T]) Has(member T) bool { return s.find(member) >= 0 }

// find returns a member's position, or -1.
func (s *Set[T]) find(member T) int {
	if len(s.members) <= smallSet {
		return slices.Index(s.members, member)
	}
	if i, found := s.index[member]; found {
		return i
	}
	return -1
}

// Add returns the member's position, whether or not it is new.
func (s *Set[T]) Add(member T) int {
	if i := s.find(member); i >= 0 {
		return i
	}
	s.members = append(s.members, member)
	if len(s.members) > smallSet {
		s.extendIndex()
	}
	return len(s.members) - 1
}

func (s *Set[T]) extendIndex() {
	if s.index == nil {
		s.index = map[T]int{}
	}
	for i := len(s.index); i < len(s.members); i++ {
		s.index[s.members[i]] = i
	}
}

// Reset empties the set.
func (s *Set[T]) Reset() {
	s.members = s.members[:0]
	if len(s.index) > 0 {
		clear(s.index)
	}
}
