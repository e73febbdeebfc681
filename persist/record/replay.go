package record

import "errors"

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
		lane := Lane{Queue: queue, Priority: head[1], Kind: LaneKind(head[2])}
		write, err := in.record(head[0], lane, w)
		if err != nil || in.failed {
			return errors.Join(errDamagedBatch, err)
		}
		write()
	}
	return nil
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

// record reads one, and returns what writes it. The caller first checks
// that the reader has not failed, so no record that is cut short is written.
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
		seq := r.seq()
		run := Run{Slots: make([]Slot, min(r.uvarint(), maxSlots))}
		err := run.ApplyMarks(r.counted())
		return func() { w.Mark(lane, seq, run.Slots, run.Due) }, err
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
		return func() { w.Release(lane, Due{At: int64(at), Run: seq}, int(size)) }, nil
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
