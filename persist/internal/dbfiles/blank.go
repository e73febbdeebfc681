package dbfiles

import (
	"bytes"
	"encoding/binary"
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
// So the block gives way to a valid one of its size that holds no data.

// BadBlock is a data block that fails its checksum.
type BadBlock struct {
	// Lost has the keys that it may have held, both ends included.
	Lost   pebble.KeyRange
	offset int64
	blank  []byte
}

// Extent is what the database says of a table.
type Extent struct {
	// Keys has the first and the last that are in use.
	Keys pebble.KeyRange
	// Oldest numbers its oldest write.
	Oldest pebble.SeqNum
}

// FindBadBlocks reads all of a table. It fails if anything but a data block is damaged.
func FindBadBlocks(fs vfs.FS, path string, extent Extent) (bad []BadBlock, err error) {
	f, err := fs.Open(path)
	if err != nil {
		return nil, err
	}
	err = withTable(fs, path, func(r *sstable.Reader, _ int64) error {
		bad, err = findBadBlocks(r, f, extent)
		return err
	})
	return bad, errors.Join(err, f.Close())
}

func findBadBlocks(r *sstable.Reader, f io.ReaderAt, extent Extent) (bad []BadBlock, _ error) {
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
		if isWhole(stored, checksum) {
			continue
		}
		lost := pebble.KeyRange{Start: lesser(extent.Keys.Start, ends[i]), End: lesser(extent.Keys.End, ends[i])}
		if i > 0 {
			lost.Start = append(bytes.Clone(ends[i-1]), 0)
		}
		// With the table's oldest number it hides no later write, and differs from the
		// blanks of other tables: a compaction panics at one key with one number twice.
		deletion := pebble.MakeInternalKey(lost.Start, extent.Oldest, pebble.InternalKeyKindDelete)
		blank, err := blankBlock(deletion, int(data.Length), checksum)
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

// blankBlock returns a block of exactly size bytes, and its trailer. A block
// cannot be empty, so it has one deletion, padded with a value.
func blankBlock(deletion pebble.InternalKey, size int, checksum block.ChecksumType) ([]byte, error) {
	options := defaultOptions()
	padding := make([]byte, size)
	encode := func(length int, compression block.CompressionIndicator) []byte {
		var e colblk.DataBlockEncoder
		e.Init(options.KeySchemas[options.KeySchema])
		e.Add(deletion, padding[:length], block.InPlaceValuePrefix(false), e.KeyWriter.ComparePrev(deletion.UserKey), false)
		encoded, _ := e.Finish(1, e.Size())
		if compression == block.SnappyCompressionIndicator {
			return asSnappyLiteral(encoded)
		}
		return encoded
	}
	// Sizes jump where a length needs a wider field. Snappy's header takes a few bytes, and so moves the jumps.
	for _, compression := range []block.CompressionIndicator{block.NoCompressionIndicator, block.SnappyCompressionIndicator} {
		length := sort.Search(size, func(length int) bool { return len(encode(length, compression)) >= size })
		if blank := encode(length, compression); len(blank) == size {
			return append(blank, trailerOf(blank, byte(compression), checksum)...), nil
		}
	}
	return nil, fmt.Errorf("no empty block has the %d bytes of the damaged one", size)
}

// asSnappyLiteral is data in Snappy's format, and not compressed at all.
func asSnappyLiteral(data []byte) []byte {
	const literalWithLongLength = 63 << 2
	header := append(binary.AppendUvarint(nil, uint64(len(data))), literalWithLongLength)
	header = binary.LittleEndian.AppendUint32(header, uint32(len(data)-1))
	return append(header, data...)
}

// blankedCopy is a table on its way to replace a damaged one. If a crash leaves
// it, the damage is found again.
const blankedCopy = "blanked.tmp"

// Blank replaces a table with a copy whose bad blocks are blank. The file itself
// is never written, as a backup may share it. Calls must not overlap.
func (o *OpenTables) Blank(path string, bad []BadBlock) error {
	blanked := o.PathJoin(o.PathDir(path), blankedCopy)
	if err := vfs.Copy(o.FS, path, blanked); err != nil {
		return err
	}
	if err := overwrite(o.FS, blanked, bad); err != nil {
		return err
	}
	return o.replace(path, blanked)
}

func overwrite(fs vfs.FS, path string, bad []BadBlock) error {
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
