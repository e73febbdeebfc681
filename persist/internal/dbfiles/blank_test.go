package dbfiles

import (
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable/block"
)

func TestThereIsABlankOfEverySize(t *testing.T) {
	t.Parallel()
	for _, keySize := range []int{1, 12, 21, 28} {
		deletion := pebble.MakeInternalKey(make([]byte, keySize), 1234, pebble.InternalKeyKindDelete)
		for _, from := range []int{130, 300, 65_500} { // up to where lengths need two bytes, and four
			for size := from; size < from+200; size++ {
				blank, err := blankBlock(deletion, size, block.ChecksumTypeCRC32c)
				if err == nil {
					err = block.ValidateChecksum(block.ChecksumTypeCRC32c, blank, block.Handle{Length: uint64(size)})
				}
				if err == nil && blank[size] != byte(block.NoCompressionIndicator) {
					length, _ := block.DecompressedLen(block.SnappyCompressionIndicator, blank[:size])
					err = block.DecompressInto(block.SnappyCompressionIndicator, blank[:size], make([]byte, length))
				}
				if err != nil {
					t.Fatalf("with a key of %d bytes: %v", keySize, err)
				}
			}
		}
	}
}
