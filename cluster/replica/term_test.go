package replica

import (
	"testing"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// A Term uses a batch again once it is proposed. Raft's docs do not promise that this is safe.
func TestRaftTakesACopyOfAProposal(t *testing.T) {
	storage := raft.NewMemoryStorage()
	if err := storage.ApplySnapshot(foundation([]ID{1}).snapshot()); err != nil {
		t.Fatal(err)
	}
	node, err := raft.NewRawNode(&raft.Config{ID: 1, Storage: storage, ElectionTick: 2, HeartbeatTick: 1, MaxInflightMsgs: 1, Applied: 1})
	if err != nil {
		t.Fatal(err)
	}
	var entries []*pb.Entry
	store := func(err error) {
		for err == nil && node.HasReady() {
			rd := node.Ready()
			entries = append(entries, rd.Entries...)
			err = storage.Append(rd.Entries)
			node.Advance(rd)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	store(node.Campaign())
	proposal := []byte("paid")
	err = node.Propose(proposal)
	copy(proposal, "void")
	store(err)
	if got := string(entries[len(entries)-1].Data); got != "paid" {
		t.Errorf("the log has %q", got)
	}
}
