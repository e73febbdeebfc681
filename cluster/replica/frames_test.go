package replica

import (
	"slices"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

func TestAMessageCrossesWholeOrNotAtAll(t *testing.T) {
	want := &pb.Message{Type: pb.MsgApp.Enum(), To: new(uint64(2)), Entries: []*pb.Entry{
		{Index: new(uint64(5)), Term: new(uint64(3)), Data: []byte("records")},
		{Index: new(uint64(6)), Term: new(uint64(3)), Type: pb.EntryConfChange.Enum(), Data: make([]byte, 200)},
	}}
	frame := slices.Concat(encodeMessage(7, want)...)[8:]
	if got, err := decodeMessage(frame); err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for size := range frame {
		if _, err := decodeMessage(frame[:size]); err == nil {
			t.Errorf("it is taken when cut to %d bytes", size)
		}
	}
}
