package record

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Batch is a Writer that encodes one queue's records, for Replay on its
// replicas. Each is its kind, a lane or table, numbers and byte strings.
type Batch struct {
	Data []byte
	// Blobs has those that the runs in Data name.
	Blobs   []Blob
	scratch []byte
}

// The kinds are stored in Raft logs.
const (
	appendKind = iota + 1
	markKind
	dropKind
	indexKind
	purgeKind
	clearIndexKind
	postponeKind
	releaseKind
	putKind
	removeKind
	clearKind
	setLaneKind
	dropLaneKind
	pieceKind
	reclaimKind
	blobNamesKind // from format 2 on
)

func (b *Batch) lane(kind byte, l Lane, numbers ...uint64) {
	b.Data = append(b.Data, kind, l.Priority, byte(l.Kind))
	for _, n := range numbers {
		b.Data = binary.AppendUvarint(b.Data, n)
	}
}

func (b *Batch) table(kind byte, t Table, numbers ...uint64) {
	b.lane(kind, Lane{Priority: uint8(t.Name)}, numbers...)
}

func (b *Batch) bytes(value []byte) {
	b.Data = append(binary.AppendUvarint(b.Data, uint64(len(value))), value...)
}

func (b *Batch) run(kind byte, lane Lane, r Run) {
	if b.scratch = b.scratch[:0]; slices.ContainsFunc(r.Slots, func(s Slot) bool { return s.State.Dead() || s.Returns > 0 || s.State == Settled }) {
		b.scratch = AppendMarks(b.scratch, r.Slots, r.Due)
	}
	// A message with a blob has a run to itself.
	if m := r.Entries[0].Message; m != nil && m.Blob().ID != 0 {
		b.Blobs = append(b.Blobs, m.Blob())
	}
	b.lane(kind, lane)
	b.bytes(b.scratch)
	b.Data = r.AppendEntries(binary.AppendUvarint(b.Data, uint64(r.EntriesSize())))
}

// Append implements Writer.
func (b *Batch) Append(lane Lane, r Run) { b.run(appendKind, lane, r) }

// Postpone implements Writer.
func (b *Batch) Postpone(lane Lane, r Run) { b.run(postponeKind, lane, r) }

// Mark implements Writer.
func (b *Batch) Mark(lane Lane, run Seq, slots []Slot, due int64) {
	b.lane(markKind, lane, uint64(run), uint64(len(slots)))
	b.scratch = AppendMarks(b.scratch[:0], slots, due)
	b.bytes(b.scratch)
}

// Drop implements Writer.
func (b *Batch) Drop(lane Lane, run Seq, size int) { b.lane(dropKind, lane, uint64(run), uint64(size)) }

// Index implements Writer.
func (b *Batch) Index(lane Lane, run Seq, from, to int64) {
	b.lane(indexKind, lane, uint64(run), storedDue(from), storedDue(to))
}

// Purge implements Writer.
func (b *Batch) Purge(lane Lane, from, to Seq) { b.lane(purgeKind, lane, uint64(from), uint64(to)) }

// Reclaim implements Writer.
func (b *Batch) Reclaim(lane Lane, from, to Seq) { b.lane(reclaimKind, lane, uint64(from), uint64(to)) }

// ClearIndex implements Writer.
func (b *Batch) ClearIndex(lane Lane) {
	if !lane.Transient { // a replicated queue has nothing there
		b.lane(clearIndexKind, lane)
	}
}

// Release implements Writer.
func (b *Batch) Release(lane Lane, place Due, size int) {
	b.lane(releaseKind, lane, uint64(place.At), uint64(place.Run), uint64(size))
}

// Put implements Writer.
func (b *Batch) Put(t Table, key, value []byte) {
	if value == nil {
		b.table(removeKind, t)
		b.bytes(key)
		return
	}
	b.table(putKind, t)
	b.bytes(key)
	b.bytes(value)
}

// Clear implements Writer.
func (b *Batch) Clear(t Table) { b.table(clearKind, t) }

// Piece implements Writer.
func (b *Batch) Piece(owner Table, blob uint64, index uint32, piece []byte) {
	b.table(pieceKind, owner, blob, uint64(index))
	b.bytes(piece)
}

// SetLane implements Writer.
func (b *Batch) SetLane(s LaneState) {
	b.lane(setLaneKind, s.Lane)
	b.scratch = s.Append(b.scratch[:0])
	b.bytes(b.scratch)
}

// DropLane implements Writer.
func (b *Batch) DropLane(lane Lane) { b.lane(dropLaneKind, lane) }

// Define is not for a queue.
func (b *Batch) Define(string, []byte) { panic("record: a queue's batch holds no topology") }

// AppendBlobNames appends a record that goes ahead of a Batch's, and names the
// blobs that a replica must have before it stores them.
func AppendBlobNames(dst []byte, blobs []Blob) []byte {
	b := Batch{Data: dst}
	b.lane(blobNamesKind, Lane{}, uint64(len(blobs)))
	for _, blob := range blobs {
		b.Data = binary.AppendUvarint(binary.AppendUvarint(b.Data, blob.ID), blob.Size)
	}
	return b.Data
}

// NamedBlobs returns what AppendBlobNames wrote, if records start with that.
func NamedBlobs(records []byte) []Blob {
	if len(records) < recordHeadSize || records[0] != blobNamesKind {
		return nil
	}
	in := reader{rest: records[recordHeadSize:]}
	return in.blobs()
}

func (r *reader) blobs() (blobs []Blob) {
	for count := r.uvarint(); count > 0 && !r.failed; count-- {
		blobs = append(blobs, Blob{ID: r.uvarint(), Size: r.uvarint()})
	}
	return blobs
}

// recordHeadSize is that of a record's kind, and its lane or table.
const recordHeadSize = 3

var errDamagedBatch = errors.New("a batch of records is cut short, or has one of an unknown kind")

// maxSlots bounds what a damaged count can allocate.
const maxSlots = 1 << 20

// Replay gives w the records that a Batch took from the queue with the given id.
func Replay(data []byte, queue uint64, w Writer) error {
	for in := (reader{rest: data}); !in.finished(); {
		head := in.bytes(recordHeadSize)
		if in.failed {
			return errDamagedBatch
		}
		write, err := in.record(head[0], Lane{Queue: queue, Priority: head[1], Kind: LaneKind(head[2])}, w)
		if err != nil || in.failed {
			return errors.Join(errDamagedBatch, err)
		}
		write()
	}
	return nil
}

func (r *reader) counted() []byte { return r.bytes(r.uvarint()) }
func (r *reader) seq() Seq        { return Seq(r.uvarint()) }

// record reads one, and returns what writes it.
func (r *reader) record(kind byte, lane Lane, w Writer) (write func(), err error) {
	table := Table{Queue: lane.Queue, Name: TableName(lane.Priority)}
	switch kind {
	case appendKind, postponeKind:
		marks := r.counted()
		run, err := ParseRun(r.counted())
		if err == nil && len(marks) > 0 {
			err = run.ApplyMarks(marks)
		}
		if kind == postponeKind {
			return func() { w.Postpone(lane, run) }, err
		}
		return func() { w.Append(lane, run) }, err
	case markKind:
		seq, run := r.seq(), Run{Slots: make([]Slot, min(r.uvarint(), maxSlots))}
		return func() { w.Mark(lane, seq, run.Slots, run.Due) }, run.ApplyMarks(r.counted())
	case dropKind:
		seq, size := r.seq(), r.uvarint()
		return func() { w.Drop(lane, seq, int(size)) }, nil
	case indexKind:
		seq, from, to := r.seq(), r.due(), r.due()
		return func() { w.Index(lane, seq, from, to) }, nil
	case purgeKind:
		from, to := r.seq(), r.seq()
		return func() { w.Purge(lane, from, to) }, nil
	case reclaimKind:
		from, to := r.seq(), r.seq()
		return func() { w.Reclaim(lane, from, to) }, nil
	case clearIndexKind:
		return func() { w.ClearIndex(lane) }, nil
	case releaseKind:
		at, seq, size := r.uvarint(), r.seq(), r.uvarint()
		return func() { w.Release(lane, Due{int64(at), seq}, int(size)) }, nil
	case putKind:
		key, value := r.counted(), r.counted()
		return func() { w.Put(table, key, value) }, nil
	case removeKind:
		key := r.counted()
		return func() { w.Put(table, key, nil) }, nil
	case clearKind:
		return func() { w.Clear(table) }, nil
	case pieceKind:
		blob, index, piece := r.uvarint(), r.uvarint(), r.counted()
		return func() { w.Piece(table, blob, uint32(index), piece) }, nil
	case setLaneKind:
		state, err := ParseLaneState(lane, r.counted())
		return func() { w.SetLane(state) }, err
	case blobNamesKind:
		r.blobs()
		return func() {}, nil
	case dropLaneKind:
		return func() { w.DropLane(lane) }, nil
	}
	return nil, errDamagedBatch
}
