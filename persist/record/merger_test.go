package record

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// model is a Writer that keeps what a store would, for the records that the tests below write.
type model struct {
	Writer
	stored map[string]string
}

func runKey(l Lane, run Seq, part string) string { return fmt.Sprintf("run %v %04d %s", l, run, part) }

func (m model) Append(l Lane, r Run) {
	m.stored[runKey(l, r.Last(), "entries")] = fmt.Sprint(r.Entries)
}
func (m model) SetLane(s LaneState) { m.stored[fmt.Sprint("lane ", s.Lane)] = fmt.Sprint(s) }
func (m model) DropLane(l Lane)     { delete(m.stored, fmt.Sprint("lane ", l)) }

func (m model) Mark(l Lane, run Seq, _ []Slot, due int64) {
	m.stored[runKey(l, run, "marks")] = fmt.Sprint(due)
}

func (m model) Drop(l Lane, run Seq, _ int) {
	delete(m.stored, runKey(l, run, "entries"))
	delete(m.stored, runKey(l, run, "marks"))
}

func (m model) Purge(l Lane, from, to Seq) {
	maps.DeleteFunc(m.stored, func(key, _ string) bool { return key >= runKey(l, from, "") && key < runKey(l, to, "") })
}

func (m model) Put(t Table, key, value []byte) {
	name := fmt.Sprint("table ", t, string(key))
	m.stored[name] = string(value)
	if value == nil {
		delete(m.stored, name)
	}
}

func (m model) Clear(t Table) {
	maps.DeleteFunc(m.stored, func(key, _ string) bool { return strings.HasPrefix(key, fmt.Sprint("table ", t)) })
}

func runEndingAt(last Seq) Run {
	message := sampleRun.Entries[0].Message
	return Run{Entries: []Entry{{Seq: last - 1, Message: message}, {Seq: last, Message: message}}, Due: Never}
}

// writeAtRandom appends only runs that end after last, as a queue does, and returns the new last.
func writeAtRandom(random *rand.Rand, w Writer, last Seq) Seq {
	lane := Lane{Queue: 3, Priority: uint8(random.IntN(2))}
	table := Table{Queue: 3, Name: TableName(random.IntN(2))}
	recent := last - 2*Seq(random.IntN(4))
	key := []byte{byte(random.IntN(3))}
	switch random.IntN(12) {
	case 0, 1, 2:
		last += 2
		w.Append(lane, runEndingAt(last))
	case 3, 4:
		w.Mark(lane, recent, make([]Slot, 2), random.Int64N(1000))
	case 5, 6:
		w.Drop(lane, recent, 1)
	case 7:
		w.SetLane(LaneState{Lane: lane, End: last})
	case 8:
		w.Put(table, key, fmt.Append(nil, last))
	case 9:
		w.Put(table, key, nil)
	case 10:
		w.DropLane(lane)
		w.Clear(table)
	case 11:
		w.Purge(lane, recent, last)
	}
	return last
}

func TestMergedBatchesStoreWhatAllOfThemWould(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		want, got := model{stored: map[string]string{}}, model{stored: map[string]string{}}
		last := Seq(10)
		for range 10 {
			var merger Merger
			for range random.IntN(8) {
				var batch Batch
				for range random.IntN(8) {
					last = writeAtRandom(random, &batch, last)
				}
				if Replay(batch.Data, 3, want) != nil || merger.Add(batch.Data) != nil {
					t.Fatalf("seed %d: a batch is refused", seed)
				}
			}
			size := merger.Size()
			merged := slices.Concat(merger.Batches()...)
			if err := Replay(merged, 3, got); err != nil || size != len(merged) || !maps.Equal(got.stored, want.stored) {
				t.Fatalf("seed %d: %d of %d bytes store %q, %v, want %q", seed, len(merged), size, got.stored, err, want.stored)
			}
		}
	}
}

func TestARunThatIsDroppedBeforeItsReplayIsNeverStored(t *testing.T) {
	lane := sampleLane.Lane
	var all, left Batch
	for last := Seq(2); last <= 100; last += 2 {
		all.Append(lane, runEndingAt(last))
		all.Mark(lane, last, make([]Slot, 2), Never)
		all.Drop(lane, last, 1)
		all.SetLane(LaneState{Lane: lane, End: last + 1})
	}
	left.SetLane(LaneState{Lane: lane, End: 101})
	var merger Merger
	if err := merger.Add(all.Data); err != nil || !slices.Equal(slices.Concat(merger.Batches()...), left.Data) {
		t.Errorf("%d bytes are left, %v, want only the lane's last state", merger.Size(), err)
	}
}

func TestAMergerKeepsEveryKindOfRecordAndRefusesOneThatIsCutShort(t *testing.T) {
	for _, r := range everyRecord {
		data := unhex(r.golden)
		var merger Merger
		if err := merger.Add(data); err != nil || !slices.Equal(slices.Concat(merger.Batches()...), data) {
			t.Errorf("%s is not kept: %v", r.golden, err)
		}
		for size := 1; size < len(data); size++ {
			if new(Merger).Add(data[:size]) == nil {
				t.Fatalf("%s is taken when cut to %d bytes", r.golden, size)
			}
		}
	}
}
