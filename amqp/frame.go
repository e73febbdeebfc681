package amqp

import "encoding/binary"

// ProtocolHeader is what a client sends before its first frame.
const ProtocolHeader = "AMQP\x00\x00\x09\x01"

const (
	// FrameOverhead is how many bytes a frame adds to its payload.
	FrameOverhead = 8
	// FrameMinSize is the frame size, overhead included, that every peer must
	// accept, and so the limit until the connection is tuned.
	FrameMinSize = 4096

	frameHeaderSize = 7
	frameEnd        = 0xCE
)

// FrameType says what a frame's payload holds.
type FrameType uint8

// The frame types.
const (
	FrameMethod    FrameType = 1
	FrameHeader    FrameType = 2
	FrameBody      FrameType = 3
	FrameHeartbeat FrameType = 8
)

// Frame is one frame. Its payload is a view of the bytes it was parsed from.
type Frame struct {
	Type    FrameType
	Channel uint16
	Payload []byte
}

// ParseFrame parses the frame at the start of b and returns its whole length.
//
// If size > len(b) the frame is incomplete and f is zero: call again with at
// least size bytes. The type and the length are checked as soon as the 7 bytes
// of the header are there, so a caller never waits or makes room for a frame
// that will be refused. After an error the stream cannot be read any further.
func ParseFrame(b []byte, maxPayload int) (f Frame, size int, err error) {
	if len(b) < frameHeaderSize {
		return Frame{}, frameHeaderSize, nil
	}
	typ := FrameType(b[0])
	length := binary.BigEndian.Uint32(b[3:])
	switch typ {
	case FrameMethod, FrameHeader, FrameBody:
	case FrameHeartbeat:
		if length != 0 {
			return Frame{}, 0, Errorf(FrameError, "heartbeat frame with a payload of %d bytes", length)
		}
	default:
		return Frame{}, 0, Errorf(FrameError, "unknown frame type %d", typ)
	}
	if int64(length) > int64(maxPayload) {
		return Frame{}, 0, Errorf(FrameError, "frame too large: payload of %d bytes, limit %d", length, maxPayload)
	}
	end := frameHeaderSize + int(length)
	if end >= len(b) {
		return Frame{}, end + 1, nil
	}
	if b[end] != frameEnd {
		return Frame{}, 0, Errorf(FrameError, "invalid frame end marker 0x%02x", b[end])
	}
	return Frame{typ, binary.BigEndian.Uint16(b[1:]), b[frameHeaderSize:end:end]}, end + 1, nil
}

// AppendHeartbeat appends a heartbeat frame.
func AppendHeartbeat(dst []byte) []byte {
	return endFrame(beginFrame(dst, FrameHeartbeat, 0))
}

// beginFrame appends a frame header and returns where the payload starts.
func beginFrame(dst []byte, typ FrameType, channel uint16) (out []byte, start int) {
	return append(dst, byte(typ), byte(channel>>8), byte(channel), 0, 0, 0, 0), len(dst) + frameHeaderSize
}

// endFrame completes the frame whose payload was appended since beginFrame.
func endFrame(dst []byte, start int) []byte {
	return append(endLong(dst, start), frameEnd)
}
