package queue

import (
	"testing"

	"github.com/leveret/leveret/persist/record"
)

type storedRuns struct {
	record.Store
	runs []record.Run
}

func (s storedRuns) Runs(record.Lane, record.Seq, int) []record.Run { return s.runs }

// A message that is settled between the view and its run's first commit is stored without its bytes.
func TestAViewKeepsAMessageThatIsSettledBeforeTheStoreIsRead(t *testing.T) {
	seen := record.Run{Entries: []record.Entry{{Seq: 5, Message: record.Message("bytes")}}, Slots: []record.Slot{{State: record.Ready}}}
	stored := record.Run{Entries: []record.Entry{{Seq: 5}}, Slots: []record.Slot{{State: record.Settled}}}
	v := laneView{runs: map[record.Seq]record.Run{5: seen}, known: 6, diskFrom: 1, to: 6}
	v.read(storedRuns{runs: []record.Run{stored}}, 1<<10)
	equal(t, "the message", string(v.runs[5].Entries[0].Message), "bytes")
}
