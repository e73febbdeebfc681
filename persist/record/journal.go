package record

// Journal makes changes last. It pulls them from their sources when a commit
// starts, so whatever happened during the last sync goes out together, and a
// message that has been settled by then is never written.
type Journal interface {
	// Schedule has s collected by the next commit, which starts within a few
	// milliseconds. A source schedules itself at most once between collections.
	Schedule(s Source)
	// Hurry starts the next commit as soon as the current one ends.
	Hurry()
	// Atomically puts all that change schedules into one commit. change must
	// not wait for a commit or call Atomically, and the caller must hold no
	// lock that a source needs.
	Atomically(change func())
}

// Source is something with changes to store. The journal makes one call at a time,
// not always from the same goroutine, and each Collect is followed by one Committed.
type Source interface {
	// Collect writes the changes, keeping to about budget bytes. A source
	// with more to write schedules itself again.
	Collect(w Writer, budget int)
	// Committed says that they are readable and, unless transient, synced. It must not call
	// Atomically, which may wait for the very goroutine that is calling it.
	Committed()
}

// Writer takes the records of one commit, and keeps none of their memory. No
// record needs a read to apply, so a replica can follow without queue logic.
type Writer interface {
	// Append stores a new run.
	Append(lane Lane, r Run)
	// Mark stores which of a run's messages are settled, returned or dead, and its new Due.
	Mark(lane Lane, run Seq, slots []Slot, due int64)
	// Drop removes a run of about size bytes.
	Drop(lane Lane, run Seq, size int)
	// Index moves a run in the due index. Never, on either side, is outside it.
	Index(lane Lane, run Seq, from, to int64)
	// Purge removes the runs in [from, to).
	Purge(lane Lane, from, to Seq)
	// ClearIndex empties the due index, and so the Waiting lane.
	ClearIndex(lane Lane)
	// Postpone stores a run in the Waiting lane, or replaces the one in its place.
	Postpone(lane Lane, r Run)
	// Release removes a run of about size bytes from the Waiting lane.
	Release(lane Lane, place Due, size int)
	// Put stores a value in a table; a nil value removes the key.
	Put(t Table, key, value []byte)
	// Clear empties a table.
	Clear(t Table)
	// Piece stores part of a large body that came from another node. The body
	// lasts while the table has its id, as 8 bytes, for a key.
	Piece(referrer Table, blob uint64, index uint32, piece []byte)
	// Reclaim is Store.Reclaim, once this commit has ended.
	Reclaim(lane Lane, from, to Seq)
	// SetLane stores a persistent lane's state.
	SetLane(s LaneState)
	// DropLane removes the state of a lane that has no runs left.
	DropLane(lane Lane)
	// Define stores a piece of topology under key; a nil value removes it.
	Define(key string, value []byte)
}

// Store gives back what has been committed. A disk that cannot be read stops
// the node, so no read returns an error. For damaged data, see Damage and Quarantine.
type Store interface {
	Quarantine
	// RaiseFormat comes before the first write that the first release would misread. It may write a file.
	RaiseFormat()
	// CommitApart commits all that the sources have, whole or after a crash not at all. It does
	// so beside the journal, which goes on meanwhile, and must have none of them.
	CommitApart(sources []Source)
	// Lanes returns the state of each of a queue's persistent lanes.
	Lanes(queue uint64) []LaneState
	// Runs returns the runs that end at from or later, in order: about budget
	// bytes of them, and at least one if there is one.
	Runs(lane Lane, from Seq, budget int) []Run
	// DueRuns returns about budget bytes of the runs that are indexed between
	// from and the time now, and the position from which to go on.
	DueRuns(lane Lane, from Due, now int64, budget int) ([]Run, Due)
	// WaitingRuns returns about budget bytes of the runs that wait between from
	// and the time until, in order, and the place of the next.
	WaitingRuns(queue uint64, from Due, until int64, budget int) ([]WaitingRun, Due)
	// Find calls use for each of the keys that a table has.
	Find(t Table, keys [][]byte, use func(index int, value []byte))
	// Scan calls use for a table's keys from the given one on, while it returns true.
	Scan(t Table, from []byte, use func(key, value []byte) bool)
	// Reclaim says that [from, to) holds no run any more, and never will.
	Reclaim(lane Lane, from, to Seq)
	// PutBlob stores a body that is not empty. The blob is pinned for the caller.
	PutBlob(body []byte) Blob
	// Pin keeps a blob until Unpin, whether or not a stored run names it. The
	// caller must know that the blob is pinned or named when it calls.
	Pin(b Blob)
	Unpin(b Blob)
}

// Sync returns once everything scheduled before it is committed.
func Sync(j Journal) {
	done := make(barrier)
	j.Atomically(func() { j.Schedule(done) })
	j.Hurry()
	<-done
}

type barrier chan struct{}

func (barrier) Collect(Writer, int) {}
func (b barrier) Committed()        { close(b) }
