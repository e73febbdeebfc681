package amqp

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestParsePublish(t *testing.T) {
	for _, tc := range []struct {
		rule, payload string
		want          Publish
	}{
		{"mandatory", "003c 0028 0000 01'x' 03'key' 01", Publish{wire("'x'"), wire("'key'"), true, false}},
		{"immediate", "003c 0028 0000 00 00 02", Publish{wire(""), wire(""), false, true}},
		{"reserved fields are ignored", "003c 0028 0001 00 00 fc", Publish{wire(""), wire(""), false, false}},
		{"names need not be UTF-8", "003c 0028 0000 01ff 01fe 00", Publish{wire("ff"), wire("fe"), false, false}},
	} {
		if got, err := ParsePublish(wire(tc.payload)); err != nil || !reflect.DeepEqual(got, tc.want) {
			t.Errorf("%s: got %v, %v, want %v", tc.rule, got, err, tc.want)
		}
	}
}

func TestParseAck(t *testing.T) {
	for flags, want := range map[string]bool{"00": false, "01": true, "fe": false} {
		if got, multiple, err := ParseAck(wire("003c 0050" + tagWire + flags)); err != nil || got != tag || multiple != want {
			t.Errorf("flags %s: got %x, %t, %v, want multiple %t", flags, got, multiple, err, want)
		}
	}
}

func TestFastParsersRefuseEveryWrongLength(t *testing.T) {
	for example, parse := range map[string]func([]byte) error{
		"003c 0028 0000 01'x' 03'key' 01": func(b []byte) error { _, err := ParsePublish(b); return err },
		"003c 0050" + tagWire + "01":      func(b []byte) error { _, _, err := ParseAck(b); return err },
	} {
		payload := wire(example)
		id := PeekMethodID(payload)
		for n := range len(payload) {
			wantError(t, fmt.Sprintf("cut to %d bytes", n), parse(payload[:n]), FrameError, id.String()+": truncated")
		}
		wantError(t, "a byte too many", parse(append(payload, 0)), FrameError, id.String()+": trailing bytes (1)")
	}
}

func TestAppendDeliver(t *testing.T) {
	got := AppendDeliver(wire("ff"), 0x0102, "c", tag, true, []byte("x"), []byte("k"))
	if want := wire("ff 01 0102 00000013 003c 003c 01'c'" + tagWire + "01 01'x' 01'k' ce"); !bytes.Equal(got, want) {
		t.Errorf("got % x, want % x", got, want)
	}
	long := strings.Repeat("é", 200)
	got = AppendDeliver(nil, 1, long, 2, false, []byte(long), []byte(long))
	if want := AppendMethod(nil, 1, &BasicDeliver{long, 2, false, long, long}); !bytes.Equal(got, want) {
		t.Errorf("overlong strings: got % x, want them cut as by AppendMethod: % x", got, want)
	}
}

func TestContentHeader(t *testing.T) {
	const payload = "003c 0000 0000000100000002 1000 02"
	got := AppendContentHeader(wire("ff"), 0x0102, 1<<32+2, wire("1000 02"))
	if want := wire("ff 02 0102 0000000f" + payload + "ce"); !bytes.Equal(got, want) {
		t.Errorf("wrote % x, want % x", got, want)
	}
	size, properties, err := ParseContentHeader(wire(payload))
	if err != nil || size != 1<<32+2 || !bytes.Equal(properties, wire("1000 02")) {
		t.Errorf("read size %d, properties % x, error %v", size, properties, err)
	}
}

func TestParseContentHeaderRefuses(t *testing.T) {
	for n := range 12 {
		_, _, err := ParseContentHeader(wire("003c 0000 0000000000000000")[:n])
		wantError(t, fmt.Sprintf("cut to %d bytes", n), err, FrameError, "truncated")
	}
	_, _, err := ParseContentHeader(wire("0032 0000 0000000000000000 0000"))
	wantError(t, "another class", err, UnexpectedFrame, "got one for class 50")
	_, _, err = ParseContentHeader(wire("003c 0001 0000000000000000 0000"))
	wantError(t, "a weight", err, UnexpectedFrame, "weight 1")
}

func TestAppendBody(t *testing.T) {
	for _, tc := range []struct {
		rule, body string
		frameMax   int
		want       string
	}{
		{"an empty body has no frame", "", 11, ""},
		{"the limit includes the framing", "abc", 11, "03 0102 00000003 'abc' ce"},
		{"one byte more needs another frame", "abcd", 11, "03 0102 00000003 'abc' ce 03 0102 00000001 'd' ce"},
		{"no empty frame follows full ones", "abcd", 10, "03 0102 00000002 'ab' ce 03 0102 00000002 'cd' ce"},
		{"zero is no limit", "abcd", 0, "03 0102 00000004 'abcd' ce"},
	} {
		got := AppendBody(wire("ff"), 0x0102, []byte(tc.body), tc.frameMax)
		if want := wire("ff" + tc.want); !bytes.Equal(got, want) {
			t.Errorf("%s: got % x, want % x", tc.rule, got, want)
		}
	}
}
