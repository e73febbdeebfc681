package replica

import (
	"encoding/binary"
	"errors"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// A Raft frame is its group, the message without its entries' data, and then
// each entry's data. All but the group come after their length. Kept apart,
// the data is copied by neither end.

var errBadFrame = errors.New("a frame about a replica is cut short")

func encodeMessage(group uint64, m *pb.Message) (parts [][]byte) {
	entries := m.Entries
	m.Entries = make([]*pb.Entry, len(entries))
	for i, e := range entries {
		m.Entries[i] = &pb.Entry{Term: e.Term, Index: e.Index, Type: e.Type}
	}
	head, err := proto.Marshal(m)
	if m.Entries = entries; err != nil {
		panic(err) // a message has no field that can be invalid
	}
	parts = append(parts, protowire.AppendBytes(binary.BigEndian.AppendUint64(nil, group), head))
	for _, e := range entries {
		parts = append(parts, protowire.AppendVarint(nil, uint64(len(e.Data))), e.Data)
	}
	return parts
}

// decodeMessage takes what follows the group, and keeps it.
func decodeMessage(data []byte) (*pb.Message, error) {
	head, size := protowire.ConsumeBytes(data)
	if size < 0 {
		return nil, errBadFrame
	}
	m := new(pb.Message)
	if err := proto.Unmarshal(head, m); err != nil {
		return nil, err
	}
	for _, e := range m.Entries {
		data = data[size:]
		if e.Data, size = protowire.ConsumeBytes(data); size < 0 {
			return nil, errBadFrame
		}
	}
	return m, nil
}
