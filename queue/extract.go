package queue

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

// Extract takes out messages that one Browse or BrowseDelayed returned, in the
// order given there. Those that are still ready or delayed are offered to
// move, by their indexes and inside Journal.Atomically, so what it does with
// them is in the commit that removes them. Those for which it returns false
// stay as they were, and the others leave for the given reason. Extract returns when that commit is safe.
func (q *Queue) Extract(chosen []Browsed, reason Reason, move func(found []int) (gone []bool)) error {
	x := extraction{q: q, chosen: chosen}
	x.begin()
	defer x.end()
	if !x.borrowTurn() {
		return ErrDeleted
	}
	x.read()
	q.update(x.hold)
	// The move may wait for a target that waits for a read of this queue, such as the queue itself.
	x.returnTurn()
	if len(x.found) > 0 {
		q.env.Journal.Atomically(func() {
			gone := move(x.found)
			q.update(func() { x.settle(gone, Exit{Reason: reason}) })
		})
		record.Sync(q.env.Journal) // until then, a release would read what was taken out
	}
	return nil
}

// extraction has the queue's turn to read until it holds its messages, so no stored
// run leaves memory. A delayed one cannot be held, so nothing is released until its end.
type extraction struct {
	q          *Queue
	chosen     []Browsed
	generation uint64
	onDisk     []Browsed

	stored  map[record.Lane][]record.Run
	waiting []record.WaitingRun
	damage  error

	found  []int
	places []slotRef // for each of found; a delayed message has no run
	pinned []record.Blob
}

func (x *extraction) begin() {
	q := x.q
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.extracting {
		q.awaitProgress()
	}
	q.extracting = true
}

func (x *extraction) end() {
	for _, blob := range x.pinned {
		x.q.env.Store.Unpin(blob)
	}
	x.q.update(func() {
		x.q.extracting = false
		x.q.madeProgress()
	})
}

func (x *extraction) borrowTurn() bool {
	q := x.q
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.borrowers++; q.reading || q.purging && !q.closed; {
		q.awaitProgress()
	}
	if q.stopped() {
		q.borrowers--
		return false
	}
	q.reading, x.generation = true, q.generation
	for _, s := range x.chosen {
		if s.Due != 0 {
			x.onDisk = append(x.onDisk, s)
		} else if l, r := q.locate(s); r == nil && s.Seq >= l.known || r != nil && r.entries == nil {
			x.onDisk = append(x.onDisk, s)
		}
	}
	return true
}

func (x *extraction) returnTurn() {
	x.q.update(func() {
		x.q.borrowers--
		x.q.endRead()
	})
}

// locate returns a nil run unless the message's is in memory.
func (q *Queue) locate(s Browsed) (*lane, *run) {
	l := q.laneFor(s.lane.Priority, s.lane.Kind, s.lane.Transient)
	if i, _ := l.runs.search(s.Seq); i < len(l.runs) && l.runs[i].first <= s.Seq {
		return l, l.runs[i]
	}
	return l, nil
}

func (x *extraction) read() {
	x.stored = map[record.Lane][]record.Run{}
	defer func() { x.damage = x.q.env.Store.Damaged(x.q.id) }()
	for _, s := range x.onDisk {
		place, runs := record.Due{At: s.Due, Run: s.Seq}, x.stored[s.lane]
		if s.Due == 0 && (len(runs) == 0 || runs[len(runs)-1].Last() < s.Seq) {
			x.stored[s.lane] = append(runs, x.q.env.Store.Runs(s.lane, s.Seq, 1)...)
		} else if n := len(x.waiting); s.Due != 0 && (n == 0 || x.waiting[n-1].Place().Before(place)) {
			found, _ := x.q.env.Store.WaitingRuns(x.q.id, place, s.Due, 1)
			x.waiting = append(x.waiting, found...)
		}
	}
}

func (x *extraction) hold() {
	q := x.q
	q.foundDamage(x.damage)
	for _, r := range x.waiting {
		if r.Damage != nil {
			q.foundDamage(r.Damage.Cause)
		}
	}
	if x.generation != q.generation || q.closed || q.isDamaged() {
		return
	}
	for id, runs := range x.stored {
		for _, r := range runs {
			q.adopt(q.laneFor(id.Priority, id.Kind, id.Transient), r)
		}
	}
	for n, s := range x.chosen {
		var place slotRef
		if s.Due != 0 {
			if _, place.index = x.findWaiting(s); place.index < 0 {
				continue
			}
		} else if _, place.run = q.locate(s); place.run == nil {
			continue
		} else if place.index = indexOf(place.run.entries, s.Seq); place.index < 0 || place.state() != record.Ready {
			continue
		} else {
			q.setState(place.run, place.index, record.Held)
		}
		x.found, x.places = append(x.found, n), append(x.places, place)
		if s.Message != nil && s.Message.Blob().ID != 0 {
			q.env.Store.Pin(s.Message.Blob())
			x.pinned = append(x.pinned, s.Message.Blob())
		}
	}
}

// findWaiting returns an index below 0 if the message waits no longer.
func (x *extraction) findWaiting(s Browsed) (run, index int) {
	run, _ = slices.BinarySearchFunc(x.waiting, record.Due{At: s.Due, Run: s.Seq}, func(r record.WaitingRun, place record.Due) int {
		if r.Place().Before(place) {
			return -1
		}
		return 1
	})
	if run == len(x.waiting) || x.waiting[run].Place().Before(x.q.waiting.next) {
		return run, -1
	}
	if index = indexOf(x.waiting[run].Entries, s.Seq); index >= 0 && x.waiting[run].Slots[index].State == record.Settled {
		return run, -1
	}
	return run, index
}

func indexOf(entries []record.Entry, seq record.Seq) int {
	if i, found := slices.BinarySearchFunc(entries, seq, func(e record.Entry, seq record.Seq) int { return int(e.Seq - seq) }); found {
		return i
	}
	return -1
}

func (x *extraction) settle(gone []bool, exit Exit) {
	q, lastChanged := x.q, -1
	for n, place := range x.places {
		switch {
		case q.deleted:
		case place.run != nil && gone[n]:
			q.leave(place.run, place.index, exit)
		case place.run != nil:
			q.makeReady(place.run, place.index)
		case gone[n] && x.generation == q.generation:
			run, _ := x.findWaiting(x.chosen[x.found[n]])
			q.takeFromWaiting(x.waiting[run], place.index)
			q.book(exit, 1)
			if x.waiting[run].Entries[place.index].Message = nil; run != lastChanged {
				q.waitingChanged(x.waiting[run])
			}
			lastChanged = run
		}
	}
}

// Claim holds messages that the queue's last leader had delivered, if they are
// ready. The Handle of one that is not has no Holder.
func (q *Queue) Claim(places []Place) []Handle {
	handles, order := make([]Handle, len(places)), make([]int, len(places))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(places[a].Seq, places[b].Seq) })
	for batch := range slices.Chunk(order, claimsAtOnce) {
		x := extraction{q: q}
		for _, i := range batch {
			p := places[i]
			x.chosen = append(x.chosen, Browsed{
				Entry: record.Entry{Seq: p.Seq}, lane: record.Lane{Queue: q.id, Priority: p.Priority, Kind: p.Kind, Transient: !q.durable},
			})
		}
		if !x.borrowTurn() {
			break
		}
		x.read()
		q.update(x.hold)
		for n, place := range x.places {
			handles[batch[x.found[n]]] = Handle{run: place.run, Holder: (*consumer)(nil), Number: uint64(place.index)}
		}
		x.returnTurn()
	}
	return handles
}

// claimsAtOnce bounds what is read before any of it may leave memory again.
const claimsAtOnce = 256
