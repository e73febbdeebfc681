package persist

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// A snapshot is keys and values, each after its length, and then an empty key:
// a group's data in order, with the large bodies that it names in between.
//
// In place of a body's pieces it may have just the blob's prefix, with its size.
// Then the receiver goes on to ask for those that it lacks, a list of ids at a
// time and last an empty one. Each answer is their pieces and an empty key.
const maxIDsAsked = 512

// Exporting says what to do with a group's data.
type Exporting struct {
	// Begin is told how far the group is applied. If it fails, nothing is sent.
	Begin func(applied []byte) error
	To    io.ReadWriter
	// BodiesOnRequest is for a receiver that knows how to ask for them.
	BodiesOnRequest bool

	isSmall bool // so it fails at a large body
}

// exporter has one view of the store.
type exporter struct {
	Exporting
	store *Store
	group uint64
	blobs *cursor
	out   *bufio.Writer
	err   error // of the first write that failed
	named bool  // a body has been left for a request
}

// Export sends a group's data as of one moment.
func (s *Store) Export(group uint64, how Exporting) error {
	// An iterator keeps its view through an excise, which a Pebble snapshot does not.
	it := s.openCursor(nil, nil)
	defer s.closeCursor(it)
	var applied []byte
	if s.seekExactly(it, appliedKey(group)) {
		applied = bytes.Clone(s.value(it))
	}
	if err := how.Begin(applied); err != nil {
		return err
	}

	bufferSize := snapshotBufferSize
	if how.isSmall {
		bufferSize = smallSnapshotBufferSize
	}
	x := exporter{Exporting: how, store: s, group: group, blobs: s.cloneCursor(it), out: bufio.NewWriterSize(how.To, bufferSize)}
	defer s.closeCursor(x.blobs)
	if err := x.sendData(it); err != nil || !x.named {
		return err
	}
	for {
		asked, err := x.answerRequest()
		if err != nil || !asked {
			return err
		}
	}
}

func (x *exporter) sendData(it *cursor) error {
	prefix := dataPrefix(x.group)
	it.SetBounds(prefix, layout.PrefixEnd(prefix))
	for ok := it.First(); ok && x.err == nil; ok = it.Next() {
		if blob := blobNamed(it.Key(), x.store.value(it)); blob.ID != 0 {
			if x.isSmall {
				return errNotSmall
			}
			x.sendBody(blob)
			x.pair(append(layout.ReferrerPrefix(nil, blob.ID), it.Key()...), nil)
		}
		x.pair(it.Key(), x.store.value(it))
	}
	x.store.must(it.Error())
	return x.endPart()
}

func (x *exporter) sendBody(blob record.Blob) {
	if x.BodiesOnRequest && blob.Size > 0 {
		x.named = true
		x.pair(layout.BlobPrefix(nil, blob.ID), binary.AppendUvarint(nil, blob.Size))
	} else {
		x.sendPieces(blob.ID)
	}
}

func (x *exporter) sendPieces(blob uint64) {
	x.blobs.SetBounds(layout.PieceKey(blob, 0), layout.ReferrerPrefix(nil, blob))
	for ok := x.blobs.First(); ok && x.err == nil; ok = x.blobs.Next() {
		x.pair(x.blobs.Key(), x.store.value(x.blobs))
	}
	x.store.must(x.blobs.Error())
}

// answerRequest returns false when the receiver asks for no more.
func (x *exporter) answerRequest() (asked bool, _ error) {
	var count uint32
	if err := binary.Read(x.To, binary.BigEndian, &count); err != nil || count == 0 {
		return false, err
	}
	if count > maxIDsAsked {
		return false, fmt.Errorf("%d bodies are asked for at once", count)
	}
	ids := make([]uint64, count)
	if err := binary.Read(x.To, binary.BigEndian, ids); err != nil {
		return false, err
	}
	for _, id := range ids {
		x.sendPieces(id)
	}
	return true, x.endPart()
}

// endPart sends the empty key, unless the group is damaged: the receiver must not take what may lack records.
func (x *exporter) endPart() error {
	if err := x.store.Damaged(x.group); err != nil {
		return err
	}
	x.pair(nil, nil)
	return x.out.Flush()
}

// pair sends a key and its value. A failure is kept in x.err.
func (x *exporter) pair(key, value []byte) {
	for _, b := range [][]byte{key, value} {
		_, _ = x.out.Write(binary.AppendUvarint(x.out.AvailableBuffer(), uint64(len(b)))) // the next write has the error too
		_, x.err = x.out.Write(b)
	}
}
