package link

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leveret/leveret/topology"
)

func TestPlansSettleEvenlyAndTakeNothingFromALiveNode(t *testing.T) {
	for seed := range uint64(200) {
		random, placed := rand.New(rand.NewPCG(seed, 0)), map[string]topology.Placement{}
		for range 10 {
			r, wanted := roster{takers: []string{"n"}, keepers: map[string]bool{"n": true}}, map[string]bool{}
			for _, node := range []string{"a", "b", "c"} {
				if health := random.IntN(4); health > 0 { // else it is lost
					if r.keepers[node] = health > 1; health > 1 {
						r.takers = append(r.takers, node)
					}
				}
			}
			for range random.IntN(30) {
				wanted[fmt.Sprint(random.IntN(30))] = true
			}
			for round, moves := 0, r.plan(wanted, placed); len(moves) > 0; round, moves = round+1, r.plan(wanted, placed) {
				for _, m := range moves {
					if _, live := r.keepers[m.From.Node]; round > 4 || m.From != placed[m.Link] || live && m.To != (topology.Placement{Node: m.From.Node, Leaving: true}) {
						t.Fatalf("seed %d, round %d: %+v", seed, round, m)
					}
					if placed[m.Link] = m.To; m.To.Leaving || m.To.Node == "" {
						delete(placed, m.Link)
					}
				}
			}
			loads, total := []int{}, 0
			for _, node := range r.takers {
				held := slices.DeleteFunc(slices.Collect(maps.Keys(wanted)), func(key string) bool { return placed[key].Node != node })
				loads, total = append(loads, len(held)), total+len(held)
			}
			if total != len(wanted) || len(placed) != total || slices.Max(loads)-slices.Min(loads) > 1 {
				t.Fatalf("seed %d: %d links lie as %v on %v: %v", seed, len(wanted), loads, r.takers, placed)
			}
		}
	}
}

func TestANodeThatIsBrieflyAwayKeepsItsLinks(t *testing.T) {
	r := roster{takers: []string{"a"}, keepers: map[string]bool{"b": true}}
	if moves := r.plan(map[string]bool{"1": true, "2": true}, map[string]topology.Placement{"1": {Node: "b"}, "2": {Node: "b"}}); len(moves) > 0 {
		t.Errorf("got %+v", moves)
	}
}
