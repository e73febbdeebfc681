package pattern

import (
	"math"
	"slices"
)

// An expression is matched from all positions of a name at once. Each part
// takes the positions that the parts before it can reach, and returns those
// that it reaches from there. Nothing is tried twice, so nothing backtracks.
type expression struct {
	root  part
	looks []lookAround // inner ones first
}

type part interface {
	// reach may reuse the memory of from, which has no position twice. In
	// reverse it returns the positions from which one of those can be reached.
	reach(m *matching, from []int, reverse bool) []int
}

// matching is one name on its way through an expression.
type matching struct {
	name []rune
	// holds says, for each look-around and position, whether it is true there.
	holds [][]bool
}

func (e *expression) matches(name string) bool {
	m := &matching{name: []rune(name)}
	for _, look := range e.looks {
		holds := slices.Repeat([]bool{look.negated}, len(m.name)+1)
		// Its body matches from wherever it can get to any position at all.
		for _, at := range look.body.reach(m, m.everywhere(), true) {
			holds[at] = !look.negated
		}
		m.holds = append(m.holds, holds)
	}
	return len(e.root.reach(m, m.everywhere(), false)) > 0
}

func (m *matching) everywhere() []int {
	all := make([]int, len(m.name)+1)
	for at := range all {
		all[at] = at
	}
	return all
}

type lookAround struct {
	body    part
	negated bool
}

// character takes one character. It goes leftwards inside a look-behind.
type character struct {
	accepts   func(rune) bool
	leftwards bool
}

func (c character) reach(m *matching, from []int, reverse bool) []int {
	to := from[:0]
	for _, at := range from {
		taken, next := at, at+1
		if c.leftwards != reverse {
			taken, next = at-1, at-1
		}
		if taken >= 0 && taken < len(m.name) && c.accepts(m.name[taken]) {
			to = append(to, next)
		}
	}
	return to
}

// assertion takes no character.
type assertion func(m *matching, at int) bool

func (holds assertion) reach(m *matching, from []int, _ bool) []int {
	return slices.DeleteFunc(from, func(at int) bool { return !holds(m, at) })
}

type sequence []part

func (s sequence) reach(m *matching, from []int, reverse bool) []int {
	for i := 0; i < len(s) && len(from) > 0; i++ {
		next := s[i]
		if reverse {
			next = s[len(s)-1-i]
		}
		from = next.reach(m, from, reverse)
	}
	return from
}

type choice struct{ first, second part }

func (c choice) reach(m *matching, from []int, reverse bool) []int {
	to := c.first.reach(m, slices.Clone(from), reverse)
	to = append(to, c.second.reach(m, from, reverse)...)
	slices.Sort(to)
	return slices.Compact(to)
}

const unbounded = math.MaxInt32

// repetition takes its body least times, and then up to more times again.
type repetition struct {
	body        part
	least, more int
}

func (r repetition) reach(m *matching, from []int, reverse bool) []int {
	for i := 0; i < r.least && len(from) > 0; i++ {
		from = r.body.reach(m, from, reverse)
	}
	if r.more == 0 || len(from) == 0 {
		return from
	}
	if r.more == 1 { // it may be inside another, which the list below would make quadratic
		return choice{sequence{}, r.body}.reach(m, from, reverse)
	}
	// Each round goes on only from the positions that are new.
	reached := make([]bool, len(m.name)+1)
	var to []int
	for round := 0; len(from) > 0; round++ {
		for _, at := range from {
			reached[at] = true
		}
		to = append(to, from...)
		if round == r.more {
			break
		}
		from = slices.DeleteFunc(r.body.reach(m, from, reverse), func(at int) bool { return reached[at] })
	}
	return to
}
