package session

import (
	"bytes"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// maxInlineBody is the largest body that is ever whole in memory. A larger
// one goes to the store as it arrives, as a blob.
const maxInlineBody = 1 << 20

// freeHeader is the size of the properties that a half-sent publish keeps outside the allowance.
const freeHeader = 1 << 10

// incoming is a publish whose parts are still arriving. However many there are,
// they keep to the hub's InputMemory, because the rest go to the store.
type incoming struct {
	awaits    Part
	content   record.Content
	mandatory bool
	missing   uint64 // bytes of the body
	blob      *persist.BlobWriter
	// From the input allowance: for the body or a piece of it, and for the rest.
	reserved, reservedHeader int
	// header, unless it is zero, is where content's Properties, ExtraKeys and Native have been spilled. It is pinned.
	header record.Blob
}

func (in *incoming) abandon(h *Hub) {
	if in.blob != nil {
		h.Store.Unpin(in.content.Blob)
	}
	in.reset(h)
}

func (in *incoming) reset(h *Hub) {
	if reserved := in.reserved + in.reservedHeader; reserved > 0 {
		h.InputMemory.Give(reserved)
	}
	if in.header.ID != 0 {
		h.Store.Unpin(in.header)
	}
	*in = incoming{}
}

// makeRoom is for a body that comes in several parts, or is too large to stay in memory.
func (in *incoming) makeRoom(s *Session) {
	h := s.hub
	size := int(in.missing)
	if size <= maxInlineBody && s.reserve(&h.InputMemory, size) {
		in.content.Body = make([]byte, 0, size)
		in.reserved = size
		return
	}
	in.content.Blob, in.blob = h.Store.NewBlob(in.missing)
	if s.reserve(&h.InputMemory, persist.PieceSize) {
		in.reserved = persist.PieceSize
	}
}

// onDisk returns the bytes that the publish has in the store so far.
func (in *incoming) onDisk() int64 {
	if in.blob == nil {
		return int64(in.header.Size)
	}
	return int64(in.header.Size + in.content.Blob.Size - in.missing)
}

func (in *incoming) headerSize() int {
	return len(in.content.Properties) + len(in.content.ExtraKeys) + len(in.content.Native)
}

func (in *incoming) spillHeader(h *Hub) {
	m := &in.content
	header := record.Content{Properties: m.Properties, ExtraKeys: m.ExtraKeys, Protocol: m.Protocol, Native: m.Native, TTL: record.Never}
	in.header = h.Store.PutBlob(header.Append(make([]byte, 0, header.Size())))
	m.Properties = nil
	m.ExtraKeys = nil
	m.Native = nil
}

func (in *incoming) restoreHeader(h *Hub) error {
	stored, whole := h.Store.WholeBlob(in.header)
	if !whole {
		return amqp.Errorf(amqp.InternalError, "the message's properties cannot be read back from the disk")
	}
	var header record.Content
	record.Message(stored).Open(&header)
	in.content.Properties = header.Properties
	in.content.ExtraKeys = header.ExtraKeys
	in.content.Native = header.Native
	return nil
}

// spill moves to the store all that the publish has reserved memory for.
func (in *incoming) spill(h *Hub) {
	if in.reservedHeader > 0 {
		in.spillHeader(h)
	}
	if in.reserved > 0 {
		in.spillBody(h)
	}
	h.InputMemory.Give(in.reserved + in.reservedHeader)
	in.reserved = 0
	in.reservedHeader = 0
}

func (in *incoming) spillBody(h *Hub) {
	if in.blob == nil {
		received := in.content.Body
		in.content.Body = nil
		in.content.Blob, in.blob = h.Store.NewBlob(uint64(len(received)) + in.missing)
		in.blob.Add(received)
	}
	in.blob.Park()
}

// borrow notes that ch's incoming message points into the read buffer.
func (s *Session) borrow(ch *Channel) {
	if s.borrower != ch {
		s.stopBorrowing()
		s.borrower = ch
	}
}

func (s *Session) stopBorrowing() {
	if ch := s.borrower; ch != nil && ch.incoming.awaits != NoPart {
		ch.keepHeader()
	}
	s.borrower = nil
}

// keepHeader copies what the incoming message has in the read buffer.
func (ch *Channel) keepHeader() {
	s := ch.session
	in := &ch.incoming
	if size := in.headerSize(); size > freeHeader {
		if s.reserve(&s.hub.InputMemory, size) {
			in.reservedHeader = size
		} else {
			in.spillHeader(s.hub)
			ch.countDisk()
		}
	}
	m := &in.content
	m.Exchange = bytes.Clone(m.Exchange)
	m.RoutingKey = bytes.Clone(m.RoutingKey)
	m.Properties = bytes.Clone(m.Properties)
	m.Native = bytes.Clone(m.Native)
}
