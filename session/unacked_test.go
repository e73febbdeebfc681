package session

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestUnackedListAgreesWithASlice(t *testing.T) {
	tags := func(list []unacked) (tags []uint64) {
		for _, u := range list {
			tags = append(tags, u.tag)
		}
		return tags
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var list unackedList
		var model []uint64
		var last uint64
		for range 500 {
			if random.IntN(5) < 3 {
				last += 1 + random.Uint64N(2) // a no-ack delivery leaves a gap
				list.add(unacked{tag: last, consumer: &Consumer{}})
				model = append(model, last)
				continue
			}
			tag, multiple := last+1-min(random.Uint64N(20), last+1), random.IntN(8) == 0
			taken, known := list.take(tag, multiple, nil)
			i, wantKnown := slices.BinarySearch(model, tag)
			from, to := i, i
			switch {
			case tag == 0 && multiple:
				from, to, wantKnown = 0, len(model), true
			case wantKnown && multiple:
				from, to = 0, i+1
			case wantKnown:
				to = i + 1
			}
			if known != wantKnown || !slices.Equal(tags(taken), model[from:to]) {
				t.Fatalf("seed %d: take(%d, %t) = %v, %t from %v", seed, tag, multiple, tags(taken), known, model)
			}
			if random.IntN(4) == 0 {
				list.restore(taken)
			} else {
				model = slices.Delete(model, from, to)
			}
		}
		if got := tags(list.takeAll(nil)); !slices.Equal(got, model) {
			t.Fatalf("seed %d: %v are left, want %v", seed, got, model)
		}
	}
}

func TestOneStuckDeliveryKeepsTheListShort(t *testing.T) {
	var list unackedList
	for tag := uint64(1); tag <= 10_000; tag++ {
		if list.add(unacked{tag: tag, consumer: &Consumer{}}); tag > 1 {
			list.take(tag, false, nil)
		}
	}
	if list.live != 1 || cap(list.all) > 8 {
		t.Errorf("%d deliveries take room for %d", list.live, cap(list.all))
	}
}

func TestListShrinksAroundAStuckDelivery(t *testing.T) {
	const count = 100_000
	var list unackedList
	for tag := uint64(1); tag <= count; tag++ {
		list.add(unacked{tag: tag, consumer: &Consumer{}})
	}
	list.take(count-1, true, nil)
	if cap(list.all) > maxKeptUnacked {
		t.Errorf("one delivery takes room for %d", cap(list.all))
	}
	if _, known := list.take(count, false, nil); !known {
		t.Error("the last delivery is forgotten")
	}
}
