package record

import (
	"encoding/binary"
	"errors"
)

// Chunk is a part of a transaction that is too large for one commit. Once the
// transaction is committed, each chunk has a record until its queues have it.
type Chunk struct {
	VHost string
	// Data is the routed messages, in the form that package vhost gives them.
	// Its id orders a transaction's chunks.
	Data Blob
	// Bodies are the blobs that those messages name.
	Bodies []Blob
}

// Blobs returns all that must last as long as the chunk.
func (c Chunk) Blobs() []Blob { return append([]Blob{c.Data}, c.Bodies...) }

// Append appends the chunk's record: the vhost's name, and each blob's id and size.
func (c Chunk) Append(dst []byte) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(c.VHost)))
	dst = append(dst, c.VHost...)
	for _, blob := range c.Blobs() {
		dst = binary.AppendUvarint(dst, blob.ID)
		dst = binary.AppendUvarint(dst, blob.Size)
	}
	return dst
}

// ParseChunk reads what Append wrote.
func ParseChunk(b []byte) (Chunk, error) {
	in := reader{rest: b}
	c := Chunk{VHost: string(in.counted())}
	c.Data = Blob{ID: in.uvarint(), Size: in.uvarint()}
	for len(in.rest) > 0 {
		c.Bodies = append(c.Bodies, Blob{ID: in.uvarint(), Size: in.uvarint()})
	}
	if !in.finished() {
		return Chunk{}, errors.New("the record of a transaction's chunk is cut short")
	}
	return c, nil
}
