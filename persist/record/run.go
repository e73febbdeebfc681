package record

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
)

// Seq numbers a queue's messages in order of arrival, from 1.
type Seq uint64

// Entry is one message in a queue.
type Entry struct {
	Seq     Seq
	Arrived int64   // Unix milliseconds
	Message Message // nil if it was settled before its run was written
}

// State says where a message stands in its queue.
type State uint8

// The states from Rejected on are deaths: the message waits to leave its lane.
// The values are stored.
const (
	Ready State = iota
	Held        // delivered and not yet acknowledged; stored as Ready
	Settled
	Rejected
	Expired
	Overflowed
	OverDelivered
	Released // its delay has ended, and it waits to be routed
	Retrying // it waits to be read, and so moved to the Waiting lane
)

// Dead reports whether the message waits to leave its lane, and is not to be delivered.
func (s State) Dead() bool { return s >= Rejected }

// Slot is the part of an entry that changes, and all that a queue must
// remember of a message whose bytes it has left on disk.
type Slot struct {
	BodySize uint32
	Returns  uint32 // how often it came back from a consumer
	State    State
}

// Run is a stretch of one lane's messages. Its entries are stored once and
// never rewritten; its slots are stored beside them, as marks.
type Run struct {
	Entries []Entry
	Slots   []Slot
	Due     int64   // where the run stands in the due index, or Never
	Damage  *Damage // nil unless the store could not read all of it
}

// Last returns the sequence number by which the run is known.
func (r Run) Last() Seq { return r.Entries[len(r.Entries)-1].Seq }

const runVersion = 1

var (
	errDamagedRun   = errors.New("a stored run is cut short or of an unknown version")
	errDamagedMarks = errors.New("a run's marks do not fit it")
)

// EntriesSize returns the length that AppendEntries adds.
func (r Run) EntriesSize() int {
	size := 1 + uvarintSize(storedDue(r.Due)) + uvarintSize(uint64(len(r.Entries)))
	var prev Entry
	for _, e := range r.Entries {
		size += uvarintSize(uint64(e.Seq-prev.Seq)) + uvarintSize(uint64(e.Arrived-prev.Arrived)) +
			uvarintSize(uint64(len(e.Message))) + len(e.Message)
		prev = e
	}
	return size
}

// AppendEntries appends a version, Due, a count and, for each entry, the steps
// in its number and its time and the message after its length. All are varints.
func (r Run) AppendEntries(dst []byte) []byte {
	dst = binary.AppendUvarint(append(dst, runVersion), storedDue(r.Due))
	dst = binary.AppendUvarint(dst, uint64(len(r.Entries)))
	var prev Entry
	for _, e := range r.Entries {
		dst = binary.AppendUvarint(dst, uint64(e.Seq-prev.Seq))
		dst = binary.AppendUvarint(dst, uint64(e.Arrived-prev.Arrived))
		dst = append(binary.AppendUvarint(dst, uint64(len(e.Message))), e.Message...)
		prev = e
	}
	return dst
}

// ParseRun reads what AppendEntries wrote. The messages are views into b.
func ParseRun(b []byte) (Run, error) {
	in := reader{rest: b}
	version, due, count := in.uvarint(), in.due(), in.uvarint()
	if version != runVersion || count == 0 || count > uint64(len(b))/3 {
		return Run{}, errDamagedRun
	}
	r := Run{Entries: make([]Entry, count), Slots: make([]Slot, count), Due: due}
	var e Entry
	for i := range r.Entries {
		e.Seq += Seq(in.uvarint())
		e.Arrived += int64(in.uvarint())
		if e.Message = in.bytes(in.uvarint()); len(e.Message) == 0 {
			e.Message, r.Slots[i].State = nil, Settled
		} else if err := e.Message.check(); err != nil {
			return Run{}, err
		} else {
			r.Slots[i].BodySize = uint32(e.Message.BodySize())
		}
		r.Entries[i] = e
	}
	if !in.finished() {
		return Run{}, errDamagedRun
	}
	return r, nil
}

// AppendMarks appends Due, a bitmap of the settled slots, and then the index,
// state and returns of each other slot that is dead or has been returned.
func AppendMarks(dst []byte, slots []Slot, due int64) []byte {
	dst = binary.AppendUvarint(dst, storedDue(due))
	bitmap := len(dst)
	dst = append(dst, make([]byte, (len(slots)+7)/8)...)
	for i, s := range slots {
		switch {
		case s.State == Settled:
			dst[bitmap+i/8] |= 1 << (i % 8)
		case s.State.Dead():
			dst = appendMark(dst, i, s.State, s.Returns)
		case s.Returns > 0:
			dst = appendMark(dst, i, Ready, s.Returns)
		}
	}
	return dst
}

func appendMark(dst []byte, index int, state State, returns uint32) []byte {
	return binary.AppendUvarint(append(binary.AppendUvarint(dst, uint64(index)), byte(state)), uint64(returns))
}

// ApplyMarks brings freshly parsed slots up to date with what AppendMarks wrote.
func (r *Run) ApplyMarks(b []byte) error {
	in := reader{rest: b}
	r.Due = in.due()
	bitmap := in.bytes(uint64(len(r.Slots)+7) / 8)
	if in.failed {
		return errDamagedMarks
	}
	for i := range r.Slots {
		if bitmap[i/8]&(1<<(i%8)) != 0 {
			r.Slots[i].State = Settled
		}
	}
	for !in.finished() {
		index, state, returns := in.uvarint(), in.uvarint(), in.uvarint()
		known := state == uint64(Ready) || state >= uint64(Rejected) && state <= uint64(Retrying)
		if in.failed || !known || returns > math.MaxUint32 || index >= uint64(len(r.Slots)) || r.Slots[index].State == Settled {
			return errDamagedMarks
		}
		r.Slots[index].State, r.Slots[index].Returns = State(state), uint32(returns)
	}
	return nil
}

// storedDue makes Never, the usual value, the shortest.
func storedDue(due int64) uint64 { return uint64(due+1) & math.MaxInt64 }

func (r *reader) due() int64 { return int64((r.uvarint() - 1) & math.MaxInt64) }

func uvarintSize(v uint64) int { return (bits.Len64(v|1) + 6) / 7 }

// reader yields zeros once it has failed, so a caller checks only at the end.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) uvarint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.rest, r.failed = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.rest, r.failed = nil, true
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) finished() bool { return !r.failed && len(r.rest) == 0 }
