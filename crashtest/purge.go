package crashtest

var purging = Row{Name: "purges", Delicate: true, queues: []queue{{name: "purged", alsoLeaves: []string{"purged"}}}, clients: []session{purge("purged")}}

// bulkPurging gives the store enough bytes to excise them.
var bulkPurging = Row{
	Name: BulkRow, rarity: 12, allows: allowance{bulk: 120},
	queues:  []queue{{name: "bulk", unfed: true, alsoLeaves: []string{"purged"}}},
	clients: []session{purge("bulk")},
}

// BulkRow names the row whose purges make the store excise.
const BulkRow = "a purge of many megabytes"

func purge(name string) session {
	return func(w *worker) error { return w.purge(w.queues[name]) }
}

// purge fills a queue and purges it while holding a few messages, which must stay.
func (w *worker) purge(q *queue) error {
	if err := w.fill(q); err != nil {
		return err
	}
	held := map[*entry]bool{}
	for range w.rand.IntN(3) {
		e, _, err := w.get(q, false)
		if err != nil {
			return err
		}
		held[e] = true
	}
	var doomed []*entry
	return w.request(func() {
		q.purges++
		for _, e := range q.entries {
			// A cluster takes back what a node holds if it loses touch with it.
			if !held[e] || w.clustered {
				e.mayBeGone = true
			}
			// After a fault, an earlier connection may still hold it.
			if !held[e] && e.stored == present && w.undisturbed() {
				doomed = append(doomed, e)
			}
		}
	}, func() error {
		w.delicate()
		_, err := w.ch.QueuePurge(q.name, false)
		return err
	}, func() {
		q.purges--
		if w.vouches() {
			forget(doomed)
		}
	})
}

func (w *worker) fill(q *queue) error {
	if err := w.ch.Confirm(false); err != nil {
		return err
	}
	r := direct(q.name)
	r.bulk = q.name == "bulk"
	for more := true; more; {
		if err := w.burst(10, func() route { return r }); err != nil {
			return err
		}
		if err := w.note(func() { more = r.bulk && w.left.bulk > 0 || w.oneIn(2) }); err != nil {
			return err
		}
	}
	return nil
}
