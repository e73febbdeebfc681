package persist

import (
	"testing"

	"github.com/leveret/leveret/internal/sim"
	"github.com/leveret/leveret/persist/internal/tuning"
	"github.com/leveret/leveret/persist/record"
)

func TestAWideStoreKeepsItsLogsShortOnlyOnADiskThatIsNearlyFull(t *testing.T) {
	value := make([]byte, PieceSize)
	for way, write := range map[string]func(*Store, uint32){
		"commits": func(s *Store, i uint32) {
			s.Write(func(w ReplicaWriter) { w.Put(record.Table{Queue: 1}, []byte{byte(i % 8)}, value) })
		},
		"large bodies": func(s *Store, i uint32) { s.PutPiece(record.Blob{ID: 1, Size: 1 << 30}, i%8, value) },
	} {
		for diskSize, isWide := range map[int64]bool{leastFreeToStayWide / 2: false, 4 * leastFreeToStayWide: true} {
			s, err := Open(Options{Dir: "data", FS: sim.NewDisk(diskSize), Wide: true})
			ok(t, err)
			var longest uint64
			for i := range uint32(2 * tuning.WideMemTableSize / PieceSize) {
				write(s, i)
				longest = max(longest, s.db.Metrics().WAL.Size)
			}
			if isLong := longest > 3*tuning.MemTableSize; isLong != isWide {
				t.Errorf("with %s on a disk of %d bytes, the logs have had %d", way, diskSize, longest)
			}
			ok(t, s.Close())
		}
	}
}
