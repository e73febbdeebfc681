package record

import (
	"encoding/binary"
	"errors"
	"math"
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
	dst = append(dst, runVersion)
	dst = binary.AppendUvarint(dst, storedDue(r.Due))
	dst = binary.AppendUvarint(dst, uint64(len(r.Entries)))
	var prev Entry
	for _, e := range r.Entries {
		dst = binary.AppendUvarint(dst, uint64(e.Seq-prev.Seq))
		dst = binary.AppendUvarint(dst, uint64(e.Arrived-prev.Arrived))
		dst = appendCounted(dst, e.Message)
		prev = e
	}
	return dst
}

// ParseRun reads what AppendEntries wrote. The messages are views into b.
func ParseRun(b []byte) (Run, error) {
	in := reader{rest: b}
	version := in.uvarint()
	due := in.due()
	count := in.uvarint()
	const leastEntrySize = 3 // which keeps a damaged count from allocating much
	if version != runVersion || count == 0 || count > uint64(len(b))/leastEntrySize {
		return Run{}, errDamagedRun
	}
	r := Run{Entries: make([]Entry, count), Slots: make([]Slot, count), Due: due}
	var e Entry
	for i := range r.Entries {
		e.Seq += Seq(in.uvarint())
		e.Arrived += int64(in.uvarint())
		e.Message = in.counted()
		if len(e.Message) == 0 {
			e.Message = nil
			r.Slots[i].State = Settled
		} else {
			if err := e.Message.check(); err != nil {
				return Run{}, err
			}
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
	dst = binary.AppendUvarint(dst, uint64(index))
	dst = append(dst, byte(state))
	return binary.AppendUvarint(dst, uint64(returns))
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
		index := in.uvarint()
		state := in.uvarint()
		returns := in.uvarint()
		known := state == uint64(Ready) || state >= uint64(Rejected) && state <= uint64(Retrying)
		if in.failed || !known || returns > math.MaxUint32 || index >= uint64(len(r.Slots)) || r.Slots[index].State == Settled {
			return errDamagedMarks
		}
		r.Slots[index].State = State(state)
		r.Slots[index].Returns = uint32(returns)
	}
	return nil
}
