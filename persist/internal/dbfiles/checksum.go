package dbfiles

import (
	"bytes"
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// largeBlock is the size from which a block is checked before Pebble sees it.
// At a bad checksum Pebble flips each bit in turn and sums the block again,
// only to word its error. That takes seconds for a piece of a large body. A run's
// block is left to Pebble, as a second sum would slow every backlog's drain.
const largeBlock = 100 << 10

// checkedTable fails the read of a large block that is damaged. Pebble reads
// one whole block at a time, but for the footer, which is small.
type checkedTable struct{ vfs.File }

func (t checkedTable) ReadAt(p []byte, offset int64) (int, error) {
	n, err := t.File.ReadAt(p, offset)
	if err == nil && n >= largeBlock && !isWhole(p, block.ChecksumTypeCRC32c) {
		return 0, fmt.Errorf("checksum mismatch in the block at byte %d (%w)", offset, pebble.ErrCorruption)
	}
	return n, err
}

// isWhole reports whether a block agrees with the trailer that it ends in.
func isWhole(stored []byte, checksum block.ChecksumType) bool {
	size := len(stored) - block.TrailerLen
	data, trailer := stored[:size], stored[size:]
	compression := trailer[0]
	return bytes.Equal(trailer, trailerOf(data, compression, checksum))
}

func trailerOf(data []byte, compression byte, checksum block.ChecksumType) []byte {
	var sum block.Checksummer
	sum.Init(checksum)
	trailer := block.MakeTrailer(compression, sum.Checksum(data, compression))
	return trailer[:]
}
