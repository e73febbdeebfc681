package amqp

import (
	"encoding/binary"
	"math/bits"
)

// PropertyFlags says which properties a message has.
type PropertyFlags uint16

// The flags, with their values on the wire. The two lowest bits name no
// property. As in RabbitMQ they are carried along and otherwise ignored.
const (
	HasContentType PropertyFlags = 1 << (15 - iota)
	HasContentEncoding
	HasHeaders
	HasDeliveryMode
	HasPriority
	HasCorrelationID
	HasReplyTo
	HasExpiration
	HasMessageID
	HasTimestamp
	HasType
	HasUserID
	HasAppID
	HasClusterID

	knownProperties = ^(HasClusterID - 1)
)

// highest returns the highest flag in f, which is not empty.
func (f PropertyFlags) highest() PropertyFlags {
	return HasContentType >> bits.LeadingZeros16(uint16(f))
}

// Properties is a view of a message's encoded properties. Only Present tells a
// missing property from an empty one, so set its flag along with a field.
type Properties struct {
	Present                                       PropertyFlags
	ContentType, ContentEncoding                  []byte
	Headers                                       RawTable
	DeliveryMode, Priority                        uint8
	CorrelationID, ReplyTo, Expiration, MessageID []byte
	Timestamp                                     uint64
	Type, UserID, AppID, ClusterID                []byte
}

// Parse makes p a view of raw, a flags word and a property list. It checks all
// of raw, down to the last nested header, and allocates nothing. After an error
// p is zero.
func (p *Properties) Parse(raw []byte) error { return MaxNesting.ParseProperties(p, raw) }

// ParseProperties is [Properties.Parse] with this limit.
func (limit Nesting) ParseProperties(p *Properties, raw []byte) error {
	*p = Properties{}
	if err := p.parse(raw, limit); err != nil {
		*p = Properties{}
		return malformed("message properties", err)
	}
	return nil
}

func (p *Properties) parse(raw []byte, limit Nesting) error {
	if len(raw) < 2 {
		return errTruncated
	}
	p.Present = PropertyFlags(binary.BigEndian.Uint16(raw))
	rest := raw[2:]
	ok := true
	// The list is in the order of the flags, highest first. Visiting only those
	// that are set keeps the usual message, which has two or three, cheap.
	for todo := p.Present & knownProperties; todo != 0 && ok; {
		flag := todo.highest()
		todo &^= flag
		switch flag {
		case HasHeaders:
			p.Headers, rest, ok = cutLong(rest)
		case HasDeliveryMode:
			p.DeliveryMode, rest, ok = cutUint8(rest)
		case HasPriority:
			p.Priority, rest, ok = cutUint8(rest)
		case HasTimestamp:
			p.Timestamp, rest, ok = cutUint64(rest)
		default:
			*p.shortString(flag), rest, ok = cutShort(rest)
		}
	}
	switch {
	case !ok:
		return errTruncated
	case len(rest) > 0:
		return trailingBytes(len(rest))
	}
	return limit.checkTable(p.Headers, 1)
}

// Append appends the flags word and the properties that Present names. What
// Parse accepted comes out byte for byte.
func (p *Properties) Append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint16(dst, uint16(p.Present))
	for todo := p.Present & knownProperties; todo != 0; {
		flag := todo.highest()
		todo &^= flag
		switch flag {
		case HasHeaders:
			dst = appendLong(dst, []byte(p.Headers))
		case HasDeliveryMode:
			dst = append(dst, p.DeliveryMode)
		case HasPriority:
			dst = append(dst, p.Priority)
		case HasTimestamp:
			dst = binary.BigEndian.AppendUint64(dst, p.Timestamp)
		default:
			dst = appendShort(dst, *p.shortString(flag))
		}
	}
	return dst
}

// shortString returns the field of a property that is a short string.
func (p *Properties) shortString(flag PropertyFlags) *[]byte {
	switch flag {
	case HasContentType:
		return &p.ContentType
	case HasContentEncoding:
		return &p.ContentEncoding
	case HasCorrelationID:
		return &p.CorrelationID
	case HasReplyTo:
		return &p.ReplyTo
	case HasExpiration:
		return &p.Expiration
	case HasMessageID:
		return &p.MessageID
	case HasType:
		return &p.Type
	case HasUserID:
		return &p.UserID
	case HasAppID:
		return &p.AppID
	case HasClusterID:
		return &p.ClusterID
	default:
		panic("amqp: property is not a short string")
	}
}
