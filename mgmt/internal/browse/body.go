package browse

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"

	"github.com/leveret/leveret/persist/record"
)

// maxUnpacked is how much of a gzip body is shown or searched.
const maxUnpacked = 1 << 20

// ErrGone says that a large body was removed, with its message, while it was read.
var ErrGone = errors.New("the message has left its queue")

// Blobs is the part of persist.Store that reads large bodies.
type Blobs interface {
	PeekBlob(dst []byte, blob record.Blob, offset uint64) ([]byte, bool)
}

// Reader looks into messages for one goroutine, and keeps its buffers between them.
type Reader struct {
	Blobs Blobs
	// Stream says that a message's number gives its offset.
	Stream bool
	// Queue is the name of the one that is read, to which a parked message is replayed.
	Queue string

	gzip   gzip.Reader
	buffer bytes.Buffer
}

// Body returns the body as stored. A large one is never whole in memory.
func (r *Reader) Body(c *record.Content) io.Reader {
	if c.Blob.ID == 0 {
		return bytes.NewReader(c.Body)
	}
	return &blobReader{blobs: r.Blobs, blob: c.Blob}
}

type blobReader struct {
	blobs         Blobs
	blob          record.Blob
	offset        uint64
	piece, unread []byte
}

func (b *blobReader) Read(p []byte) (int, error) {
	if len(b.unread) == 0 {
		if b.offset == b.blob.Size {
			return 0, io.EOF
		}
		piece, found := b.blobs.PeekBlob(b.piece[:0], b.blob, b.offset)
		if !found {
			return 0, ErrGone
		}
		b.piece = piece
		b.unread = piece
		b.offset += uint64(len(piece))
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

// start returns up to limit bytes, which last until the next call, and whether there are more.
func (r *Reader) start(from io.Reader, limit int) (_ []byte, more bool, err error) {
	r.buffer.Reset()
	_, err = r.buffer.ReadFrom(io.LimitReader(from, int64(limit)+1))
	return r.buffer.Bytes()[:min(r.buffer.Len(), limit)], r.buffer.Len() > limit, err
}

var gzipMagic = []byte{0x1f, 0x8b}

// unpack is start for a body in gzip. A damaged one counts as none.
func (r *Reader) unpack(c *record.Content, limit int) (_ []byte, more, isGzip bool) {
	if c.Blob.ID == 0 && !bytes.HasPrefix(c.Body, gzipMagic) {
		return nil, false, false
	}
	// Empty blocks unpack to nothing, so the input needs a bound too.
	if err := r.gzip.Reset(io.LimitReader(r.Body(c), 2*maxUnpacked)); err != nil {
		return nil, false, false
	}
	unpacked, more, err := r.start(&r.gzip, limit)
	return unpacked, more, err == nil
}

func (r *Reader) bodyContains(c *record.Content, text []byte) bool {
	if unpacked, _, isGzip := r.unpack(c, maxUnpacked); isGzip {
		return bytes.Contains(unpacked, text)
	}
	if c.Blob.ID == 0 {
		return bytes.Contains(c.Body, text)
	}
	body := r.Body(c)
	r.buffer.Reset()
	for {
		_, err := io.CopyN(&r.buffer, body, maxUnpacked)
		found := bytes.Contains(r.buffer.Bytes(), text)
		if found || err != nil {
			return found
		}
		r.buffer.Next(max(r.buffer.Len()-len(text), 0)) // the rest is kept, as the text may span two reads
	}
}
