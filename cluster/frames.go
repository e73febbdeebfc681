package cluster

import (
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
)

// This file has what the package sends, other than proposals, which are in
// stored.go. A node of the first release reads it all, except where the second
// level is named, so no tag or number may change.

func (n *Node) receive(from mesh.NodeID, kind mesh.Kind, payload []byte) error {
	switch kind {
	case mesh.RaftFrame, mesh.ResignFrame, mesh.TransferFrame, mesh.SnapshotFrame:
		return n.replicas.Receive(from, kind, payload)
	case mesh.RequestsFrame, mesh.EventsFrame, mesh.ReportsFrame, mesh.PieceFrame:
		return n.relay.Receive(from, kind, payload)
	case mesh.LoanFrame, mesh.LoanAnswerFrame, mesh.LoanEndFrame:
		return n.bodies.Receive(from, kind, payload)
	case mesh.AppliedFrame:
		return decodeFor(n.receiveApplied, from, payload)
	case mesh.SettledFrame:
		return decodeFor(n.receiveSettled, from, payload)
	case mesh.CallFrame:
		return decodeFor(n.receiveCall, from, payload)
	case mesh.AnswerFrame:
		return decodeFor(n.receiveAnswer, from, payload)
	case mesh.ReplyFrame:
		return decodeFor(n.receiveDirectReply, from, payload)
	case mesh.AlarmsFrame:
		return decodeFor(n.receiveAlarms, from, payload)
	case mesh.PromiseCountFrame:
		return decodeFor(n.receivePromiseCount, from, payload)
	case mesh.LevelFrame:
		return n.receiveLevel(payload)
	}
	return nil // it is of a later release
}

func decodeFor[Frame any](receive func(mesh.NodeID, Frame), from mesh.NodeID, payload []byte) error {
	var f Frame
	if err := wire.Decode(payload, &f); err != nil {
		return err
	}
	receive(from, f)
	return nil
}

// progress tells the topology's leader how far a node has applied the log, or
// tells the others how far the leader finds it settled.
type progress struct {
	Index    uint64           `cbor:"Index"`
	Replicas []replica.Member `cbor:"Group,omitempty"` // the topology's, from its leader
}

// call asks another node to send its reports or, with an Address, whether a client
// there waits for direct replies at it. The answer has only the Number and HasReplier.
type call struct {
	Number     uint64 `cbor:"Number"`
	VHost      string `cbor:"VHost"`
	Address    string `cbor:"Address"`
	HasReplier bool   `cbor:"Yes"`
}

// directReply is a message for amq.rabbitmq.reply-to.
type directReply struct {
	VHost   string         `cbor:"VHost"`
	Address string         `cbor:"Address"`
	Message record.Message `cbor:"Message"`
}

// enquiry begins a connection that is ForJoining. An empty one only asks for the answer.
type enquiry struct {
	Join  *joining        `cbor:"Join"`
	Renew *renewalRequest `cbor:"Renew,omitempty"` // from the second level on
}

type renewalRequest struct {
	renewal
	// Start is what a member that starts has stored, unless that is in doubt.
	Start *mesh.PromiseCount `cbor:"Start,omitempty"`
	// ByName says that the asker has lost its identity, and knows no more than its name.
	ByName bool `cbor:"ByName,omitempty"`
}

type enquiryAnswer struct {
	// Instance and Has are from a node that is in no cluster. The first is
	// random, and tells a node which of its peers' addresses is its own.
	Instance string    `cbor:"Instance"`
	Cluster  string    `cbor:"Cluster"` // empty if it is in none
	Has      ownedData `cbor:"Has"`
	// Name is from one that has a Discovery, by which nodes may know each other at different addresses.
	Name string `cbor:"Name,omitempty"`

	LastNode mesh.NodeID `cbor:"LastNode"`
	Refusal  string      `cbor:"Refusal"`
	Final    bool        `cbor:"Final"` // asking again will not help
	Joined   *identity   `cbor:"Joined"`

	// These are for a renewal, from the second level on.
	Members  []Member `cbor:"Members,omitempty"`
	Renewed  bool     `cbor:"Renewed,omitempty"`
	Outdated bool     `cbor:"Outdated,omitempty"`

	address string // that was asked
}

// ownedData is what a node has that is in no cluster. The one that has most founds it.
type ownedData int

const (
	hasNothing     ownedData = 0
	hasDefinitions ownedData = 1
	hasQueues      ownedData = 2
)

// conditionRequest begins a connection that is ForVerifying, from the second level
// on. Its answer is a condition. Unless it is Thorough, nothing is read for that.
type conditionRequest struct {
	Queue    uint64 `cbor:"Queue"`
	Thorough bool   `cbor:"Thorough"`
}
