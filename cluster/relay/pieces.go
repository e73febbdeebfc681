package relay

import (
	"encoding/binary"
	"slices"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// This file is how a large body travels at the first level, and lasts as long as
// the upgrade from there is promised. To a queue it goes as piece ops ahead of
// its publish, and so through the queue's log. To a consumer it goes as piece frames.

// piece carries part of a large body, which its receiver keeps until one comes with no Data.
type piece struct {
	_     struct{} `cbor:",toarray"`
	Blob  record.Blob
	Index uint32
	Data  []byte
}

// enqueuePieces needs the lock. Their bytes are read only when they are sent.
func (s *standIn) enqueuePieces(blob record.Blob) {
	for index := uint64(0); index*persist.PieceSize < blob.Size; index++ {
		s.enqueue(&op{Kind: pieceOp, Value: index, blob: blob, size: persist.PieceSize})
	}
}

// readPieces leaves a piece empty if its publish has failed meanwhile, and the body is gone.
func (r *Relay) readPieces(ops []*op) {
	for i, o := range ops {
		if o.Kind == pieceOp {
			data, _ := r.Store.PeekBlob(nil, o.blob, o.Value*persist.PieceSize)
			ops[i] = &op{Kind: pieceOp, Number: o.Number, Subject: o.blob.ID, Value: o.Value, Piece: data}
		}
	}
}

// takePiece needs the lock. A body is arriving only while no piece has been
// missed: the earlier ones are dropped when their node is given up for lost.
func (h *host) takePiece(o *origin, piece *op) {
	continues := piece.Value == 0 || o.Arriving == piece.Subject
	if !continues || len(piece.Piece) == 0 {
		o.expectBlob(0)
		return
	}
	o.expectBlob(piece.Subject)
	h.pieces = append(h.pieces, piece)
	h.tookPieces = true
}

// expectBlob needs the lock.
func (o *origin) expectBlob(id uint64) {
	if o.Arriving != 0 && o.Arriving != id {
		o.arrived = append(o.arrived, o.Arriving)
	}
	o.Arriving, o.arrived = id, slices.DeleteFunc(o.arrived, func(other uint64) bool { return other == id })
}

// dropArrival needs the lock.
func (h *host) dropArrival(o *origin) {
	if o.Arriving != 0 {
		o.expectBlob(0)
		h.changed(o)
	}
}

func (h *host) dropArrivals() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, o := range h.origins {
		h.dropArrival(o)
	}
}

// collectPieces needs the lock. A table keeps each body until its message has come, or never will.
func (h *host) collectPieces(w record.Writer) {
	arriving := h.table(record.ArrivingBlobs)
	for _, p := range h.pieces {
		w.Piece(arriving, p.Subject, uint32(p.Value), p.Piece)
	}
	h.committingPieces = h.pieces
	h.pieces = nil
	for _, o := range h.origins {
		for _, id := range o.arrived {
			if !h.isArriving(id) {
				w.Put(arriving, binary.BigEndian.AppendUint64(nil, id), nil)
			}
		}
		o.arrived = nil
	}
}

// hasUncommittedPiece needs the lock.
func (h *host) hasUncommittedPiece(blob uint64) bool {
	isOfBlob := func(piece *op) bool { return piece.Subject == blob }
	return slices.ContainsFunc(h.pieces, isOfBlob) || slices.ContainsFunc(h.committingPieces, isOfBlob)
}

// isArriving needs the lock.
func (h *host) isArriving(blob uint64) bool {
	for _, o := range h.origins {
		if o.Arriving == blob {
			return true
		}
	}
	return false
}

// lendPieces is Lend at the first level.
func (r *Relay) lendPieces(to mesh.NodeID, blobs []record.Blob) (end func()) {
	for _, blob := range blobs {
		r.sendPieces(to, blob)
	}
	return func() {
		for _, blob := range blobs {
			r.Mesh.Send(to, mesh.PieceFrame, wire.Encode(piece{Blob: blob}))
		}
	}
}

func (r *Relay) sendPieces(to mesh.NodeID, blob record.Blob) {
	p := piece{Blob: blob}
	for offset := uint64(0); offset < blob.Size && r.Mesh.AwaitRoom(to); offset, p.Index = offset+persist.PieceSize, p.Index+1 {
		var found bool
		if p.Data, found = r.Store.PeekBlob(p.Data[:0], blob, offset); !found {
			return
		}
		r.Mesh.Send(to, mesh.PieceFrame, wire.Encode(p))
	}
}

// borrow passes over a body whose first pieces were lost with a link, so one whose last piece is there is whole.
func (r *Relay) borrow(from mesh.NodeID, p piece) {
	r.mu.Lock()
	if r.borrowed[from] == nil {
		r.borrowed[from] = map[record.Blob]int{}
	}
	borrowed := r.borrowed[from]
	starts, known := p.Index == 0 && p.Data != nil, borrowed[p.Blob] > 0
	if starts {
		borrowed[p.Blob]++
	} else if p.Data == nil && known {
		if borrowed[p.Blob]--; borrowed[p.Blob] == 0 {
			delete(borrowed, p.Blob)
		}
	}
	r.mu.Unlock()
	switch {
	case starts:
		r.Store.Pin(p.Blob)
		r.Store.PutPiece(p.Blob, 0, p.Data)
	case known && p.Data != nil:
		r.Store.PutPiece(p.Blob, p.Index, p.Data)
	case known:
		r.Store.Unpin(p.Blob)
	}
}

func (r *Relay) dropBorrowed(from mesh.NodeID) {
	r.mu.Lock()
	borrowed := r.borrowed[from]
	delete(r.borrowed, from)
	r.mu.Unlock()
	for blob, count := range borrowed {
		for range count {
			r.Store.Unpin(blob)
		}
	}
}
