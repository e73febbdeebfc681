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
		Lane:      lane,
		Head:      in.seq(),
		End:       in.seq(),
		Delivered: in.seq(),
		Tally:     Tally{Live: int64(in.uvarint()), Bytes: int64(in.uvarint()), Dead: int64(in.uvarint())},
		Timed:     in.uvarint() != 0,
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
