package amqp

import "encoding/binary"

// This file has the frames that every message passes through. They bypass the
// codec, so that a message costs no allocation and no indirect call.

// contentHeaderSize covers the class, the weight and the body size.
const contentHeaderSize = 12

// Publish is a basic.publish whose names are views of the frame.
type Publish struct {
	Exchange, RoutingKey []byte
	Mandatory, Immediate bool
}

// ParsePublish parses the payload of a basic.publish frame, which the caller
// has recognised with [PeekMethodID]. As in RabbitMQ, the exchange and the
// routing key need not be UTF-8.
func ParsePublish(payload []byte) (Publish, error) {
	const namesAt = methodIDSize + 2 // after the reserved ticket
	if len(payload) < namesAt {
		return Publish{}, wrongLength(BasicPublishID, -1)
	}
	// A failed cut leaves no rest, so the last check covers all three.
	exchange, rest, _ := cutShort(payload[namesAt:])
	key, rest, _ := cutShort(rest)
	if len(rest) != 1 {
		return Publish{}, wrongLength(BasicPublishID, len(rest)-1)
	}
	return Publish{Exchange: exchange, RoutingKey: key, Mandatory: rest[0]&1 != 0, Immediate: rest[0]&2 != 0}, nil
}

// ParseAck parses the payload of a basic.ack frame, which the caller has
// recognised with [PeekMethodID].
func ParseAck(payload []byte) (tag uint64, multiple bool, err error) {
	const size = methodIDSize + 8 + 1
	if len(payload) != size {
		return 0, false, wrongLength(BasicAckID, len(payload)-size)
	}
	return binary.BigEndian.Uint64(payload[methodIDSize:]), payload[size-1]&1 != 0, nil
}

// wrongLength is the error that DecodeMethod gives for a method with excess
// bytes too many or, if excess is negative, too few.
func wrongLength(id MethodID, excess int) error {
	if excess < 0 {
		return malformed(id.String(), errTruncated)
	}
	return malformed(id.String(), trailingBytes(excess))
}

// AppendDeliver appends a basic.deliver frame.
func AppendDeliver(dst []byte, channel uint16, consumerTag string, deliveryTag uint64, redelivered bool, exchange, routingKey []byte) []byte {
	dst, start := beginFrame(dst, FrameMethod, channel)
	dst = binary.BigEndian.AppendUint32(dst, uint32(basicDeliverID))
	dst = appendShort(dst, consumerTag)
	dst = binary.BigEndian.AppendUint64(dst, deliveryTag)
	dst = append(dst, boolByte(redelivered))
	dst = appendShort(dst, exchange)
	dst = appendShort(dst, routingKey)
	return endFrame(dst, start)
}

// ParseContentHeader parses the payload of a content header frame. The
// properties, a flags word and a list, are a view that has not been checked:
// [Properties.Parse] does that.
func ParseContentHeader(payload []byte) (bodySize uint64, properties []byte, err error) {
	if len(payload) < contentHeaderSize {
		return 0, nil, malformed("content header", errTruncated)
	}
	if class := binary.BigEndian.Uint16(payload); class != classBasic {
		return 0, nil, Errorf(UnexpectedFrame, "expected content header for class %d, got one for class %d instead", classBasic, class)
	}
	if weight := binary.BigEndian.Uint16(payload[2:]); weight != 0 {
		return 0, nil, Errorf(UnexpectedFrame, "content header has weight %d, which must be 0", weight)
	}
	return binary.BigEndian.Uint64(payload[4:]), payload[contentHeaderSize:len(payload):len(payload)], nil
}

// AppendContentHeader appends a content header frame. The properties are a
// flags word and a list, as [Properties.Append] writes them.
func AppendContentHeader(dst []byte, channel uint16, bodySize uint64, properties []byte) []byte {
	dst, start := beginFrame(dst, FrameHeader, channel)
	dst = append(dst, 0, classBasic, 0, 0)
	dst = binary.BigEndian.AppendUint64(dst, bodySize)
	return endFrame(append(dst, properties...), start)
}

// AppendBody appends body in frames of at most frameMax bytes, overhead
// included. As in connection.tune, a frameMax of 0 means no limit. An empty
// body has no frame.
func AppendBody(dst []byte, channel uint16, body []byte, frameMax int) []byte {
	room := frameMax - FrameOverhead
	if room <= 0 {
		room = len(body)
	}
	for len(body) > 0 {
		n := min(len(body), room)
		frame, start := beginFrame(dst, FrameBody, channel)
		dst = endFrame(append(frame, body[:n]...), start)
		body = body[n:]
	}
	return dst
}
