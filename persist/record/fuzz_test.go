package record

import (
	"bytes"
	"reflect"
	"testing"
)

// Each target checks that what a decoder accepts can be used, and survives
// being stored again.

func FuzzMessage(f *testing.F) {
	f.Add(unhex(goldenPlain))
	f.Add(unhex(goldenFull))
	f.Add(unhex(goldenNative))
	f.Add(unhex("08 00 00 00 00000000 ffffffff"))
	f.Fuzz(func(t *testing.T, b []byte) {
		m := Message(b)
		if m.check() != nil {
			return
		}
		var first, second Content
		m.Open(&first)
		again := Message(first.Append(nil))
		if err := again.check(); err != nil || len(again) != first.Size() {
			t.Fatalf("%x is stored as %x: %v", b, again, err)
		}
		if again.Open(&second); !bytes.Equal(second.Body, first.Body) || !bytes.Equal(second.Append(nil), again) {
			t.Fatalf("%+v became %+v", first, second)
		}
	})
}

func FuzzRun(f *testing.F) {
	f.Add(unhex(goldenRun))
	f.Add(unhex("01 00 01 01 00 2b" + goldenFull))
	f.Add(unhex("01 00 ffffffffffffffff7f"))
	f.Fuzz(func(t *testing.T, b []byte) {
		run, err := ParseRun(b)
		if err != nil {
			return
		}
		for _, e := range run.Entries {
			if e.Message != nil {
				e.Message.Open(new(Content))
			}
		}
		stored := run.AppendEntries(nil)
		if again, err := ParseRun(stored); err != nil || !reflect.DeepEqual(again, run) || len(stored) != run.EntriesSize() {
			t.Fatalf("%+v became %+v: %v", run, again, err)
		}
	})
}

func FuzzMarks(f *testing.F) {
	f.Add(unhex(goldenMarks), uint8(3))
	f.Add(unhex("00 ff00 08 06 ffffffff0f"), uint8(9))
	f.Fuzz(func(t *testing.T, b []byte, slots uint8) {
		run, again := Run{Slots: make([]Slot, slots)}, Run{Slots: make([]Slot, slots)}
		if run.ApplyMarks(b) != nil {
			return
		}
		if err := again.ApplyMarks(AppendMarks(nil, run.Slots, run.Due)); err != nil || !reflect.DeepEqual(again, run) {
			t.Fatalf("%+v became %+v: %v", run, again, err)
		}
	})
}

func FuzzLaneState(f *testing.F) {
	f.Add(unhex(goldenLane))
	f.Add(unhex("01 ffffffffffffffffff01 00 00 00 00 00 00"))
	f.Fuzz(func(t *testing.T, b []byte) {
		state, err := ParseLaneState(Lane{}, b)
		if err != nil {
			return
		}
		if again, err := ParseLaneState(Lane{}, state.Append(nil)); err != nil || again != state {
			t.Fatalf("%+v became %+v: %v", state, again, err)
		}
	})
}
