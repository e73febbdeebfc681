package dbfiles

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/rangekey"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/block/blockkind"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
	"github.com/cockroachdb/pebble/v2/vfs"
)

func defaultOptions() *pebble.Options {
	options := &pebble.Options{}
	options.EnsureDefaults()
	return options
}

func withTable(fs vfs.FS, path string, use func(r *sstable.Reader, size int64) error) error {
	f, err := fs.Open(path)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(checkedTable{f})
	if err != nil {
		return errors.Join(err, f.Close())
	}
	r, err := sstable.NewReader(context.Background(), readable, defaultOptions().MakeReaderOptions())
	if err != nil {
		return errors.Join(err, readable.Close())
	}
	return errors.Join(use(r, readable.Size()), r.Close())
}

func checkTable(fs vfs.FS, path string) error {
	return withTable(fs, path, func(r *sstable.Reader, _ int64) error { return r.ValidateBlockChecksums() })
}

// ReadEdges reads what an excise of keys reads of a table: the last key before
// them, and the first after them.
func ReadEdges(fs vfs.FS, path string, keys pebble.KeyRange) error {
	return withTable(fs, path, func(r *sstable.Reader, _ int64) error {
		it, err := r.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
		if err != nil {
			return err
		}
		it.SeekLT(keys.Start, 0)
		before := it.Error()
		it.SeekGE(keys.End, 0)
		return errors.Join(before, it.Error(), it.Close())
	})
}

// tableVisitor is shown what is readable of a table.
type tableVisitor struct {
	point     func(key pebble.InternalKey, value []byte)
	deletions func(span rangekey.Span)
}

// visit returns the stretches of keys that it had to leave out.
func (v tableVisitor) visit(r *sstable.Reader) (lost []pebble.KeyRange) {
	ends, err := blockEnds(r)
	if err != nil {
		return anyKey
	}
	var lastRead pebble.InternalKey
	var from []byte
	for {
		if err := v.visitPoints(r, from, &lastRead); err == nil {
			break
		}
		// The damaged block is the first that goes beyond the last key read, or
		// the one after it, which the next round then finds.
		for len(ends) > 0 && bytes.Compare(ends[0], lastRead.UserKey) < 0 {
			ends = ends[1:]
		}
		gap := pebble.KeyRange{Start: bytes.Clone(lastRead.UserKey)}
		if len(ends) == 0 {
			lost = append(lost, gap)
			break
		}
		gap.End = ends[0]
		lost = append(lost, gap)
		from = append(bytes.Clone(gap.End), 0)
		ends = ends[1:]
	}
	if v.visitDeletions(r) != nil {
		return anyKey
	}
	return lost
}

func (v tableVisitor) visitPoints(r *sstable.Reader, from []byte, lastRead *pebble.InternalKey) error {
	it, err := r.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
	if err != nil {
		return err
	}
	for kv := it.SeekGE(from, 0); kv != nil; kv = it.Next() {
		value, _, err := kv.Value(nil)
		if err != nil {
			return errors.Join(err, it.Close())
		}
		v.point(kv.K, value)
		lastRead.CopyFrom(kv.K)
	}
	return errors.Join(it.Error(), it.Close())
}

func (v tableVisitor) visitDeletions(r *sstable.Reader) error {
	it, err := r.NewRawRangeDelIter(context.Background(), sstable.NoFragmentTransforms, sstable.NoReadEnv)
	if it == nil || err != nil {
		return err
	}
	defer it.Close()
	span, err := it.First()
	for ; span != nil; span, err = it.Next() {
		v.deletions(span.Clone())
	}
	return err
}

// blockEnds returns, for each data block, a key from its last up to the next block's first.
func blockEnds(r *sstable.Reader) (ends [][]byte, err error) {
	layout, err := r.Layout()
	if err != nil {
		return nil, err
	}
	if !layout.Format.BlockColumnar() {
		return nil, nil // a table mended here, which has no damage to go around
	}
	for _, handle := range layout.Index {
		index, err := r.BlockReader().Read(context.Background(), block.NoReadEnv, nil, handle, blockkind.Metadata,
			func(*block.Metadata, []byte) error { return nil })
		if err != nil {
			return nil, err
		}
		var it colblk.IndexIter
		err = it.Init(r.Comparer, index.BlockData(), sstable.NoTransforms)
		for ok := err == nil && it.First(); ok; ok = it.Next() {
			ends = append(ends, bytes.Clone(it.Separator()))
		}
		index.Release()
		if err != nil {
			return nil, err
		}
	}
	return ends, nil
}

// mendTable writes what is readable of a table, which may be nothing, to path.
// The keys keep their numbers, so the copy can replace the table.
func mendTable(fs vfs.FS, damaged, path string) (lost []pebble.KeyRange, err error) {
	f, err := vfs.Default.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	w := sstable.NewRawWriter(objstorageprovider.NewFileWritable(f), sstable.WriterOptions{TableFormat: sstable.TableFormatPebblev4})
	copier := tableVisitor{
		point: func(key pebble.InternalKey, value []byte) {
			if err == nil {
				err = w.Add(key, value, false)
			}
		},
		deletions: func(span rangekey.Span) {
			if err == nil {
				err = w.EncodeSpan(span)
			}
		},
	}
	lost = anyKey
	_ = withTable(fs, damaged, func(r *sstable.Reader, _ int64) error { // a fault already
		lost = copier.visit(r)
		return nil
	})
	if err := errors.Join(err, w.Close()); err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, err)
	}
	return lost, nil
}

// tableSummary is what a manifest says of a table.
type tableSummary struct {
	number, size      uint64
	smallest, largest pebble.InternalKey
	firstSeq, lastSeq uint64
}

func (t *tableSummary) empty() bool { return t.firstSeq > t.lastSeq }

func (t *tableSummary) include(from, to pebble.InternalKey) {
	if t.empty() || sortsBefore(from, t.smallest) {
		t.smallest.CopyFrom(from)
	}
	if t.empty() || sortsBefore(t.largest, to) {
		t.largest.CopyFrom(to)
	}
	t.firstSeq = min(t.firstSeq, uint64(from.SeqNum()))
	t.lastSeq = max(t.lastSeq, uint64(from.SeqNum()))
}

func (t *tableSummary) includePoint(key pebble.InternalKey, _ []byte) { t.include(key, key) }

func (t *tableSummary) includeDeletions(span rangekey.Span) {
	for _, k := range span.Keys {
		t.include(pebble.InternalKey{UserKey: span.Start, Trailer: k.Trailer}, span.LargestKey())
	}
}

func sortsBefore(a, b pebble.InternalKey) bool {
	order := bytes.Compare(a.UserKey, b.UserKey)
	return order < 0 || order == 0 && a.Trailer > b.Trailer
}

func summarize(fs vfs.FS, path string, number uint64) (tableSummary, error) {
	t := tableSummary{number: number, firstSeq: math.MaxUint64}
	err := withTable(fs, path, func(r *sstable.Reader, size int64) error {
		t.size = uint64(size)
		tableVisitor{point: t.includePoint, deletions: t.includeDeletions}.visit(r)
		return nil
	})
	return t, err
}
