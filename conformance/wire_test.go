package conformance

import (
	"encoding/binary"
	"fmt"
	"io"
	"strings"
	"testing"
)

// A method is a class id and a method id.
type method struct{ class, id uint16 }

func (m method) String() string { return fmt.Sprintf("%d.%d", m.class, m.id) }

var (
	noMethod = method{0, 0}

	connectionStart   = method{10, 10}
	connectionStartOk = method{10, 11}
	connectionTune    = method{10, 30}
	connectionTuneOk  = method{10, 31}
	connectionOpen    = method{10, 40}
	connectionOpenOk  = method{10, 41}
	connectionClose   = method{10, 50}
	connectionCloseOk = method{10, 51}

	channelOpen    = method{20, 10}
	channelOpenOk  = method{20, 11}
	channelFlow    = method{20, 20}
	channelFlowOk  = method{20, 21}
	channelClose   = method{20, 40}
	channelCloseOk = method{20, 41}

	accessRequest   = method{30, 10}
	accessRequestOk = method{30, 11}

	exchangeDeclare = method{40, 10}
	exchangeDelete  = method{40, 20}
	exchangeBind    = method{40, 30}
	exchangeUnbind  = method{40, 40}

	queueDeclare   = method{50, 10}
	queueDeclareOk = method{50, 11}
	queueBind      = method{50, 20}
	queuePurge     = method{50, 30}
	queueDelete    = method{50, 40}
	queueUnbind    = method{50, 50}

	basicQos          = method{60, 10}
	basicQosOk        = method{60, 11}
	basicConsume      = method{60, 20}
	basicConsumeOk    = method{60, 21}
	basicCancel       = method{60, 30}
	basicCancelOk     = method{60, 31}
	basicPublish      = method{60, 40}
	basicReturn       = method{60, 50}
	basicDeliver      = method{60, 60}
	basicGet          = method{60, 70}
	basicGetOk        = method{60, 71}
	basicGetEmpty     = method{60, 72}
	basicAck          = method{60, 80}
	basicReject       = method{60, 90}
	basicRecoverAsync = method{60, 100}
	basicRecover      = method{60, 110}
	basicNack         = method{60, 120}

	confirmSelect   = method{85, 10}
	confirmSelectOk = method{85, 11}

	txSelect   = method{90, 10}
	txCommit   = method{90, 20}
	txRollback = method{90, 30}
)

const (
	frameMethod    = 1
	frameHeader    = 2
	frameBody      = 3
	frameHeartbeat = 8
	frameEnd       = 0xCE

	// frameOverhead is what a frame takes beyond its payload.
	frameOverhead = 8
)

type frame struct {
	kind    uint8
	channel uint16
	payload []byte
}

func methodFrame(channel uint16, m method, args ...any) frame {
	return frame{frameMethod, channel, append(encode(m.class, m.id), encode(args...)...)}
}

// headerFrame is a content header. The properties begin with their flags.
func headerFrame(channel uint16, size int, properties []byte) frame {
	return frame{frameHeader, channel, encode(uint16(60), uint16(0), uint64(size), properties)}
}

func bodyFrame(channel uint16, body string) frame { return frame{frameBody, channel, []byte(body)} }

// method returns noMethod for a frame of another kind.
func (f frame) method() method {
	if f.kind != frameMethod || len(f.payload) < 4 {
		return noMethod
	}
	return method{binary.BigEndian.Uint16(f.payload), binary.BigEndian.Uint16(f.payload[2:])}
}

func (f frame) args() *decoder { return &decoder{f.payload[4:]} }

func (f frame) String() string {
	return fmt.Sprintf("frame of type %d on channel %d, method %v, payload %.300q", f.kind, f.channel, f.method(), f.payload)
}

func readFrame(r io.Reader) (frame, error) {
	var head [7]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return frame{}, err
	}
	size := binary.BigEndian.Uint32(head[3:])
	if size > 1<<20 {
		return frame{}, fmt.Errorf("% x does not begin a frame", head)
	}
	rest := make([]byte, size+1)
	if _, err := io.ReadFull(r, rest); err != nil {
		return frame{}, err
	}
	if rest[size] != frameEnd {
		return frame{}, fmt.Errorf("frame ends with %#x", rest[size])
	}
	return frame{head[0], binary.BigEndian.Uint16(head[1:]), rest[:size]}, nil
}

type (
	// longstr is a string with a 32-bit length. A plain string has an 8-bit one.
	longstr string
	// fields is a field table. A value is its type tag and then its bytes.
	fields map[string]string
)

// reserved stands for the unused 16 bits that begin many methods.
const reserved = uint16(0)

// noProperties is a property list with no flag set.
var noProperties = []byte{0, 0}

// field encodes a value for a field table.
func field(tag byte, value ...any) string { return string(tag) + string(encode(value...)) }

// bits packs flags into an octet, the first one lowest.
func bits(flags ...bool) (b uint8) {
	for i, set := range flags {
		if set {
			b |= 1 << i
		}
	}
	return b
}

// encode lays out values by their Go types. A []byte goes in as it is.
func encode(values ...any) []byte {
	var b []byte
	for _, v := range values {
		switch v := v.(type) {
		case []byte:
			b = append(b, v...)
		case string:
			b = append(append(b, uint8(len(v))), v...)
		case longstr:
			b = append(binary.BigEndian.AppendUint32(b, uint32(len(v))), v...)
		case fields:
			var table []byte
			for name, value := range v {
				table = append(table, encode(name, []byte(value))...)
			}
			b = append(b, encode(longstr(table))...)
		case frame:
			b = append(b, encode(v.kind, v.channel, longstr(v.payload), uint8(frameEnd))...)
		default:
			var err error
			if b, err = binary.Append(b, binary.BigEndian, v); err != nil {
				panic(err)
			}
		}
	}
	return b
}

// A decoder reads arguments in order. It panics if they run out.
type decoder struct{ rest []byte }

func (d *decoder) take(n int) []byte {
	b := d.rest[:n:len(d.rest)]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) uint8() uint8     { return d.take(1)[0] }
func (d *decoder) uint16() uint16   { return binary.BigEndian.Uint16(d.take(2)) }
func (d *decoder) uint32() uint32   { return binary.BigEndian.Uint32(d.take(4)) }
func (d *decoder) uint64() uint64   { return binary.BigEndian.Uint64(d.take(8)) }
func (d *decoder) shortstr() string { return string(d.take(int(d.uint8()))) }
func (d *decoder) longstr() string  { return string(d.take(int(d.uint32()))) }

func (d *decoder) fields() fields {
	widths := map[byte]int{'V': 0, 't': 1, 'b': 1, 'B': 1, 's': 2, 'u': 2, 'I': 4, 'i': 4, 'f': 4, 'D': 5, 'l': 8, 'L': 8, 'd': 8, 'T': 8}
	out := fields{}
	for table := (&decoder{[]byte(d.longstr())}); len(table.rest) > 0; {
		name, tag := table.shortstr(), table.uint8()
		if width, ok := widths[tag]; ok {
			out[name] = field(tag, table.take(width))
		} else {
			out[name] = field(tag, longstr(table.longstr()))
		}
	}
	return out
}

// A closure is a channel.close or a connection.close from the broker. In one
// that a test expects, text is only how the reply text must begin.
type closure struct {
	scope  string
	code   uint16
	failed method
	text   string
}

var codeNames = map[uint16]string{
	320: "CONNECTION_FORCED", 403: "ACCESS_REFUSED", 404: "NOT_FOUND", 405: "RESOURCE_LOCKED",
	406: "PRECONDITION_FAILED", 501: "FRAME_ERROR", 502: "SYNTAX_ERROR", 503: "COMMAND_INVALID",
	504: "CHANNEL_ERROR", 505: "UNEXPECTED_FRAME", 530: "NOT_ALLOWED", 540: "NOT_IMPLEMENTED",
}

// anyMethod in an expected closure leaves the class and method ids unchecked.
var anyMethod = method{0xFFFF, 0xFFFF}

// channelError expects a channel.close whose text is the code's name, " - "
// and then something that begins with detail.
func channelError(code uint16, failed method, detail string) closure {
	return closure{"channel", code, failed, codeNames[code] + " - " + detail}
}

// connectionError is channelError for a connection.close.
func connectionError(code uint16, failed method, detail string) closure {
	return closure{"connection", code, failed, codeNames[code] + " - " + detail}
}

// closure decodes the frame if it is either kind of close.
func (f frame) closure() (closure, bool) {
	scope, ok := map[method]string{channelClose: "channel", connectionClose: "connection"}[f.method()]
	if !ok {
		return closure{}, false
	}
	d := f.args()
	return closure{scope: scope, code: d.uint16(), text: d.shortstr(), failed: method{d.uint16(), d.uint16()}}, true
}

func (c closure) String() string {
	return fmt.Sprintf("%s.close %d on %v %q", c.scope, c.code, c.failed, c.text)
}

func (c closure) check(t *testing.T, want closure) {
	t.Helper()
	if c.scope != want.scope || c.code != want.code || !strings.HasPrefix(c.text, want.text) ||
		(want.failed != anyMethod && c.failed != want.failed) {
		t.Fatalf("\n got %v\nwant %v...", c, want)
	}
}

// theQueue and theExchange name a resource as reply texts do.
func theQueue(name string) string {
	return fmt.Sprintf("queue '%s' in vhost '%s'", name, shared.uri.Vhost)
}

func theExchange(name string) string {
	return fmt.Sprintf("exchange '%s' in vhost '%s'", name, shared.uri.Vhost)
}
