package record

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// The golden bytes are in stores on disk: to change them is to change the format.
const (
	goldenPlain = "01 00 01 02 02000000 78 726b 0000 6869"
	goldenFull  = "1f 09 01 02 02000000 e803000000000000 0700000000000000 0000200000000000 02000000 0163 78 726b 0000"
	goldenRun   = "01 e907 03 05 64 0f" + goldenPlain + "01 00 00 03 c801 0f" + goldenPlain
	goldenMarks = "02 02 00 00 03 02 04 00"
	goldenLane  = "01 05 ac02 09 02 e807 01 01"
)

var (
	plain = Content{
		Exchange: []byte("x"), RoutingKey: []byte("rk"), Properties: []byte{0, 0}, Body: []byte("hi"), TTL: Never, Persistent: true,
	}
	full = Content{
		Exchange: []byte("x"), RoutingKey: []byte("rk"), Properties: []byte{0, 0}, Body: []byte{}, Blob: Blob{7, 2 << 20},
		ExtraKeys: []byte("\x01c"), TTL: 1000, Priority: 9, Persistent: true, DeadLetter: true,
	}
	sampleRun = Run{
		Entries: []Entry{{5, 100, plain.Append(nil)}, {6, 100, nil}, {9, 300, plain.Append(nil)}},
		Slots:   []Slot{{BodySize: 2}, {State: Settled}, {BodySize: 2}},
		Due:     1000,
	}
	markedSlots = []Slot{{BodySize: 2, Returns: 3}, {State: Settled}, {BodySize: 2, State: Expired}}
	sampleLane  = LaneState{Lane: Lane{Queue: 3, Priority: 1}, Head: 5, End: 300, Delivered: 9, Tally: Tally{2, 1000, 1}, Timed: true}
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func TestGoldenBytes(t *testing.T) {
	for _, tc := range []struct {
		name, want string
		got        []byte
	}{
		{"a plain message", goldenPlain, plain.Append(nil)},
		{"a message with every field", goldenFull, full.Append(nil)},
		{"a run", goldenRun, sampleRun.AppendEntries(nil)},
		{"marks", goldenMarks, AppendMarks(nil, markedSlots, 1)},
		{"a held message is stored as ready", "00 00", AppendMarks(nil, []Slot{{State: Held}}, Never)},
		{"each death", "00 00 000300 010400 020500 030600", AppendMarks(nil, []Slot{{State: Rejected}, {State: Expired}, {State: Overflowed}, {State: OverDelivered}}, Never)},
		{"a lane's state", goldenLane, sampleLane.Append(nil)},
	} {
		if !bytes.Equal(tc.got, unhex(tc.want)) {
			t.Errorf("%s: got %x, want %s", tc.name, tc.got, tc.want)
		}
	}
}

func TestMessageRoundTrip(t *testing.T) {
	for _, want := range []Content{plain, full} {
		m := Message(want.Append([]byte("before"))[len("before"):])
		var got Content
		if m.Open(&got); !reflect.DeepEqual(got, want) || m.check() != nil {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if want.Size() != len(m) || uint64(m.BodySize()) != want.BodySize() {
			t.Errorf("the sizes of %+v are off", want)
		}
	}
}

func TestRunAndMarksRoundTrip(t *testing.T) {
	for _, due := range []int64{0, 1, 1 << 42, Never} {
		want := sampleRun
		want.Due = due
		b := want.AppendEntries(nil)
		got, err := ParseRun(b)
		if err != nil || !reflect.DeepEqual(got, want) || want.EntriesSize() != len(b) {
			t.Fatalf("got %+v, %v, want %+v", got, err, want)
		}
		got.Due = 77
		if err := got.ApplyMarks(AppendMarks(nil, markedSlots, due)); err != nil || got.Due != due || !slices.Equal(got.Slots, markedSlots) {
			t.Errorf("with marks: got %+v, %v", got, err)
		}
	}
}

func TestLaneStateRoundTrip(t *testing.T) {
	if got, err := ParseLaneState(sampleLane.Lane, unhex(goldenLane)); err != nil || got != sampleLane {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDamagedRecordsAreRefused(t *testing.T) {
	parseRun := func(b []byte) error { _, err := ParseRun(b); return err }
	parseLane := func(b []byte) error { _, err := ParseLaneState(Lane{}, b); return err }
	for golden, parse := range map[string]func([]byte) error{goldenRun: parseRun, goldenLane: parseLane} {
		b := unhex(golden)
		bad := [][]byte{append(slices.Clone(b), 0), append([]byte{2}, b[1:]...)}
		for n := range b {
			bad = append(bad, b[:n])
		}
		for _, b := range bad {
			if parse(b) == nil {
				t.Errorf("%x was accepted", b)
			}
		}
	}
	for rule, marks := range map[string]string{
		"no bitmap": "00", "a mark cut short": "00 00 00 00", "a slot beyond the run": "00 00 03 00 01",
		"a settled slot": "00 01 00 00 01", "an unknown state": "00 00 00 09 00", "held": "00 00 00 01 00",
	} {
		if run, _ := ParseRun(unhex(goldenRun)); run.ApplyMarks(unhex(marks)) == nil {
			t.Errorf("marks with %s were accepted", rule)
		}
	}
}
