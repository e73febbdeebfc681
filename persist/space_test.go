package persist

import (
	"encoding/binary"
	"testing"

	"github.com/leveret/leveret/internal/sim"
	"github.com/leveret/leveret/persist/internal/tuning"
	"github.com/leveret/leveret/persist/record"
)

func TestAWideStoreKeepsItsLogsShortOnlyOnADiskThatIsNearlyFull(t *testing.T) {
	for diskSize, isWide := range map[int64]bool{leastFreeToStayWide / 2: false, 4 * leastFreeToStayWide: true} {
		s, err := Open(Options{Dir: "data", FS: sim.NewDisk(diskSize), Wide: true})
		if err != nil {
			t.Fatal(err)
		}
		value := make([]byte, 64<<10)
		var longest uint64
		for i := range uint64(2 * tuning.WideMemTableSize / len(value)) {
			s.Write(func(w ReplicaWriter) { w.Put(record.Table{Queue: 1}, binary.BigEndian.AppendUint64(nil, i%8), value) })
			longest = max(longest, s.db.Metrics().WAL.Size)
		}
		if isLong := longest > 3*tuning.MemTableSize; isLong != isWide {
			t.Errorf("on a disk of %d bytes, the logs have had %d", diskSize, longest)
		}
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
