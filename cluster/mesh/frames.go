package mesh

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/leveret/leveret/internal/wire"
)

// This file has what crosses the network. A node of the first release reads it
// all, except where the second level is named, so no tag or number may change.
//
// Everything is sent after its length, in four bytes. A connection begins with a
// greeting and its answer. On a peer connection, each frame after those is a Kind
// and a payload, and an empty one is a heartbeat.
const (
	lengthSize = 4
	// maxFrame holds the largest import.
	maxFrame = 1 << 30
	// maxValue bounds what Receive takes, also from a stranger.
	maxValue = 1 << 20
)

// Kind tells the frames of a peer connection apart.
type Kind uint8

// The kinds of the first level, by the package that takes them.
const (
	// Package replica.
	RaftFrame     Kind = 1
	ResignFrame   Kind = 2
	TransferFrame Kind = 3

	// Package relay.
	RequestsFrame Kind = 4
	EventsFrame   Kind = 5
	ReportsFrame  Kind = 6
	PieceFrame    Kind = 7

	// Package cluster.
	ReplyFrame   Kind = 8
	AppliedFrame Kind = 9
	SettledFrame Kind = 10
	CallFrame    Kind = 11
	AnswerFrame  Kind = 12
	AlarmsFrame  Kind = 13
)

// The kinds of the second level. Package bodies takes those about loans, package
// replica the snapshots, and package cluster the others.
const (
	LevelFrame        Kind = 14
	LoanFrame         Kind = 15
	LoanAnswerFrame   Kind = 16
	LoanEndFrame      Kind = 17
	PromiseCountFrame Kind = 18
	SnapshotFrame     Kind = 19
)

// Purpose says what a connection is for.
type Purpose uint8

// The purposes of the first level. Only ForJoining is open to a node that is not a member.
const (
	forPeer     Purpose = 0
	ForJoining  Purpose = 1
	ForSnapshot Purpose = 2
	ForHTTP     Purpose = 3
)

// The purposes of the second level.
const (
	ForBodies    Purpose = 4
	forDetour    Purpose = 5
	ForVerifying Purpose = 6
)

// protocol is the form of a greeting. What follows one goes by the Level.
const protocol = 1

type greeting struct {
	Protocol int     `cbor:"Protocol"`
	Purpose  Purpose `cbor:"Purpose"`
	Cluster  string  `cbor:"Cluster"`
	From     NodeID  `cbor:"From"`
	To       NodeID  `cbor:"To"`
	Via      NodeID  `cbor:"Via,omitempty"` // the third node of a detour
	introduction
}

type answer struct {
	Refusal  string `cbor:"Refusal"` // empty if the greeting is accepted
	Removed  bool   `cbor:"Removed"`
	Outdated bool   `cbor:"Outdated,omitempty"`
	introduction
}

// introduction is what each end of a connection says of itself. The first release says none of it.
type introduction struct {
	Knows Level        `cbor:"Knows,omitempty"`
	Start PromiseCount `cbor:"Start,omitzero"`
}

// PromiseCount rises as a member stores votes and entries, so an older copy of its folder has a lower one.
type PromiseCount struct {
	Process uint64 `cbor:"Process"` // tells one start of the member from another
	Count   uint64 `cbor:"Count"`
}

// Send writes a small value after its length.
func Send(w io.Writer, value any) error {
	data := wire.Encode(value)
	length := binary.BigEndian.AppendUint32(nil, uint32(len(data)))
	_, err := w.Write(append(length, data...))
	return err
}

// Receive reads what Send wrote, and nothing beyond it.
func Receive(r io.Reader, into any) error {
	frames := frameReader{from: r, limit: maxValue}
	data, err := frames.next()
	if err != nil {
		return err
	}
	return wire.Decode(data, into)
}

type frameReader struct {
	from   io.Reader
	limit  uint32
	length [lengthSize]byte // here, so that it is not allocated for each frame
}

// next returns what follows a length, in memory of its own.
func (r *frameReader) next() ([]byte, error) {
	if _, err := io.ReadFull(r.from, r.length[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(r.length[:])
	if size > r.limit {
		return nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, r.limit)
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r.from, data)
	return data, err
}
