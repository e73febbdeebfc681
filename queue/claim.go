package queue

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

// claimsAtOnce bounds what is read before any of it may leave memory again.
const claimsAtOnce = 256

// Claim holds messages that the queue's last leader had delivered, if they are
// ready. The Handle of one that is not has no Holder.
func (q *Queue) Claim(places []Place) []Handle {
	order := make([]int, len(places))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(places[a].Seq, places[b].Seq) })

	handles := make([]Handle, len(places))
	for batch := range slices.Chunk(order, claimsAtOnce) {
		x := extraction{q: q}
		for _, i := range batch {
			p := places[i]
			lane := record.Lane{Queue: q.id, Priority: p.Priority, Kind: p.Kind, Transient: !q.durable}
			x.chosen = append(x.chosen, Browsed{Entry: record.Entry{Seq: p.Seq}, lane: lane})
		}
		if !x.borrowTurn() {
			break
		}
		x.read()
		q.update(x.hold)
		for n, place := range x.places {
			// As after a Get, no consumer holds it, until one calls Assume.
			handles[batch[x.found[n]]] = Handle{run: place.run, Holder: (*consumer)(nil), Number: uint64(place.index)}
		}
		x.returnTurn()
	}
	return handles
}
