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

// applied says what a group's data reflects. It is stored with that data, so a snapshot brings it.
type applied struct {
	Index, Term      uint64
	Voters, Learners []uint64
}

func (a applied) conf() *pb.ConfState { return &pb.ConfState{Voters: a.Voters, Learners: a.Learners} }

func (a applied) snapshot() *pb.Snapshot {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Index: &a.Index, Term: &a.Term, ConfState: a.conf()}}
}

// own is a replica's stored state. Its log has the entries in (Base, Last].
type own struct {
	_                  struct{} `cbor:",toarray"`
	Self               ID
	Term, Vote, Commit uint64
	Base, Last         uint64
	Terms              [][2]uint64 // the index at which each begins, from Base on
	Bytes              int64
}

// maxTailSizes covers the log of a group whose replicas are all in sync.
const maxTailSizes = 2 * syncedLag

// log implements raft.Storage. It changes when a write is scheduled, and keeps
// in memory the entries that are not applied.
type log struct {
	store *persist.Store
	group uint64
	own
	applied applied
	recent  []*pb.Entry // they end at Last
	// tailSizes has the sizes of the last few entries, by which a short log knows its size exactly.
	tailSizes []int64
	stale     bool // the store has entries of a log that was given up

	isLoaded, isUnreadable bool

	bytesRead int // from the store, in all
}

// openLog starts a founder at index 1, so that anyone else needs a snapshot. With
// an error it returns an empty log, which is good only for being removed.
func openLog(store *persist.Store, group uint64, self ID, founders []ID, stored []byte) (*log, error) {
	l := &log{store: store, group: group, own: own{Self: self}}
	damage := catchDamage(func() { l.load(founders, stored) })
	if damage != nil {
		l = &log{store: store, group: group, own: own{Self: self}}
		l.restartAt(applied{})
		l.isLoaded = true
		l.isUnreadable = true
		return l, damage
	}
	l.isLoaded = true
	return l, l.checkTrust()
}

func (l *log) load(founders []ID, stored []byte) {
	if stored != nil {
		l.must(wire.Decode(stored, &l.own))
		if data := l.store.Applied(l.group); data != nil {
			l.must(wire.Decode(data, &l.applied))
		}
	} else if slices.Contains(founders, l.Self) {
		l.applied = foundation(founders)
	}
	if term, err := l.Term(l.applied.Index); err != nil || term != l.applied.Term {
		l.restartAt(l.applied) // it is new, or a crash followed a snapshot
		l.stale = stored != nil
	}
	if l.Commit = max(l.Commit, l.applied.Index); l.own.Term < l.applied.Term {
		l.own.Term, l.Vote = l.applied.Term, 0
	}
	if l.group == persist.TopologyGroup {
		l.loadUnapplied()
	}
}

// loadUnapplied lets a replica go on from memory, whatever damage is found later.
func (l *log) loadUnapplied() {
	index := l.applied.Index
	for _, data := range l.store.ReadLog(l.group, index+1, l.Last+1, math.MaxInt) {
		e := decodeEntry(index+1, data)
		if e == nil {
			break
		}
		index++
		term, _ := l.Term(index)
		e.Term = &term
		l.recent = append(l.recent, e)
	}
	if index < l.Last {
		l.must(fmt.Errorf("it lacks entry %d", index+1))
	}
}

// foundation has a term above all that an earlier generation can have reached.
func foundation(founders []ID) applied {
	a := applied{Index: 1, Term: founders[0].generation()<<32 | 1}
	for _, id := range founders {
		a.Voters = append(a.Voters, uint64(id))
	}
	return a
}

func (l *log) restartAt(a applied) {
	l.applied, l.Base, l.Last, l.Terms, l.Bytes, l.recent, l.stale = a, a.Index, a.Index, [][2]uint64{{a.Index, a.Term}}, 0, nil, true
	l.tailSizes = nil
}

func (l *log) InitialState() (*pb.HardState, *pb.ConfState, error) {
	return &pb.HardState{Term: new(l.own.Term), Vote: new(l.Vote), Commit: new(l.Commit)}, l.applied.conf(), nil
}

func (l *log) FirstIndex() (uint64, error)     { return l.Base + 1, nil }
func (l *log) LastIndex() (uint64, error)      { return l.Last, nil }
func (l *log) Snapshot() (*pb.Snapshot, error) { return l.applied.snapshot(), nil }

func (l *log) Term(index uint64) (uint64, error) {
	if index < l.Base {
		return 0, raft.ErrCompacted
	}
	for _, t := range slices.Backward(l.Terms) {
		if t[0] <= index && index <= l.Last {
			return t[1], nil
		}
	}
	return 0, raft.ErrUnavailable
}

func (l *log) Entries(from, to, maxSize uint64) (entries []*pb.Entry, _ error) {
	if from <= l.Base {
		return nil, raft.ErrCompacted
	}
	firstRecent, size := l.Last+1-uint64(len(l.recent)), uint64(0)
	add := func(e *pb.Entry) bool {
		if size += uint64(proto.Size(e)); size > maxSize && len(entries) > 0 {
			return false
		}
		entries = append(entries, e)
		return true
	}
	for from < min(to, firstRecent) {
		stored := l.store.ReadLog(l.group, from, min(to, firstRecent), int(min(maxSize, maxMessageSize)))
		damage := l.checkTrust()
		if len(stored) == 0 {
			damage = fmt.Errorf("it lacks entry %d", from)
		}
		if damage != nil && from <= l.applied.Index {
			return nil, raft.ErrCompacted // whoever needs it gets a snapshot
		}
		l.must(damage)
		for _, data := range stored {
			e := decodeEntry(from, data)
			l.bytesRead += len(data)
			if term, _ := l.Term(from); e == nil {
				l.must(fmt.Errorf("entry %d is empty", from))
			} else if e.Term, from = &term, from+1; !add(e) {
				return entries, nil
			}
		}
	}
	for ; from < to && add(l.recent[from-firstRecent]); from++ {
	}
	return entries, nil
}

// A stored entry is its type and its data.
func decodeEntry(index uint64, data []byte) *pb.Entry {
	if len(data) == 0 {
		return nil
	}
	return &pb.Entry{Index: &index, Type: pb.EntryType(data[0]).Enum(), Data: data[1:]}
}

// extend takes entries, which may replace some, and returns what writes them.
func (l *log) extend(entries []*pb.Entry) func(persist.ReplicaWriter) {
	stale, oldLast, last := l.stale, l.Last, l.Last
	if l.stale = false; len(entries) > 0 {
		first := entries[0].GetIndex()
		l.recent = append(slices.Clip(l.recent[:len(l.recent)-min(len(l.recent), int(l.Last+1-first))]), entries...)
		l.Terms = slices.DeleteFunc(l.Terms, func(t [2]uint64) bool { return t[0] >= first })
		l.tailSizes = l.tailSizes[:max(len(l.tailSizes)-int(l.Last+1-first), 0)]
		for _, e := range entries {
			size := l.sizeOf(e)
			l.Last = e.GetIndex()
			l.Bytes += size
			l.tailSizes = append(l.tailSizes, size)
			if l.Terms[len(l.Terms)-1][1] != e.GetTerm() {
				l.Terms = append(l.Terms, [2]uint64{l.Last, e.GetTerm()})
			}
		}
		l.tailSizes = slices.Delete(l.tailSizes, 0, max(len(l.tailSizes)-maxTailSizes, 0))
		last = l.Last
	}
	return func(w persist.ReplicaWriter) {
		if stale {
			w.DropLog(l.group, 0, math.MaxUint64, 0)
		} else if last < oldLast {
			w.DropLog(l.group, last+1, oldLast+1, 0)
		}
		for _, e := range entries {
			w.PutLog(l.group, e.GetIndex(), byte(e.GetType()), e.Data, l.blobsOf(e))
		}
	}
}

// truncate gives up the entries through floor, and returns what removes them.
func (l *log) truncate(floor uint64) func(persist.ReplicaWriter) {
	from := l.Base + 1
	if floor = min(floor, l.applied.Index); floor < from {
		return func(persist.ReplicaWriter) {}
	}
	size := max(l.Bytes-l.bytesAfter(floor), 0)
	for l.Base, l.Bytes = floor, l.Bytes-size; len(l.Terms) > 1 && l.Terms[1][0] <= floor; {
		l.Terms = l.Terms[1:]
	}
	return func(w persist.ReplicaWriter) { w.DropLog(l.group, from, floor+1, size) }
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
		return int64(float64(l.Bytes) * float64(count) / float64(l.Last-l.Base))
	}
	for _, size := range l.tailSizes[len(l.tailSizes)-int(count):] {
		bytes += size
	}
	return bytes
}

// forgetApplied is for when all that was scheduled is in the store.
func (l *log) forgetApplied() {
	keep := min(len(l.recent), int(l.Last-l.applied.Index))
	l.recent = slices.Clone(l.recent[len(l.recent)-keep:])
}

// flatten applies all that the log holds, committed or not, as an entry may
// have been committed without this replica's knowing. It then removes the log.
func (l *log) flatten() func(persist.ReplicaWriter) {
	var tail []*pb.Entry
	if l.group != persist.TopologyGroup && l.applied.Index < l.Last {
		// A log that is unreadable adds nothing. Whoever flattens has accepted a loss.
		_ = catchDamage(func() { tail, _ = l.Entries(l.applied.Index+1, l.Last+1, math.MaxUint64) })
	}
	return func(w persist.ReplicaWriter) {
		for _, e := range tail {
			_, records := splitEntry(e)
			if w.Replay(l.group, records) != nil {
				break
			}
		}
		w.DropLog(l.group, 0, math.MaxUint64, l.Bytes)
		w.SetLog(l.group, nil)
		w.SetApplied(l.group, nil)
		w.Sync()
	}
}

// Flatten makes the data of every replica in a store that of a single node.
func Flatten(store *persist.Store) {
	for group, stored := range store.Logs() {
		l, _ := openLog(store, group, 0, nil, stored) // a damaged one is removed as well
		store.Write(l.flatten())
	}
}

// Applied returns the index of the last entry that a group's stored data reflects.
func Applied(store *persist.Store, group uint64) uint64 {
	var a applied
	if data := store.Applied(group); data != nil {
		(&log{store: store, group: group, isLoaded: true}).must(wire.Decode(data, &a))
	}
	return a.Index
}
