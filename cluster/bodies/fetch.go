package bodies

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// A fetch has a connection of its own, so that it holds up no frame. It sends a
// list of blobs. Each of their pieces comes back in order, after a byte that says
// whether the sender has it.
const (
	maxFetches    = 8
	blobsPerFetch = 4096

	pieceMissing = 0
	pieceFollows = 1

	// The receiver gives up on a silent sender soon, as others may wait for the
	// same body. The sender allows for a receiver whose disk is busy.
	readPatience  = 3 * time.Second
	writePatience = 15 * time.Second
)

var (
	errMissing     = errors.New("the other node lacks a body too")
	errOtherFailed = errors.New("another fetch of the same body has failed")
)

// fetch is one under way.
type fetch struct{ done chan struct{} }

// Fetch returns once the blobs, which the caller has pinned, are whole on this
// node. They are not synced: the next synced commit covers them.
func (b *Bodies) Fetch(from mesh.NodeID, blobs []record.Blob) error {
	own := &fetch{done: make(chan struct{})}
	claimed, others := b.claim(blobs, own)
	// This look follows the claim, after which no other fetch writes them.
	missing := slices.DeleteFunc(slices.Clone(claimed), b.store.HasEveryPiece)
	var err error
	for some := range slices.Chunk(missing, blobsPerFetch) {
		err = b.download(from, some)
		if err != nil {
			break
		}
	}
	b.release(claimed, own)

	for _, other := range others {
		<-other.done
	}
	for _, blob := range blobs {
		if !b.store.IsWhole(blob) {
			return cmp.Or(err, errOtherFailed)
		}
	}
	return nil
}

// claim takes the blobs that no other fetch is after, and returns the fetches of the rest.
func (b *Bodies) claim(blobs []record.Blob, own *fetch) (claimed []record.Blob, others []*fetch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, blob := range blobs {
		switch f := b.fetching[blob.ID]; {
		case f == nil:
			b.fetching[blob.ID] = own
			claimed = append(claimed, blob)
		case f != own && !slices.Contains(others, f):
			others = append(others, f)
		}
	}
	return claimed, others
}

func (b *Bodies) release(claimed []record.Blob, own *fetch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, blob := range claimed {
		delete(b.fetching, blob.ID)
	}
	close(own.done)
}

// download waits for one of the turns.
func (b *Bodies) download(from mesh.NodeID, blobs []record.Blob) error {
	b.turns <- struct{}{}
	defer func() { <-b.turns }()
	raw, err := b.mesh.Open(context.Background(), from, mesh.ForBodies)
	if err != nil {
		return err
	}
	defer func() { _ = raw.Close() }()
	conn := mesh.Patient{Conn: raw, Limit: readPatience}
	if err := mesh.Send(conn, blobs); err != nil {
		return err
	}
	in := bufio.NewReader(conn)
	for _, blob := range blobs {
		if err := b.receive(in, blob); err != nil {
			return err
		}
	}
	return nil
}

func (b *Bodies) receive(in *bufio.Reader, blob record.Blob) error {
	buffer := make([]byte, min(blob.Size, persist.PieceSize))
	for offset := uint64(0); offset < blob.Size; offset += persist.PieceSize {
		flag, err := in.ReadByte()
		if err != nil {
			return err
		}
		if flag != pieceFollows {
			return errMissing
		}
		piece := buffer[:min(blob.Size-offset, persist.PieceSize)]
		if _, err := io.ReadFull(in, piece); err != nil {
			return err
		}
		b.store.PutPiece(blob, uint32(offset/persist.PieceSize), piece)
	}
	return nil
}

// serve answers a fetch. One that fails is the receiver's to report.
func (b *Bodies) serve(raw net.Conn, _ mesh.NodeID) {
	conn := mesh.Patient{Conn: raw, Limit: writePatience}
	var blobs []record.Blob
	if err := mesh.Receive(conn, &blobs); err != nil {
		return
	}
	out := bufio.NewWriterSize(conn, 16<<10)
	defer func() { _ = out.Flush() }()
	data := []byte{pieceFollows} // each piece is appended to this byte
	for _, blob := range blobs {
		for offset := uint64(0); offset < blob.Size; offset += persist.PieceSize {
			var found bool
			data, found = b.store.PeekBlob(data[:1], blob, offset)
			if !found {
				_ = out.WriteByte(pieceMissing)
				return
			}
			if _, err := out.Write(data); err != nil {
				return
			}
		}
	}
}
