package relay

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// This file is what a cluster does only at its first level, where a peer may be
// of the first release. It lasts for as long as the upgrade from there is
// promised. Elsewhere, each thing that the level leaves out asks atFirstLevel.

func (r *Relay) atFirstLevel() bool { return r.Mesh.Level() < mesh.SecondLevel }

func (news *report) trimToFirstLevel() {
	news.Activity.Sent = 0
	news.Activity.Books = nil
}

// deletionPatience bounds standStill, as no op tells of a deletion that has failed.
const deletionPatience = 3 * time.Second

// standStill is in place of condemning. A queue that has met the condition of a
// deletion takes nothing more, not even the rest of the frame, until that
// deletion ends its leader. It is for a task.
func (l *leader) standStill(from mesh.NodeID, f *requests, rest []op) {
	later := *f
	later.ops = rest
	l.pinBodies(rest)
	l.tasks.postFirst(func() { l.carryOut(from, &later) })
	l.tasks.pause()
	time.AfterFunc(deletionPatience, l.tasks.resume)
}

// To a queue, a large body goes as piece ops ahead of its publish, and so through the queue's log.

// pieceOp is one piece of a large body. Of its blob, only the id is sent.
type pieceOp struct {
	write
	blob  record.Blob
	index uint64
	data  []byte // nil while the op waits at its proxy
}

// enqueuePieces needs p.mu.
func (p *proxy) enqueuePieces(blob record.Blob) {
	for index := uint64(0); index*persist.PieceSize < blob.Size; index++ {
		piece := &pieceOp{blob: blob, index: index}
		piece.size = persist.PieceSize
		p.enqueue(piece)
	}
}

// readPieces replaces each piece among a frame's ops with a copy that has its
// data. That stays empty if the publish has failed meanwhile, and the body is gone.
func (r *Relay) readPieces(ops []op) {
	for i, o := range ops {
		piece, ok := o.(*pieceOp)
		if !ok {
			continue
		}
		filled := *piece
		filled.data, _ = r.Store.PeekBlob(nil, piece.blob, piece.index*persist.PieceSize)
		ops[i] = &filled
	}
}

// pieceState is a leader's, whose lock guards it.
type pieceState struct {
	uncollected []*pieceOp
	committing  []*pieceOp
	hasTakenAny bool
}

// followPieces is told of each new write. A publish ends the body that was arriving. It needs l.mu.
func (l *leader) followPieces(o *origin, w op) {
	switch w := w.(type) {
	case *pieceOp:
		l.takePiece(o, w)
	case *publishOp:
		o.setArriving(0)
	}
}

// takePiece counts a body as arriving only while no piece has been missed: the
// earlier ones are dropped when their node is given up for lost. It needs l.mu.
func (l *leader) takePiece(o *origin, piece *pieceOp) {
	continues := piece.index == 0 || o.ArrivingBlob == piece.blob.ID
	if !continues || len(piece.data) == 0 {
		o.setArriving(0)
		return
	}
	o.setArriving(piece.blob.ID)
	l.pieces.uncollected = append(l.pieces.uncollected, piece)
	l.pieces.hasTakenAny = true
}

// setArriving takes a blob's id, or 0 for none. It needs the leader's lock.
func (o *origin) setArriving(id uint64) {
	if o.ArrivingBlob != 0 && o.ArrivingBlob != id {
		o.doneBlobs = append(o.doneBlobs, o.ArrivingBlob)
	}
	o.ArrivingBlob = id
	o.doneBlobs = slices.DeleteFunc(o.doneBlobs, func(done uint64) bool { return done == id })
}

// dropArriving gives up a body whose publish will never come. It needs l.mu.
func (l *leader) dropArriving(o *origin) {
	if o.ArrivingBlob != 0 {
		o.setArriving(0)
		l.scheduleOrigin(o)
	}
}

func (l *leader) dropAllArriving() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range l.origins {
		l.dropArriving(o)
	}
}

// collectPieces writes the pieces, and a table that keeps each body until its
// message has come, or never will. It needs l.mu.
func (l *leader) collectPieces(w record.Writer) {
	arriving := l.table(record.ArrivingBlobs)
	for _, piece := range l.pieces.uncollected {
		w.Piece(arriving, piece.blob.ID, uint32(piece.index), piece.data)
	}
	l.pieces.committing = l.pieces.uncollected
	l.pieces.uncollected = nil
	for _, o := range l.origins {
		for _, id := range o.doneBlobs {
			if !l.isArriving(id) {
				w.Put(arriving, binary.BigEndian.AppendUint64(nil, id), nil)
			}
		}
		o.doneBlobs = nil
	}
}

// isArriving needs l.mu.
func (l *leader) isArriving(id uint64) bool {
	for _, o := range l.origins {
		if o.ArrivingBlob == id {
			return true
		}
	}
	return false
}

func (l *leader) hasUncommittedPiece(blob record.Blob) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	isOfBlob := func(piece *pieceOp) bool { return piece.blob.ID == blob.ID }
	return slices.ContainsFunc(l.pieces.uncollected, isOfBlob) || slices.ContainsFunc(l.pieces.committing, isOfBlob)
}

// To a consumer, a large body goes as piece frames ahead of its delivery.

// lendInPieces is Lend at the first level.
func (r *Relay) lendInPieces(to mesh.NodeID, blobs []record.Blob) (end func()) {
	for _, blob := range blobs {
		r.sendPieces(to, blob)
	}
	return func() {
		for _, blob := range blobs {
			r.Mesh.Send(to, mesh.PieceFrame, wire.Encode(pieceFrame{Blob: blob}))
		}
	}
}

func (r *Relay) sendPieces(to mesh.NodeID, blob record.Blob) {
	var data []byte
	for offset := uint64(0); offset < blob.Size; offset += persist.PieceSize {
		if isUp := r.Mesh.AwaitRoom(to); !isUp {
			return
		}
		var found bool
		data, found = r.Store.PeekBlob(data[:0], blob, offset)
		if !found {
			return
		}
		f := pieceFrame{Blob: blob, Index: uint32(offset / persist.PieceSize), Data: data}
		r.Mesh.Send(to, mesh.PieceFrame, wire.Encode(f))
	}
}

// receivePiece passes over a body whose first pieces were lost with a peer
// connection. So one whose last piece is there is whole.
func (r *Relay) receivePiece(from mesh.NodeID, f pieceFrame) {
	switch {
	case f.Data == nil:
		if wasBorrowed := r.endBorrowing(from, f.Blob); wasBorrowed {
			r.Store.Unpin(f.Blob)
		}
	case f.Index == 0:
		r.beginBorrowing(from, f.Blob)
		r.Store.Pin(f.Blob)
		r.Store.PutPiece(f.Blob, 0, f.Data)
	case r.isBorrowed(from, f.Blob):
		r.Store.PutPiece(f.Blob, f.Index, f.Data)
	}
}

func (r *Relay) beginBorrowing(from mesh.NodeID, blob record.Blob) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.borrowed[from] == nil {
		r.borrowed[from] = map[record.Blob]int{}
	}
	r.borrowed[from][blob]++
}

func (r *Relay) isBorrowed(from mesh.NodeID, blob record.Blob) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.borrowed[from][blob] > 0
}

func (r *Relay) endBorrowing(from mesh.NodeID, blob record.Blob) (wasBorrowed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pins := r.borrowed[from]
	count := pins[blob]
	if count > 1 {
		pins[blob]--
	} else {
		delete(pins, blob)
	}
	return count > 0
}

func (r *Relay) dropBorrowed(from mesh.NodeID) {
	r.mu.Lock()
	pins := r.borrowed[from]
	delete(r.borrowed, from)
	r.mu.Unlock()
	for blob, count := range pins {
		for range count {
			r.Store.Unpin(blob)
		}
	}
}
