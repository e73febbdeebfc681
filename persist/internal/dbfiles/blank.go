package dbfiles

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sort"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// An open database has no way to get rid of one damaged block. Every
// compaction of its table fails, whatever has been deleted since, until writes
// stall. An excise takes the block's range of keys out of all other tables too.
// So the block is overwritten, in its place, with a valid one that holds no data.

// BadBlock is a data block that fails its checksum.
type BadBlock struct {
	// Lost has the keys that it may have held, both ends included.
	Lost   pebble.KeyRange
	offset int64
	blank  []byte
}

// FindBadBlocks reads all of a table. bounds has the first and the last of its
// keys that are in use. It fails if anything but a data block is damaged.
func FindBadBlocks(fs vfs.FS, path string, bounds pebble.KeyRange) (bad []BadBlock, err error) {
	f, err := fs.Open(path)
	if err != nil {
		return nil, err
	}
	err = withTable(fs, path, func(r *sstable.Reader, _ int64) error {
		bad, err = findBadBlocks(r, f, bounds)
		return err
	})
	return bad, errors.Join(err, f.Close())
}

func findBadBlocks(r *sstable.Reader, f io.ReaderAt, bounds pebble.KeyRange) (bad []BadBlock, _ error) {
	layout, err := r.Layout()
	if err != nil {
		return nil, err
	}
	ends, err := blockEnds(r)
	if err != nil {
		return nil, err
	}
	if len(ends) != len(layout.Data) {
		return nil, fmt.Errorf("its index lists %d of its %d blocks", len(ends), len(layout.Data))
	}
	checksum := r.BlockReader().ChecksumType()
	for i, data := range layout.Data {
		stored := make([]byte, data.Length+block.TrailerLen)
		if _, err := f.ReadAt(stored, int64(data.Offset)); err != nil {
			return nil, err
		}
		if block.ValidateChecksum(checksum, stored, data.Handle) == nil {
			continue
		}
		lost := pebble.KeyRange{Start: lesser(bounds.Start, ends[i]), End: lesser(bounds.End, ends[i])}
		if i > 0 {
			lost.Start = append(bytes.Clone(ends[i-1]), 0)
		}
		blank, err := blankBlock(lost.Start, int(data.Length), checksum)
		if err != nil {
			return nil, err
		}
		bad = append(bad, BadBlock{Lost: lost, offset: int64(data.Offset), blank: blank})
	}
	if len(bad) == 0 {
		return nil, r.ValidateBlockChecksums()
	}
	return bad, nil
}

func lesser(a, b []byte) []byte {
	if bytes.Compare(a, b) < 0 {
		return a
	}
	return b
}

// blankSeq is among the numbers that Pebble gives to no write.
const blankSeq = 1

// blankBlock returns a block of exactly size bytes, and its trailer. A block
// cannot be empty, so it has one deletion, older than any write and padded with a value.
func blankBlock(key []byte, size int, checksum block.ChecksumType) ([]byte, error) {
	options := defaultOptions()
	padding := make([]byte, size)
	encode := func(length int) []byte {
		var e colblk.DataBlockEncoder
		e.Init(options.KeySchemas[options.KeySchema])
		deletion := pebble.MakeInternalKey(key, blankSeq, pebble.InternalKeyKindDelete)
		e.Add(deletion, padding[:length], block.InPlaceValuePrefix(false), e.KeyWriter.ComparePrev(key), false)
		encoded, _ := e.Finish(1, e.Size())
		return encoded
	}
	blank := encode(sort.Search(size, func(length int) bool { return len(encode(length)) >= size }))
	if len(blank) != size {
		return nil, fmt.Errorf("no empty block has the %d bytes of the damaged one", size)
	}
	const uncompressed = byte(block.NoCompressionIndicator)
	var sum block.Checksummer
	sum.Init(checksum)
	trailer := block.MakeTrailer(uncompressed, sum.Checksum(blank, uncompressed))
	return append(blank, trailer[:]...), nil
}

// Blank overwrites a table's bad blocks. One that a crash leaves half written
// still fails its checksum, and is found again.
func Blank(fs vfs.FS, path string, bad []BadBlock) error {
	f, err := fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	for _, b := range bad {
		if _, err := f.WriteAt(b.blank, b.offset); err != nil {
			return errors.Join(err, f.Close())
		}
	}
	return errors.Join(f.Sync(), f.Close())
}
