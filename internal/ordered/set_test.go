package ordered

import "testing"

func TestMembersKeepTheirPlacesAtAnySize(t *testing.T) {
	var s Set[int]
	for _, size := range []int{3 * smallSet, smallSet, smallSet + 1} {
		s.Reset()
		for i := range 2 * size {
			member := size + i%size
			if had, place := s.Has(member), s.Add(member); had != (i >= size) || place != i%size || s.Members()[place] != member {
				t.Fatalf("in a set of %d, step %d finds %t, and gives the place %d", size, i, had, place)
			}
		}
	}
}
