package queue

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

// Letters can die faster than they leave, and under a disk alarm, or behind many
// that are untaken, they may not leave at all. Beyond a few, their runs are
// shelved: they become cold, just as a restart would leave them. The due index
// finds them again, and they then go in order of arrival.
const (
	leastKeptLetters = 512
	mostKeptLetters  = 4 * maxDying
)

// deadAt is where the due index has the runs with dead messages.
const deadAt = 1

func (q *Queue) hasColdDead() bool { return q.coldDead() > 0 }

func (q *Queue) coldDead() (count int64) {
	for _, l := range q.lanes {
		count += l.cold.Dead
	}
	return count
}

func (q *Queue) shelvedBytes() (bytes int64) {
	for _, l := range q.lanes {
		bytes += l.shelvedBytes
	}
	return bytes
}

// olderLettersOnDisk reports whether a shelved run may have to go before h.
func (q *Queue) olderLettersOnDisk(h slotRef) bool {
	for _, l := range q.lanes {
		if l.cold.Dead > 0 && l.nextDue.Before(record.Due{At: deadAt, Run: h.run.last}) {
			return true
		}
	}
	return false
}

// adoptDeath takes a dead message of a run that has just been read.
func (q *Queue) adoptDeath(h slotRef) {
	l := h.run.lane
	l.shelvedBytes = max(l.shelvedBytes-int64(h.run.slots[h.index].BodySize), 0)
	q.unsorted = true
	q.noteDeath(h)
}

// sortLetters puts those that were read back before those that died meanwhile.
func (q *Queue) sortLetters() {
	if q.unsorted {
		q.unsorted = false
		slices.SortStableFunc(q.dying[q.inFlight:], func(a, b slotRef) int { return cmp.Compare(a.run.last, b.run.last) })
	}
}

// shelveLetters must not run during a read.
func (q *Queue) shelveLetters() {
	kept := int(q.inFlight) + mostKeptLetters
	if q.lettersWait() || q.env.Budget.Pressed() {
		kept = int(q.inFlight) + q.env.Budget.keptLetters
	}
	if !q.mayShelve || len(q.dying) <= kept {
		return
	}
	q.mayShelve = false
	q.sortLetters()
	surplus := q.dying[kept:]
	letters := map[*run]int64{}
	for _, h := range surplus {
		letters[h.run]++
	}
	// From the newest on, so that no lane's list of runs moves far.
	for _, h := range slices.Backward(surplus) {
		r := h.run
		if r.gone || r.tally != (record.Tally{Dead: letters[r]}) {
			continue // it is shelved already, or has messages that must stay
		}
		q.spill(r)
		if r.clean() {
			q.shelve(r)
		}
	}
	left := slices.DeleteFunc(surplus, func(h slotRef) bool { return h.run.gone })
	if len(left) < len(surplus) {
		q.dying = slices.Clone(q.dying[:kept+len(left)])
	}
}

// shelve makes a clean run of dead messages a cold one.
func (q *Queue) shelve(r *run) {
	q.dead -= r.tally.Dead
	for _, slot := range r.slots {
		if slot.State.Dead() {
			q.deadBytes -= int64(slot.BodySize)
			r.lane.shelvedBytes += int64(slot.BodySize)
		}
	}
	r.lane.shelvedFrom = min(r.lane.shelvedFrom, r.first)
	q.makeCold(r)
}
