package record

import (
	"encoding/binary"
	"errors"
)

// Lane names one of a queue's FIFOs: its messages of one priority that all do,
// or all do not, survive a restart.
type Lane struct {
	Queue     uint64
	Priority  uint8
	Kind      LaneKind
	Transient bool
}

// LaneKind says how messages came to be in a lane. The values are stored.
type LaneKind uint8

// A Retried lane takes those whose back-off has ended. The Waiting lane is no
// FIFO: it has one priority, and its runs are kept in order of Due.
const (
	Published LaneKind = iota
	Retried
	Waiting
)

// Table names a sorted map that is stored with a queue's messages, and under its id.
type Table struct {
	Queue     uint64
	Name      TableName
	Transient bool
}

// TableName says what a table holds. The values are stored.
type TableName uint8

// The first three are those of deduplication.
const (
	KeyCounts TableName = iota
	Keys
	KeyOrder
	ConsumerOffsets
	Origins // how far each node's requests are carried out
	ArrivingBlobs
	QueuedKeys // where the message with each deduplication key is
)

// Takes reports whether a record has the form of those in the table.
func (t TableName) Takes(key, value []byte) bool {
	in := reader{rest: value}
	in.uvarint()
	switch t {
	case KeyCounts, Keys:
		in.uvarint()
		in.uvarint()
	case KeyOrder:
		for len(in.rest) > 0 {
			in.bytes(in.uvarint())
		}
	}
	return in.finished() && (t != KeyOrder || len(key) == 8)
}

// Tally counts messages that are not settled.
type Tally struct {
	Live  int64 // ready or held
	Bytes int64 // the bodies of those
	Dead  int64
}

// Plus returns the sum of two tallies.
func (t Tally) Plus(u Tally) Tally {
	return Tally{t.Live + u.Live, t.Bytes + u.Bytes, t.Dead + u.Dead}
}

// Minus returns t without u.
func (t Tally) Minus(u Tally) Tally {
	return Tally{t.Live - u.Live, t.Bytes - u.Bytes, t.Dead - u.Dead}
}

// Empty reports whether nothing is counted.
func (t Tally) Empty() bool { return t.Live == 0 && t.Dead == 0 }

// LaneState is all that opening a queue reads of a persistent lane. It is
// written in the same commit as the runs that it describes.
type LaneState struct {
	Lane      Lane
	Head      Seq // no run lies below it; in the Waiting lane, none is due before it
	End       Seq // every number ever stored is below it
	Delivered Seq // no message from here on has reached a consumer
	Tally     Tally
	Timed     bool // the due index may have entries

	// Recounted says that the stored state was unreadable or in doubt, and that
	// this one is made from the runs. The stored one had Missing messages more.
	Recounted bool
	Missing   int64
}

const laneVersion = 1

// Append appends the state, less its Lane, as a version and varints.
func (s LaneState) Append(dst []byte) []byte {
	var timed uint64
	if s.Timed {
		timed = 1
	}
	for _, v := range [...]uint64{
		laneVersion, uint64(s.Head), uint64(s.End), uint64(s.Delivered),
		uint64(s.Tally.Live), uint64(s.Tally.Bytes), uint64(s.Tally.Dead), timed,
	} {
		dst = binary.AppendUvarint(dst, v)
	}
	return dst
}

// ParseLaneState reads what Append wrote.
func ParseLaneState(lane Lane, b []byte) (LaneState, error) {
	in := reader{rest: b}
	version := in.uvarint()
	s := LaneState{
		Lane: lane, Head: Seq(in.uvarint()), End: Seq(in.uvarint()), Delivered: Seq(in.uvarint()),
		Tally: Tally{int64(in.uvarint()), int64(in.uvarint()), int64(in.uvarint())},
		Timed: in.uvarint() != 0,
	}
	if version != laneVersion || !in.finished() {
		return LaneState{}, errors.New("a lane's state is cut short or of an unknown version")
	}
	return s, nil
}

// Due is a position in a lane's due index, which lists runs by the time at
// which they next need the queue's attention.
type Due struct {
	At  int64 // Unix milliseconds, or Never
	Run Seq
}

// Before reports whether d comes before e.
func (d Due) Before(e Due) bool { return d.At < e.At || d.At == e.At && d.Run < e.Run }

// Min returns whichever of d and e comes first.
func (d Due) Min(e Due) Due {
	if e.Before(d) {
		return e
	}
	return d
}
