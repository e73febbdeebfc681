package listing

import (
	"math/rand/v2"
	"slices"
)

// choose returns what would be entries[from:to] after a sort.
func choose(entries []entry, from, to int, reverse bool) []entry {
	if reverse {
		from, to = len(entries)-to, len(entries)-from
	}
	sortPart(entries, from, to)
	if reverse {
		slices.Reverse(entries[from:to])
	}
	return entries[from:to]
}

// sortPart is a quicksort that leaves alone what lies wholly outside
// [from, to), so a page costs time in proportion to the list's length.
func sortPart(entries []entry, from, to int) {
	for len(entries) > 1 && from < len(entries) && to > 0 {
		last := len(entries) - 1
		pivot := rand.IntN(len(entries))
		entries[pivot], entries[last] = entries[last], entries[pivot]
		less := 0
		for i := range last {
			if entries[i].compare(&entries[last]) < 0 {
				entries[i], entries[less] = entries[less], entries[i]
				less++
			}
		}
		entries[less], entries[last] = entries[last], entries[less]
		sortPart(entries[:less], from, to)
		passed := less + 1
		entries = entries[passed:]
		from -= passed
		to -= passed
	}
}
