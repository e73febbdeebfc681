package replica

import (
	"fmt"
	"math"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
)

// maxTailSizes covers the log of a group whose replicas are all in sync.
const maxTailSizes = 2 * syncedLag

// log implements raft.Storage. It changes when a write is scheduled, which is
// before the store does, so it keeps in memory the entries that are not applied.
type log struct {
	store *persist.Store
	group uint64
	logState
	// applied is how far Raft has handed over committed entries.
	applied appliedState
	// inStore is what the group's data reflects, and is stored with. It is behind applied while an effect is not written.
	inStore appliedState
	recent  []*pb.Entry // they end at Last
	// tailSizes has the sizes of the last few entries, by which a short log knows its size exactly.
	tailSizes []int64
	// hasStaleEntries says that the store has those of a log that was given up.
	hasStaleEntries bool

	isLoaded     bool
	isUnreadable bool

	bytesRead int // from the store, in all
}

// openLog takes the stored state, or nil for a new replica. With an error it may
// return an empty log, which is good only for being removed.
func openLog(store *persist.Store, group uint64, self ID, founders []ID, stored []byte) (*log, error) {
	l := &log{store: store, group: group, logState: logState{Self: self}}
	damage := catchDamage(func() { l.load(founders, stored) })
	if damage != nil {
		l = &log{store: store, group: group, logState: logState{Self: self}, isLoaded: true, isUnreadable: true}
		l.restartAt(appliedState{})
		return l, damage
	}
	l.isLoaded = true
	return l, l.checkTrust()
}

func (l *log) load(founders []ID, stored []byte) {
	if stored != nil {
		l.must(wire.Decode(stored, &l.logState))
		l.loadApplied()
	} else if slices.Contains(founders, l.Self) {
		l.applied = foundation(founders)
	}
	if term, err := l.Term(l.applied.Index); err != nil || term != l.applied.Term {
		l.restartAt(l.applied) // it is new, or a crash followed a snapshot
		l.hasStaleEntries = stored != nil
	}
	l.inStore = l.applied
	l.Commit = max(l.Commit, l.applied.Index)
	if l.CurrentTerm < l.applied.Term {
		l.CurrentTerm = l.applied.Term
		l.Vote = 0
	}
	if l.group == persist.TopologyGroup {
		l.loadUnapplied()
	}
}

func (l *log) loadApplied() {
	if data := l.store.Applied(l.group); data != nil {
		l.must(wire.Decode(data, &l.applied))
	}
}

// loadUnapplied lets a replica go on from memory, whatever damage is found later.
func (l *log) loadUnapplied() {
	next := l.applied.Index + 1
	for _, stored := range l.store.ReadLog(l.group, next, l.Last+1, math.MaxInt) {
		if len(stored) == 0 {
			break
		}
		l.recent = append(l.recent, l.decode(next, stored))
		next++
	}
	if next <= l.Last {
		l.must(fmt.Errorf("it lacks entry %d", next))
	}
}

func (l *log) decode(index uint64, stored []byte) *pb.Entry {
	term, _ := l.Term(index) // the index is within the log
	return decodeEntry(index, term, stored)
}

// foundation starts the founders at index 1, so that anyone else needs a snapshot,
// and in a term above all that an earlier generation can have reached.
func foundation(founders []ID) appliedState {
	a := appliedState{Index: 1, Term: founders[0].generation()<<32 | 1}
	for _, id := range founders {
		a.Voters = append(a.Voters, uint64(id))
	}
	return a
}

// restartAt gives up all entries, for an empty log that follows the given data.
func (l *log) restartAt(a appliedState) {
	l.applied = a
	l.hasStaleEntries = l.hasStaleEntries || l.Last > l.Truncated
	l.inStore = a
	l.Truncated = a.Index
	l.Last = a.Index
	l.TermStarts = []termStart{{a.Index, a.Term}}
	l.Bytes = 0
	l.recent = nil
	l.tailSizes = nil
}

func (l *log) InitialState() (*pb.HardState, *pb.ConfState, error) {
	return &pb.HardState{Term: new(l.CurrentTerm), Vote: new(l.Vote), Commit: new(l.Commit)}, l.applied.conf(), nil
}

func (l *log) FirstIndex() (uint64, error)     { return l.Truncated + 1, nil }
func (l *log) LastIndex() (uint64, error)      { return l.Last, nil }
func (l *log) Snapshot() (*pb.Snapshot, error) { return l.inStore.snapshot(), nil }

func (l *log) Term(index uint64) (uint64, error) {
	if index < l.Truncated {
		return 0, raft.ErrCompacted
	}
	for _, start := range slices.Backward(l.TermStarts) {
		if start.index() <= index && index <= l.Last {
			return start.term(), nil
		}
	}
	return 0, raft.ErrUnavailable
}

// entryBatch gathers entries up to a size, but always takes one.
type entryBatch struct {
	entries []*pb.Entry
	size    uint64
	maxSize uint64
}

func (b *entryBatch) add(e *pb.Entry) (fits bool) {
	b.size += uint64(proto.Size(e))
	if b.size > b.maxSize && len(b.entries) > 0 {
		return false
	}
	b.entries = append(b.entries, e)
	return true
}

func (l *log) Entries(from, to, maxSize uint64) ([]*pb.Entry, error) {
	if from <= l.Truncated {
		return nil, raft.ErrCompacted
	}
	batch := entryBatch{maxSize: maxSize}
	firstRecent := l.Last + 1 - uint64(len(l.recent))
	storedEnd := min(to, firstRecent)
	next := from
	for next < storedEnd {
		some, err := l.readStored(next, storedEnd, maxSize)
		if err != nil {
			return nil, err
		}
		for _, stored := range some {
			if len(stored) == 0 {
				l.must(fmt.Errorf("entry %d is empty", next))
			}
			l.bytesRead += len(stored)
			if fits := batch.add(l.decode(next, stored)); !fits {
				return batch.entries, nil
			}
			next++
		}
	}
	for ; next < to; next++ {
		if fits := batch.add(l.recent[next-firstRecent]); !fits {
			break
		}
	}
	return batch.entries, nil
}

// readStored returns at least one entry. It calls damaged ones compacted if they
// are applied here, so that whoever needs them gets a snapshot.
func (l *log) readStored(from, to, maxSize uint64) ([][]byte, error) {
	stored := l.store.ReadLog(l.group, from, to, int(min(maxSize, maxMessageSize)))
	damage := l.checkTrust()
	if len(stored) == 0 {
		damage = fmt.Errorf("it lacks entry %d", from)
	}
	if damage != nil && from <= l.applied.Index {
		return nil, raft.ErrCompacted
	}
	l.must(damage)
	return stored, nil
}

// extend takes entries, which may replace some, and returns what writes them.
func (l *log) extend(entries []*pb.Entry) func(persist.ReplicaWriter) {
	dropsAll := l.hasStaleEntries
	l.hasStaleEntries = false
	oldLast := l.Last
	if len(entries) > 0 {
		l.forgetFrom(entries[0].GetIndex())
		l.remember(entries)
	}
	newLast := l.Last
	return func(w persist.ReplicaWriter) {
		if dropsAll {
			w.DropLog(l.group, 0, math.MaxUint64, 0)
		} else if newLast < oldLast {
			w.DropLog(l.group, newLast+1, oldLast+1, 0)
		}
		for _, e := range entries {
			w.PutLog(l.group, e.GetIndex(), byte(e.GetType()), e.Data, l.blobsOf(e))
		}
	}
}

// forgetFrom drops from memory the entries that a new leader replaces, if any.
func (l *log) forgetFrom(index uint64) {
	count := int(l.Last + 1 - index)
	l.recent = slices.Clip(withoutLast(l.recent, count)) // Raft may still have the old array
	l.tailSizes = withoutLast(l.tailSizes, count)
	l.TermStarts = slices.DeleteFunc(l.TermStarts, func(s termStart) bool { return s.index() >= index })
}

func withoutLast[T any](list []T, count int) []T { return list[:max(len(list)-count, 0)] }

func (l *log) remember(entries []*pb.Entry) {
	l.recent = append(l.recent, entries...)
	for _, e := range entries {
		size := l.sizeOf(e)
		l.Last = e.GetIndex()
		l.Bytes += size
		l.tailSizes = append(l.tailSizes, size)
		if latest := l.TermStarts[len(l.TermStarts)-1]; latest.term() != e.GetTerm() {
			l.TermStarts = append(l.TermStarts, termStart{e.GetIndex(), e.GetTerm()})
		}
	}
	excess := max(len(l.tailSizes)-maxTailSizes, 0)
	l.tailSizes = slices.Delete(l.tailSizes, 0, excess)
}

// truncate gives up the entries through an index, as far as the data reflects them, and returns what removes them.
func (l *log) truncate(index uint64) func(persist.ReplicaWriter) {
	from := l.Truncated + 1
	through := min(index, l.inStore.Index)
	if through < from {
		return func(persist.ReplicaWriter) {}
	}
	freed := max(l.Bytes-l.bytesAfter(through), 0)
	l.Truncated = through
	l.Bytes -= freed
	for len(l.TermStarts) > 1 && l.TermStarts[1].index() <= through {
		l.TermStarts = l.TermStarts[1:]
	}
	return func(w persist.ReplicaWriter) { w.DropLog(l.group, from, through+1, freed) }
}

// sizeOf returns the disk space that an entry holds, even if others share its bodies.
func (l *log) sizeOf(e *pb.Entry) int64 {
	size := int64(len(e.Data))
	for _, blob := range l.blobsOf(e) {
		size += int64(blob.Size)
	}
	return size
}

// bytesAfter takes the entries of a long log to be of equal size.
func (l *log) bytesAfter(index uint64) (bytes int64) {
	count := l.Last - index
	if count > uint64(len(l.tailSizes)) {
		return int64(float64(l.Bytes) * float64(count) / float64(l.Last-l.Truncated))
	}
	for _, size := range l.tailSizes[len(l.tailSizes)-int(count):] {
		bytes += size
	}
	return bytes
}

// forgetApplied is for when all that was scheduled is in the store.
func (l *log) forgetApplied() {
	keep := min(len(l.recent), int(l.Last-l.applied.Index))
	if keep < len(l.recent) {
		l.recent = slices.Clone(l.recent[len(l.recent)-keep:])
	}
}

// flatten applies all that the log holds, committed or not, as an entry may
// have been committed without this replica's knowing. It then removes the log.
// The batches are those that were deferred.
func (l *log) flatten(batches [][]byte) func(persist.ReplicaWriter) {
	if l.group != persist.TopologyGroup {
		batches = append(batches, l.unappliedRecords()...)
	}
	return func(w persist.ReplicaWriter) {
		for _, records := range batches {
			_ = w.Replay(l.group, records) // whoever flattens has accepted the loss of what is unreadable
		}
		w.DropLog(l.group, 0, math.MaxUint64, l.Bytes)
		w.SetLog(l.group, nil)
		w.SetApplied(l.group, nil)
		w.Sync()
	}
}

// unappliedRecords takes all that the store has, even if it is damaged. No record needs
// an earlier one, so a lost entry costs only its own, and the queue will recount itself.
func (l *log) unappliedRecords() (batches [][]byte) {
	for next := l.applied.Index + 1; next <= l.Last; next++ { // each round ends at a gap
		for _, stored := range l.store.ReadLog(l.group, next, l.Last+1, math.MaxInt) {
			batches = append(batches, LogReader{}.Records(stored))
			next++
		}
	}
	return batches
}

// Flatten makes the data of every replica in a store that of a single node.
func Flatten(store *persist.Store) {
	for group, stored := range store.Logs() {
		l, _ := openLog(store, group, 0, nil, stored) // a damaged one is removed as well
		store.Write(l.flatten(nil))
	}
}

// Applied returns the index of the last entry that a group's stored data reflects.
func Applied(store *persist.Store, group uint64) uint64 {
	l := &log{store: store, group: group, isLoaded: true}
	l.loadApplied()
	return l.applied.Index
}
