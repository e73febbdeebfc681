package replica

import (
	"encoding/binary"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
)

// This file has what a replica stores besides its group's data. No tag or order may change.

// appliedState says what a group's data reflects. It is stored with that data, so a snapshot brings it.
type appliedState struct {
	Index    uint64   `cbor:"Index"`
	Term     uint64   `cbor:"Term"`
	Voters   []uint64 `cbor:"Voters"`
	Learners []uint64 `cbor:"Learners"`
}

func (a appliedState) conf() *pb.ConfState {
	return &pb.ConfState{Voters: a.Voters, Learners: a.Learners}
}

func (a appliedState) snapshot() *pb.Snapshot {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Index: &a.Index, Term: &a.Term, ConfState: a.conf()}}
}

func appliedStateOf(snapshot *pb.Snapshot) appliedState {
	meta := snapshot.GetMetadata()
	return appliedState{Index: meta.GetIndex(), Term: meta.GetTerm(), Voters: meta.ConfState.Voters, Learners: meta.ConfState.Learners}
}

// members returns the voters and the learners.
func (a appliedState) members() (ids []ID) {
	for _, id := range slices.Concat(a.Voters, a.Learners) {
		ids = append(ids, ID(id))
	}
	return ids
}

// logState is a replica's own, and no snapshot brings it.
type logState struct {
	_    struct{} `cbor:",toarray"`
	Self ID       `cbor:"Self"`
	// These three are Raft's hard state.
	CurrentTerm uint64 `cbor:"Term"`
	Vote        uint64 `cbor:"Vote"`
	Commit      uint64 `cbor:"Commit"`
	// The log has the entries after Truncated, through Last.
	Truncated  uint64      `cbor:"Base"`
	Last       uint64      `cbor:"Last"`
	TermStarts []termStart `cbor:"Terms"` // from that of Truncated on
	Bytes      int64       `cbor:"Bytes"` // about what the entries hold of the disk
}

// termStart is the index of a term's first entry, and that term.
type termStart [2]uint64

func (s termStart) index() uint64 { return s[0] }
func (s termStart) term() uint64  { return s[1] }

// A stored entry is its type and its data. Its term is in the log's state.
func decodeEntry(index, term uint64, stored []byte) *pb.Entry {
	return &pb.Entry{Index: &index, Term: &term, Type: pb.EntryType(stored[0]).Enum(), Data: stored[1:]}
}

// The data of a normal entry begins with a truncation index, through which every
// replica may drop its log. The rest is its payload: a queue's records, or a proposal.
const truncationIndexSize = 8

// newEntry returns the data of an entry without a payload.
func newEntry() []byte { return make([]byte, truncationIndexSize) }

func setTruncationIndex(entry []byte, index uint64) { binary.BigEndian.PutUint64(entry, index) }

func splitEntry(e *pb.Entry) (truncationIndex uint64, payload []byte) {
	if e.GetType() != pb.EntryNormal || len(e.Data) < truncationIndexSize {
		return 0, nil
	}
	return binary.BigEndian.Uint64(e.Data), e.Data[truncationIndexSize:]
}
