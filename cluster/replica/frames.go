package replica

import (
	"encoding/binary"
	"errors"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/leveret/leveret/cluster/mesh"
)

// This file has all that the package sends. A node of the first release reads it
// all, except where the second level is named, so no tag or order may change.

// Member is a replica as its leader sees it. Other packages send it in their frames.
type Member struct {
	_      struct{} `cbor:",toarray"`
	ID     ID
	Voter  bool
	InSync bool
	Lag    uint64 // committed entries that it lacks
}

// offer comes before a snapshot, which is the group's data as the sender has it
// by then. Raft takes one that is later than the one that it asked for.
type offer struct {
	Group   uint64       `cbor:"Group"`
	Term    uint64       `cbor:"Term"`
	From    ID           `cbor:"From"`
	To      ID           `cbor:"To"`
	Applied appliedState `cbor:"Applied"`
	// Size is about how many bytes follow. It is sent from the second level on.
	Size int64 `cbor:"Size,omitempty"`
	// Data is the whole of a small snapshot, in a SnapshotFrame.
	Data []byte `cbor:"Data,omitempty"`
}

var errBadFrame = errors.New("a frame about a replica is cut short")

// Every frame begins with its group's id, and a resignation has no more.
func encodeGroup(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }

func cutGroup(payload []byte) (id uint64, rest []byte, err error) {
	if len(payload) < 8 {
		return 0, nil, errBadFrame
	}
	return binary.BigEndian.Uint64(payload), payload[8:], nil
}

// A transfer goes on with the node that is to lead.
func encodeTransfer(group uint64, to mesh.NodeID) []byte {
	return binary.BigEndian.AppendUint16(encodeGroup(group), uint16(to))
}

func decodeTransfer(rest []byte) (to mesh.NodeID, err error) {
	if len(rest) != 2 {
		return 0, errBadFrame
	}
	return mesh.NodeID(binary.BigEndian.Uint16(rest)), nil
}

// A Raft frame goes on with the message without its entries' data, and then each
// entry's data, all after their lengths. Kept apart, the data is copied by neither end.
func encodeMessage(group uint64, m *pb.Message) (parts [][]byte) {
	entries := m.Entries
	m.Entries = make([]*pb.Entry, len(entries))
	for i, e := range entries {
		m.Entries[i] = &pb.Entry{Term: e.Term, Index: e.Index, Type: e.Type}
	}
	head, err := proto.Marshal(m)
	if err != nil {
		panic(err) // a message has no field that can be invalid
	}
	m.Entries = entries

	parts = make([][]byte, 0, 1+2*len(entries))
	parts = append(parts, protowire.AppendBytes(encodeGroup(group), head))
	for _, e := range entries {
		length := protowire.AppendVarint(nil, uint64(len(e.Data)))
		parts = append(parts, length, e.Data)
	}
	return parts
}

// decodeMessage takes what follows the group, and keeps it.
func decodeMessage(rest []byte) (*pb.Message, error) {
	head, size := protowire.ConsumeBytes(rest)
	if size < 0 {
		return nil, errBadFrame
	}
	m := new(pb.Message)
	if err := proto.Unmarshal(head, m); err != nil {
		return nil, err
	}
	for _, e := range m.Entries {
		rest = rest[size:]
		e.Data, size = protowire.ConsumeBytes(rest)
		if size < 0 {
			return nil, errBadFrame
		}
	}
	return m, nil
}
