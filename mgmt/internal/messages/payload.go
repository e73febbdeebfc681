package messages

import (
	"bufio"
	"encoding/base64"
	"net/http"
	"unicode/utf8"

	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// payload is the start of a body. A blob is never whole in memory.
type payload struct {
	store   *persist.Store
	content *record.Content
	limit   uint64
}

// pieces reuses the memory of each piece for the next.
func (p payload) pieces(yield func([]byte) bool) {
	size := min(p.limit, p.content.BodySize())
	if p.content.Blob.ID == 0 {
		yield(p.content.Body[:size])
		return
	}
	var piece []byte
	for offset := uint64(0); offset < size; offset += uint64(len(piece)) {
		var err error
		piece, err = p.store.ReadBlob(piece[:0], p.content.Blob, offset)
		if err != nil {
			panic(http.ErrAbortHandler) // an answer that ended well would pass for the whole body
		}
		if !yield(piece[:min(uint64(len(piece)), size-offset)]) {
			return
		}
	}
}

func (p payload) isText() bool {
	var unchecked []byte
	for piece := range p.pieces {
		unchecked = append(unchecked, piece...)
		// The last character may go on in the next piece.
		last := max(len(unchecked)-1, 0)
		for last > 0 && len(unchecked)-last < utf8.UTFMax && !utf8.RuneStart(unchecked[last]) {
			last--
		}
		if !utf8.Valid(unchecked[:last]) {
			return false
		}
		unchecked = append(unchecked[:0], unchecked[last:]...)
	}
	return utf8.Valid(unchecked)
}

func (p payload) writeText(out *bufio.Writer) {
	for piece := range p.pieces {
		if _, err := out.Write(object.AppendEscaped(out.AvailableBuffer(), piece)); err != nil {
			return
		}
	}
}

func (p payload) writeBase64(out *bufio.Writer) {
	encoder := base64.NewEncoder(base64.StdEncoding, out)
	for piece := range p.pieces {
		if _, err := encoder.Write(piece); err != nil {
			return
		}
	}
	_ = encoder.Close() // out keeps the error
}
