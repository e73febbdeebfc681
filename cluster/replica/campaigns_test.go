package replica

import (
	"slices"
	"testing"
)

func TestTheOrderOfFirstElections(t *testing.T) {
	const self, other ID = 1, 2
	r := &Replicas{groups: map[uint64]*group{}, posted: make(chan struct{}, 1)}
	for i, founder := range []ID{other, self, other, self, other} {
		g := &group{Replicas: r, id: uint64(i + 1), log: &log{logState: logState{Self: self}}, isUnstored: true}
		g.placement.Founders = []ID{founder}
		r.groups[g.id] = g
		g.awaitTurn()
	}
	r.groups[3].attempts = awaitedAttempts
	var waiting []uint64
	for _, id := range []uint64{5, 3, 5} {
		r.Hasten(id, func() { waiting = append(waiting, id) })
	}
	for _, task := range r.takeTasks() {
		task()
	}

	if !slices.Equal(waiting, []uint64{5, 5}) {
		t.Errorf("the clients of %v are told to wait on", waiting)
	}

	var order []uint64
	for g := r.campaigns.takeNext(); g != nil; g = r.campaigns.takeNext() {
		if !slices.Contains(order, g.id) {
			order = append(order, g.id)
		}
	}
	// Those with clients, then the node's own from the latest, then the others.
	if want := []uint64{5, 3, 4, 2, 1}; !slices.Equal(order, want) {
		t.Errorf("they campaign in the order %v, want %v", order, want)
	}
}
