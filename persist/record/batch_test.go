package record

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
)

// transcript is a Writer that says what it is given, as far as that is stored.
type transcript []string

func (t *transcript) say(words ...any) { *t = append(*t, fmt.Sprintf("%+v", words)) }

func (t *transcript) Append(l Lane, r Run)                { t.say("append", l, r) }
func (t *transcript) Postpone(l Lane, r Run)              { t.say("postpone", l, r) }
func (t *transcript) ClearIndex(l Lane)                   { t.say("clear index", l) }
func (t *transcript) DropLane(l Lane)                     { t.say("drop lane", l) }
func (t *transcript) SetLane(s LaneState)                 { t.say("set lane", s) }
func (t *transcript) Clear(table Table)                   { t.say("clear", table) }
func (t *transcript) Define(string, []byte)               { t.say("define") }
func (t *transcript) Drop(l Lane, r Seq, size int)        { t.say("drop", l, r, size) }
func (t *transcript) Purge(l Lane, from, to Seq)          { t.say("purge", l, from, to) }
func (t *transcript) Reclaim(l Lane, from, to Seq)        { t.say("reclaim", l, from, to) }
func (t *transcript) Release(l Lane, d Due, size int)     { t.say("release", l, d, size) }
func (t *transcript) Index(l Lane, r Seq, from, to int64) { t.say("index", l, r, from, to) }
func (t *transcript) Put(table Table, key, value []byte) {
	t.say("put", table, key, value, value == nil)
}

func (t *transcript) Mark(l Lane, r Seq, slots []Slot, due int64) {
	t.say("mark", l, r, len(slots), AppendMarks(nil, slots, due))
}

func (t *transcript) Piece(referrer Table, blob uint64, index uint32, piece []byte) {
	t.say("piece", referrer, blob, index, piece)
}

// everyRecord has each kind, with the bytes that stand for it in stored logs.
var everyRecord = func() []struct {
	golden string
	write  func(Writer)
} {
	lane, waiting, table := sampleLane.Lane, Lane{Queue: 3, Kind: Waiting}, Table{Queue: 3, Name: Origins}
	untouched := Run{Entries: sampleRun.Entries[:1], Slots: sampleRun.Slots[:1], Due: Never}
	marked := Run{Entries: sampleRun.Entries, Slots: markedSlots, Due: sampleRun.Due}
	return []struct {
		golden string
		write  func(Writer)
	}{
		{"01 0100 00 15 01 00 01 05 64 0f" + goldenPlain, func(w Writer) { w.Append(lane, untouched) }},
		{"01 0100 09 e907 02 000003 020400 2c" + goldenRun, func(w Writer) { w.Append(lane, marked) }},
		{"02 0100 09 03 08" + goldenMarks, func(w Writer) { w.Mark(lane, 9, markedSlots, 1) }},
		{"03 0100 09 ac02", func(w Writer) { w.Drop(lane, 9, 300) }},
		{"04 0100 09 00 e907", func(w Writer) { w.Index(lane, 9, Never, 1000) }},
		{"05 0100 05 ac02", func(w Writer) { w.Purge(lane, 5, 300) }},
		{"06 0100", func(w Writer) { w.ClearIndex(lane) }},
		{"07 0002 00 15 01 00 01 05 64 0f" + goldenPlain, func(w Writer) { w.Postpone(waiting, untouched) }},
		{"08 0002 e807 05 14", func(w Writer) { w.Release(waiting, Due{1000, 5}, 20) }},
		{"09 0400 016b 0176", func(w Writer) { w.Put(table, []byte("k"), []byte("v")) }},
		{"09 0400 016b 00", func(w Writer) { w.Put(table, []byte("k"), []byte{}) }},
		{"0a 0400 016b", func(w Writer) { w.Put(table, []byte("k"), nil) }},
		{"0b 0400", func(w Writer) { w.Clear(table) }},
		{"0c 0100 0a" + goldenLane, func(w Writer) { w.SetLane(sampleLane) }},
		{"0d 0100", func(w Writer) { w.DropLane(lane) }},
		{"0e 0400 07 01 0170", func(w Writer) { w.Piece(table, 7, 1, []byte("p")) }},
		{"0f 0100 05 ac02", func(w Writer) { w.Reclaim(lane, 5, 300) }},
	}
}()

func TestABatchReplaysEveryRecord(t *testing.T) {
	var all Batch
	var want, got transcript
	for _, r := range everyRecord {
		var one Batch
		r.write(&one)
		r.write(&all)
		if r.write(&want); !bytes.Equal(one.Data, unhex(r.golden)) {
			t.Errorf("%s is stored as %x", want[len(want)-1], one.Data)
		}
		for size := 1; size < len(one.Data); size++ {
			if Replay(one.Data[:size], 3, &got) == nil || len(got) > 0 {
				t.Fatalf("%s is taken when cut to %d bytes", want[len(want)-1], size)
			}
		}
	}
	if err := Replay(all.Data, 3, &got); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
	if Replay([]byte{reclaimKind + 1, 0, 0}, 3, &got) == nil {
		t.Error("a record of an unknown kind is taken")
	}
}

// FuzzBatch holds that whatever replays is encoded again in a form that lasts.
func FuzzBatch(f *testing.F) {
	for _, r := range everyRecord {
		f.Add(unhex(r.golden))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var once, twice Batch
		if Replay(data, 3, &once) != nil {
			return
		}
		if err := Replay(once.Data, 3, &twice); err != nil || !bytes.Equal(once.Data, twice.Data) {
			t.Errorf("%x becomes %x, %v", once.Data, twice.Data, err)
		}
	})
}
