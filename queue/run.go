package queue

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

const (
	maxRunSize = 64 << 10
	// A message that expires deep in a backlog costs a read of its whole run,
	// so messages whose deadlines lie far apart go in small ones.
	maxScatteredRunSize = 4 << 10
	scatteredMillis     = 1000
	// entryOverhead is the memory of an Entry and a Slot.
	entryOverhead = 52
)

// run is a stretch of a lane that is written, read and evicted as one.
type run struct {
	lane        *lane
	first, last record.Seq
	arrived     int64          // of the first entry
	entries     []record.Entry // nil while they are only on disk
	slots       []record.Slot
	size        int         // memory, with entries
	blob        record.Blob // pinned while the run is in memory; such a run has one entry

	tally  record.Tally
	stored record.Tally // as last written
	ready  int          // how many of its slots are
	scan   int          // no slot below it is ready

	// Lower bounds of the messages' own deadlines, or Never.
	earliest   int64 // over those ready or held
	due        int64 // over those ready; the key in Queue.timed
	latest     int64 // the highest deadline of any entry
	indexed    int64 // where the run stands in the due index
	timedIndex int   // position in Queue.timed, from 1

	open        bool // still takes entries
	unwritten   bool // waits in lane.unwritten
	written     bool // has been handed to the journal
	safe        bool // its first commit has ended
	dirty       bool // waits in Queue.dirty
	openCommits int  // commits that hold it and have not been tidied up after
	body        bodyHistory
	gone        bool      // no longer in its lane
	receipts    []Receipt // wait for its first commit
}

// slotRef names one message of a run.
type slotRef struct {
	run   *run
	index int
}

func (s slotRef) state() record.State { return s.run.slots[s.index].State }

func newRun(l *lane, first record.Entry) *run {
	return &run{
		lane: l, first: first.Seq, last: first.Seq, arrived: first.Arrived,
		earliest: record.Never, due: record.Never, indexed: record.Never,
	}
}

// takes reports whether an entry with the given deadline may join the run.
func (r *run) takes(m record.Message, deadline int64) bool {
	limit := maxRunSize
	if max(r.latest, deadline)-min(r.earliest, deadline) > scatteredMillis {
		limit = maxScatteredRunSize
	}
	return r.open && r.size+len(m) <= limit && m.Blob().ID == 0 && r.blob.ID == 0
}

// firstReady returns the index of the first ready slot. There must be one.
func (r *run) firstReady() int {
	for r.slots[r.scan].State != record.Ready {
		r.scan++
	}
	return r.scan
}

// isRepeat reports whether a consumer may have had the message before.
func (r *run) isRepeat(i int) bool {
	return r.slots[i].Returns > 0 || r.entries[i].Seq < r.lane.marks.repeats || r.entries[i].Message.Repeat()
}

// indexAt returns where the run belongs in the due index. One with dead
// messages is due at once, which is how they are found after a restart.
func (r *run) indexAt() int64 {
	switch {
	case r.tally.Dead > 0:
		return deadAt
	case r.tally.Live > 0:
		return r.earliest
	}
	return record.Never
}

// lacksEntries reports whether the run has left to the store messages that it still needs.
func (r *run) lacksEntries() bool { return r.entries == nil && !r.tally.Empty() }

// clean reports whether the store holds all that is known of the run.
func (r *run) clean() bool { return r.written && !r.dirty && r.openCommits == 0 }

// deadline returns when an entry expires by its own TTL.
func deadline(e *record.Entry) int64 { return record.Deadline(e.Arrived, e.Message.TTL()) }

// endOfLife returns when an entry expires, by its own TTL or the queue's.
func (q *Queue) endOfLife(e *record.Entry) int64 {
	return min(deadline(e), record.Deadline(e.Arrived, q.settings.MessageTTL))
}

// runList is a set of one lane's runs, in order. Runs mostly join at the back
// and leave near an end, which costs no more than a search.
type runList []*run

// maxKeptRuns is the largest empty list that is kept for reuse.
const maxKeptRuns = 8

// search returns the position of the first run that ends at seq or later.
func (list runList) search(seq record.Seq) (int, bool) {
	return slices.BinarySearchFunc(list, seq, func(r *run, seq record.Seq) int { return cmp.Compare(r.last, seq) })
}

func (list *runList) add(r *run) {
	s := *list
	if len(s) == 0 || s[len(s)-1].last < r.last {
		*list = append(s, r)
		return
	}
	i, _ := s.search(r.last)
	*list = slices.Insert(s, i, r)
}

func (list *runList) remove(r *run) {
	s := *list
	i := 0
	if s[0] != r {
		i, _ = s.search(r.last)
	}
	switch {
	case len(s) == 1 && cap(s) > maxKeptRuns:
		*list = nil
	case i < len(s)/2: // those before it are fewer to move
		copy(s[1:], s[:i])
		s[0] = nil
		*list = s[1:]
	default:
		*list = slices.Delete(s, i, i+1)
	}
}

// indexOf returns -1 if no entry has that number.
func indexOf(entries []record.Entry, seq record.Seq) int {
	i, found := slices.BinarySearchFunc(entries, seq, func(e record.Entry, seq record.Seq) int { return cmp.Compare(e.Seq, seq) })
	if !found {
		return -1
	}
	return i
}
