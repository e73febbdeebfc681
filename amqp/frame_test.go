package amqp

import (
	"bytes"
	"reflect"
	"testing"
)

func TestParseFrame(t *testing.T) {
	for _, tc := range []struct {
		rule, in string
		want     Frame
		size     int
	}{
		{"method", "01 0102 00000004 005a000a ce", Frame{FrameMethod, 0x0102, wire("005a000a")}, 12},
		{"header", "02 ffff 00000001 aa ce", Frame{FrameHeader, 0xffff, wire("aa")}, 9},
		{"empty body", "03 0001 00000000 ce", Frame{FrameBody, 1, wire("")}, 8},
		{"heartbeat", "08 0000 00000000 ce", Frame{FrameHeartbeat, 0, wire("")}, 8},
		{"what follows is left alone", "03 0001 00000001 ce ce ffff", Frame{FrameBody, 1, wire("ce")}, 9},
	} {
		got, size, err := ParseFrame(wire(tc.in), 4)
		if err != nil || size != tc.size || !reflect.DeepEqual(got, tc.want) {
			t.Errorf("%s: got %v, %d, %v, want %v, %d", tc.rule, got, size, err, tc.want, tc.size)
		}
	}
}

func TestParseFrameAsksForMore(t *testing.T) {
	whole := wire("03 0001 00000003 'abc' ce")
	for n := range len(whole) {
		want := len(whole)
		if n < 7 {
			want = 7
		}
		f, size, err := ParseFrame(whole[:n], 3)
		if err != nil || size != want || !reflect.DeepEqual(f, Frame{}) {
			t.Errorf("%d bytes: got %v, %d, %v, want no frame and size %d", n, f, size, err, want)
		}
	}
}

func TestParseFrameRefuses(t *testing.T) {
	for _, tc := range []struct{ rule, in, cause string }{
		{"unknown type, from the header alone", "04 0000 00000001", "unknown frame type 4"},
		{"one byte too large, from the header alone", "03 0001 00000005", "payload of 5 bytes, limit 4"},
		{"the largest length", "03 0001 ffffffff", "too large"},
		{"heartbeat with a payload", "08 0000 00000001", "heartbeat"},
		{"wrong end marker", "03 0001 00000001 aa cd", "end marker 0xcd"},
	} {
		_, _, err := ParseFrame(wire(tc.in), 4)
		wantError(t, tc.rule, err, FrameError, tc.cause)
	}
}

func TestPayloadIsAViewThatCannotGrowIntoTheNextFrame(t *testing.T) {
	b := wire("03 0001 00000001 aa ce")
	if p := payloadOf(t, b); &p[0] != &b[7] || cap(p) != 1 {
		t.Errorf("payload is at %p with capacity %d, want %p and 1", &p[0], cap(p), &b[7])
	}
}

func TestAppendHeartbeat(t *testing.T) {
	if got, want := AppendHeartbeat(wire("ff")), wire("ff 08 0000 00000000 ce"); !bytes.Equal(got, want) {
		t.Errorf("got % x, want % x", got, want)
	}
}
