package amqp

import (
	"encoding/binary"
	"fmt"
)

// ClassConnection is the class of the methods that travel on channel 0.
const ClassConnection = 10

const (
	classChannel  = 20
	classAccess   = 30
	classExchange = 40
	classQueue    = 50
	classBasic    = 60
	classConfirm  = 85
	classTx       = 90
)

// MethodID is a class number in the high 16 bits and a method number in the
// low, as they start the payload of a method frame.
type MethodID uint32

// The methods that a connection picks out before, or instead of, decoding them.
const (
	ConnectionCloseID   MethodID = ClassConnection<<16 | 50
	ConnectionCloseOkID MethodID = ClassConnection<<16 | 51
	ChannelCloseID      MethodID = classChannel<<16 | 40
	ChannelCloseOkID    MethodID = classChannel<<16 | 41
	BasicPublishID      MethodID = classBasic<<16 | 40
	BasicAckID          MethodID = classBasic<<16 | 80
)

const (
	basicDeliverID MethodID = classBasic<<16 | 60

	methodIDSize = 4
)

// PeekMethodID returns the id in the payload of a method frame, or 0 if the
// payload is too short to have one.
func PeekMethodID(payload []byte) MethodID {
	if len(payload) < methodIDSize {
		return 0
	}
	return MethodID(binary.BigEndian.Uint32(payload))
}

// Class returns the class number.
func (id MethodID) Class() uint16 { return uint16(id >> 16) }

// Method returns the number of the method within its class.
func (id MethodID) Method() uint16 { return uint16(id) }

// String returns the specification's name, such as "queue.declare-ok", or the
// two numbers if the method is unknown.
func (id MethodID) String() string {
	if kind, ok := methodKinds[id]; ok {
		return kind.name
	}
	return fmt.Sprintf("%d.%d", id.Class(), id.Method())
}

// Method is a pointer to one of this package's method structs, such as
// [*QueueDeclare].
type Method interface {
	// ID returns the method's class and number.
	ID() MethodID
	// fields passes each field to c, in the order of the wire.
	fields(c codec) codec
}

// DecodeMethod decodes the payload of a method frame. The result shares no
// memory with the payload.
//
// As in RabbitMQ, short strings must be UTF-8, except in tables and in the
// methods that carry a message: publish, return, deliver and get-ok.
func DecodeMethod(payload []byte) (Method, error) { return MaxNesting.DecodeMethod(payload) }

// DecodeMethod is the function of that name, with this limit.
func (limit Nesting) DecodeMethod(payload []byte) (Method, error) {
	if len(payload) < methodIDSize {
		return nil, malformed("method frame", errTruncated)
	}
	id := PeekMethodID(payload)
	kind, ok := methodKinds[id]
	if !ok {
		return nil, Errorf(NotImplemented, "unknown method %d of class %d", id.Method(), id.Class())
	}
	m := kind.new()
	c := m.fields(codec{buf: payload[methodIDSize:], nesting: int32(limit)})
	switch {
	case c.err != nil:
		return nil, malformed(kind.name, c.err)
	case len(c.buf) > 0:
		return nil, malformed(kind.name, trailingBytes(len(c.buf)))
	}
	return m, nil
}

// AppendMethod appends m as a whole frame. A short string of more than 255
// bytes is cut on a rune boundary.
func AppendMethod(dst []byte, channel uint16, m Method) []byte {
	dst, start := beginFrame(dst, FrameMethod, channel)
	dst = binary.BigEndian.AppendUint32(dst, uint32(m.ID()))
	return endFrame(m.fields(codec{buf: dst, writing: true}).buf, start)
}
