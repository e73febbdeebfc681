package record

import (
	"encoding/binary"
	"slices"
)

// Batch is a Writer that encodes one queue's records, for Replay on its
// replicas. Each is its kind, a lane or table, numbers and byte strings.
type Batch struct {
	Data []byte
	// Blobs has those that the runs in Data name.
	Blobs []Blob
	// HasPieces says that Data holds part of a blob.
	HasPieces bool
	scratch   []byte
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

// lane starts a record about a lane.
func (b *Batch) lane(kind byte, l Lane, numbers ...uint64) {
	b.Data = append(b.Data, kind, l.Priority, byte(l.Kind))
	for _, n := range numbers {
		b.Data = binary.AppendUvarint(b.Data, n)
	}
}

// table starts a record about a table, whose name takes the place of a lane's priority.
func (b *Batch) table(kind byte, t Table, numbers ...uint64) {
	b.lane(kind, Lane{Priority: uint8(t.Name)}, numbers...)
}

func (b *Batch) bytes(value []byte) {
	b.Data = appendCounted(b.Data, value)
}

func (b *Batch) run(kind byte, lane Lane, r Run) {
	b.scratch = b.scratch[:0]
	hasMarks := slices.ContainsFunc(r.Slots, func(s Slot) bool { return s.State.Dead() || s.Returns > 0 || s.State == Settled })
	if hasMarks {
		b.scratch = AppendMarks(b.scratch, r.Slots, r.Due)
	}
	// A message with a blob has a run to itself.
	if m := r.Entries[0].Message; m != nil && m.Blob().ID != 0 {
		b.Blobs = append(b.Blobs, m.Blob())
	}
	b.lane(kind, lane)
	b.bytes(b.scratch)
	b.Data = binary.AppendUvarint(b.Data, uint64(r.EntriesSize()))
	b.Data = r.AppendEntries(b.Data)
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
func (b *Batch) Piece(referrer Table, blob uint64, index uint32, piece []byte) {
	b.HasPieces = true
	b.table(pieceKind, referrer, blob, uint64(index))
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
