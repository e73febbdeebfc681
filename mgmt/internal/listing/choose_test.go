package listing

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestChooseAgreesWithAFullSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for size := range 200 {
		entries := make([]entry, size)
		for i := range entries {
			entries[i] = entry{number: float64(random.IntN(3)), name: string(rune('a' + random.IntN(9))), index: i}
		}
		sorted := slices.SortedFunc(slices.Values(entries), func(a, b entry) int { return a.compare(&b) })
		from, reverse := random.IntN(size+1), size%2 == 0
		to := from + random.IntN(size-from+1)
		if reverse {
			slices.Reverse(sorted)
		}
		if got := choose(entries, from, to, reverse); !slices.Equal(got, sorted[from:to]) {
			t.Fatalf("[%d:%d] of %d, reversed %t:\n got %v\nwant %v", from, to, size, reverse, got, sorted[from:to])
		}
	}
}
