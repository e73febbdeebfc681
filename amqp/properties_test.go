package amqp

import (
	"bytes"
	"fmt"
	"reflect"
	"testing"
)

const allPropertiesWire = "fffc 01'a' 01'b'" + oneFieldWire + "02 09 01'c' 01'd' 01'e' 01'f'" + tagWire + "01'g' 01'h' 01'i' 01'j'"

var allProperties = Properties{
	Present:     0xfffc,
	ContentType: []byte("a"), ContentEncoding: []byte("b"), Headers: wire("01'k' 't'01"),
	DeliveryMode: 2, Priority: 9,
	CorrelationID: []byte("c"), ReplyTo: []byte("d"), Expiration: []byte("e"), MessageID: []byte("f"),
	Timestamp: tag,
	Type:      []byte("g"), UserID: []byte("h"), AppID: []byte("i"), ClusterID: []byte("j"),
}

var propertiesExamples = []struct {
	raw  string
	want Properties
}{
	{"0000", Properties{}},
	{allPropertiesWire, allProperties},
	{"8000 01'v'", Properties{Present: HasContentType, ContentType: []byte("v")}},
	{"4000 01'v'", Properties{Present: HasContentEncoding, ContentEncoding: []byte("v")}},
	{"2000 00000000", Properties{Present: HasHeaders, Headers: RawTable{}}},
	{"1000 02", Properties{Present: HasDeliveryMode, DeliveryMode: 2}},
	{"0800 00", Properties{Present: HasPriority}},
	{"0400 01ff", Properties{Present: HasCorrelationID, CorrelationID: []byte{0xff}}},
	{"0200 00", Properties{Present: HasReplyTo, ReplyTo: []byte{}}},
	{"0100 01'v'", Properties{Present: HasExpiration, Expiration: []byte("v")}},
	{"0080 01'v'", Properties{Present: HasMessageID, MessageID: []byte("v")}},
	{"0040 0000000000000001", Properties{Present: HasTimestamp, Timestamp: 1}},
	{"0020 01'v'", Properties{Present: HasType, Type: []byte("v")}},
	{"0010 01'v'", Properties{Present: HasUserID, UserID: []byte("v")}},
	{"0008 01'v'", Properties{Present: HasAppID, AppID: []byte("v")}},
	{"0004 01'v'", Properties{Present: HasClusterID, ClusterID: []byte("v")}},
	{"0003", Properties{Present: 3}},
}

func TestProperties(t *testing.T) {
	for _, tc := range propertiesExamples {
		got := allProperties // none of which may be left over
		if err := got.Parse(wire(tc.raw)); err != nil || !reflect.DeepEqual(got, tc.want) {
			t.Errorf("%s: read %+v, %v, want %+v", tc.raw, got, err, tc.want)
		}
		if got := tc.want.Append(wire("ff")); !bytes.Equal(got, wire("ff"+tc.raw)) {
			t.Errorf("%s: wrote % x", tc.raw, got[1:])
		}
	}
}

func TestAppendWritesOnlyWhatIsPresent(t *testing.T) {
	p := allProperties
	p.Present = HasPriority | HasAppID
	if got, want := p.Append(nil), wire("0808 09 01'i'"); !bytes.Equal(got, want) {
		t.Errorf("got % x, want % x", got, want)
	}
}

func TestPropertiesRefuseEveryWrongLength(t *testing.T) {
	for _, tc := range propertiesExamples {
		raw := wire(tc.raw)
		for n := range len(raw) {
			p := allProperties
			wantError(t, fmt.Sprintf("%s cut to %d bytes", tc.raw, n), p.Parse(raw[:n]), FrameError, "truncated")
			if !reflect.DeepEqual(p, Properties{}) {
				t.Errorf("%s cut to %d bytes: left %+v behind", tc.raw, n, p)
			}
		}
		wantError(t, tc.raw+" with a byte too many", new(Properties).Parse(append(raw, 0)), FrameError, "trailing bytes (1)")
	}
}

func TestPropertiesCheckHeaders(t *testing.T) {
	for _, tc := range malformedTables {
		raw := wire(fmt.Sprintf("2000 %08x %s", len(wire(tc.fields)), tc.fields))
		wantError(t, tc.rule, new(Properties).Parse(raw), FrameError, tc.cause)
	}
}

func TestAppendingToHeadersLeavesTheMessageAlone(t *testing.T) {
	raw := wire(allPropertiesWire)
	var p Properties
	if err := p.Parse(raw); err != nil {
		t.Fatal(err)
	}
	p.Headers = AppendField(p.Headers, "n", nil)
	if !bytes.Equal(raw, wire(allPropertiesWire)) {
		t.Errorf("the encoded properties became % x", raw)
	}
}
